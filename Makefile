PYTHON ?= python3
VENV ?= .venv
LOOP ?= asyncio
PYTEST_OPTIONS ?=
MINUTES ?= 10
BIN := $(VENV)/bin
READY := $(VENV)/.installed

.PHONY: demo test test-long test-providers lint format bench bench-long bench-peers compare-airflow

demo: $(READY)
	$(BIN)/asyncflow graph dags/trigger_rules.py
	$(BIN)/asyncflow run dags/trigger_rules.py --memory

# Where Python writes no bytecode by itself, every command that a test starts would compile anew.
test: $(READY)
	@$(BIN)/python -m compileall -q asyncflow
	$(BIN)/pytest -q -n 3 --loop $(LOOP) $(PYTEST_OPTIONS)

test-long: $(READY)
	STATEFUL_MINUTES=$(MINUTES) $(BIN)/pytest -q tests/stateful $(PYTEST_OPTIONS)

test-providers: .providers/.installed .providers/airflow-client-2/.installed .providers/airflow-client-3/.installed
	.providers/bin/pytest -q -o addopts= tests/providers $(PYTEST_OPTIONS)

compare-airflow: $(READY)
	$(BIN)/python -m tests.airflow_examples

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

bench: $(READY)
	@for name in real overhead kinds wide durable calls orders isolated scale; do $(BIN)/python -m benchmarks.$$name || exit; echo; done

bench-long: $(READY)
	@$(BIN)/python -m benchmarks.scale million
	@for name in opening service schedules pages lists workers waiting pipeline; do echo; $(BIN)/python -m benchmarks.$$name || exit; done

bench-peers: $(READY)
	$(BIN)/python -m benchmarks.peers

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

.providers/.installed: $(READY) tests/providers/providers.txt tests/providers/libraries.txt
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .providers
	$(BIN)/uv pip install --quiet --python .providers --editable '.[dev]' 'moto[s3,server]'
	UV_NO_PROGRESS=1 .providers/bin/asyncflow providers install --airflow-version 3 --wheels .providers/wheels $$(cat tests/providers/providers.txt)
	$(BIN)/uv pip install --quiet --python .providers --requirement tests/providers/libraries.txt
	touch $@

# Both clients have the same package name.
.providers/airflow-client-%/.installed: .providers/.installed tests/providers/airflow_clients/%.txt
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) -r tests/providers/airflow_clients/$*.txt
	touch $@
