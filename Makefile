PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed

.PHONY: demo test lint format bench

demo: $(READY)
	$(BIN)/asyncflow graph dags/trigger_rules.py
	$(BIN)/asyncflow run dags/trigger_rules.py --memory

test: $(READY)
	$(BIN)/pytest -q

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

bench: $(READY)
	$(BIN)/python -m benchmarks.overhead
	@echo
	$(BIN)/python -m benchmarks.scale
	@echo
	$(BIN)/python -m benchmarks.durable
	@echo
	$(BIN)/python -m benchmarks.service
	@echo
	$(BIN)/python -m benchmarks.schedules

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
