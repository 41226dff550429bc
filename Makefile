PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv-lowest/bin/uv pip install -q --python .venv-lowest/bin/python
BOTH_STORES := $(BIN)/pytest -q -n auto --dist worksteal --store both
export LEDGER_TEST_DATA ?= $(wildcard $(abspath ../shared/data))

.PHONY: demo test exhaustive lint checks docs bench stress semaphores typescript frameworks lowest

demo: .venv/product
	$(BIN)/ledger demo

# The tests start many processes, and each would compile the package again where Python may not keep bytecode.
test: .venv/tests
	$(BIN)/python -m compileall -q ledger
	$(BOTH_STORES)

exhaustive: .venv/tests
	$(BOTH_STORES) --exhaustive

lint: .venv/tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

checks: .venv/tests
	$(BIN)/python -m tests.mutation $(ONLY)

docs: .venv/tests
	$(BIN)/python docs/reference.py build/reference

bench: .venv/tests
	$(BIN)/pip install -q -e '.[bench]'
	$(BIN)/python -m benchmarks $(ONLY)

stress: .venv/tests
	$(BIN)/python -m tests.faults.host
	LEDGER_TEST_POINTS=all $(BIN)/pytest -q -n auto --exhaustive tests/faults/test_host.py

semaphores: .venv/tests
	CFLAGS=-DMDB_USE_POSIX_SEM=1 $(BIN)/pip install -q -U --no-cache-dir --no-binary lmdb -t .venv/semaphores lmdb
	PYTHONPATH=.venv/semaphores $(BIN)/pytest -q $(addprefix tests/faults/,with_semaphores.py test_kills.py test_host.py)

typescript: .venv/tests
	$(BIN)/python -m tests.server.typescript

# These frameworks are large, and pin versions of OpenTelemetry of their own.
frameworks:
	$(PYTHON) -m venv .venv-frameworks
	.venv-frameworks/bin/pip install -q -e '.[frameworks]' hypothesis
	.venv-frameworks/bin/pytest -q tests/frameworks/heavy.py

# The oldest release that each dependency's bound allows.
lowest:
	$(PYTHON) -m venv --clear .venv-lowest
	.venv-lowest/bin/pip install -q uv
	$(LOWEST) --resolution lowest-direct -e '.[time,otel,server,postgres]'
	.venv-lowest/bin/pip freeze --exclude-editable > .venv-lowest/pins
	$(LOWEST) -c .venv-lowest/pins hypothesis networkx pymerkle pytest rfc8785 pydantic-ai-slim opentelemetry-exporter-otlp-proto-http
	.venv-lowest/bin/pytest -q $(addprefix tests/,importers/test_otel.py anchors/test_time.py server/test_client.py server/test_limits.py server/test_routes.py server/test_traces.py)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/product: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

.venv/tests: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[test]'
	touch $@
