PYTHON ?= python3
BIN := .venv/bin
export LEDGER_TEST_DATA ?= $(wildcard $(abspath ../shared/data))

.PHONY: demo test lint checks bench typescript

demo: .venv/product
	$(BIN)/ledger demo

test: .venv/tests
	$(BIN)/pytest -q -n auto
	$(BIN)/pytest -q -n auto --store postgres

lint: .venv/tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

checks: .venv/tests
	$(BIN)/python -m tests.mutation $(ONLY)

bench: .venv/tests
	$(BIN)/pip install -q -e '.[bench]'
	$(BIN)/python -m benchmarks $(ONLY)

typescript: .venv/tests
	$(BIN)/python -m tests.server.typescript

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/product: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

.venv/tests: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[test]'
	touch $@
