PYTHON ?= python3
VENV ?= .venv
LOOP ?= asyncio
PYTEST_OPTIONS ?=
MINUTES ?= 10
BIN := $(VENV)/bin
READY := $(VENV)/.installed
NEWEST ?= python3.14
# Each library is used by one of these.
SLICE := tests/test_platforms.py tests/graph tests/core tests/cli/test_command.py tests/web/test_api.py \
	tests/runtime/test_object_storage.py tests/runtime/test_templates.py tests/operators/test_email.py \
	tests/executors/test_dask.py tests/scheduler/test_current_code.py \
	tests/executors/test_isolated.py::test_threads_and_children_have_the_file_the_settings_and_the_log
TOOLS := aiosmtpd httpx hypothesis opentelemetry-sdk playwright pytest pytest-asyncio pytest-timeout \
	pytest-xdist trustme uvloop

.PHONY: demo test test-lowest test-newest test-long test-providers lint format bench bench-long bench-peers compare-airflow

demo: $(READY)
	$(BIN)/asyncflow graph dags/trigger_rules.py
	$(BIN)/asyncflow run dags/trigger_rules.py --memory

# Where Python writes no bytecode by itself, every command that a test starts would compile anew,
# and so would each of pytest's workers. There are more of those than cores, as many tests wait.
test: $(READY)
	@$(BIN)/python -m compileall -q asyncflow benchmarks examples tests
	@PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --collect-only > /dev/null || true
	$(BIN)/pytest -q -n 5 --dist worksteal --loop $(LOOP) $(PYTEST_OPTIONS)

# Old libraries warn of each other.
test-lowest: $(READY)
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(VENV)/lowest
	$(BIN)/uv pip install --quiet --python $(VENV)/lowest --resolution lowest-direct --editable '.[all]'
	$(BIN)/uv pip freeze --quiet --python $(VENV)/lowest --exclude-editable > $(VENV)/lowest/pins.txt
	$(BIN)/uv pip install --quiet --python $(VENV)/lowest --constraint $(VENV)/lowest/pins.txt $(TOOLS)
	$(VENV)/lowest/bin/pytest -q -n 3 --cold-starts -W ignore $(SLICE) $(PYTEST_OPTIONS)

test-newest: $(READY)
	$(BIN)/uv venv --quiet --clear --no-python-downloads --python $(NEWEST) $(VENV)/newest
	$(BIN)/uv pip install --quiet --python $(VENV)/newest --editable '.[all]' $(TOOLS)
	$(VENV)/newest/bin/pytest -q -n 3 --cold-starts $(SLICE) $(PYTEST_OPTIONS)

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
