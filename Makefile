PYTHON ?= python3
BIN := .venv/bin

# Without bytecode, each of the hundreds of processes that the tests start would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-tools lint bench

demo: .venv/.base
	$(BIN)/ctxsnip demo

test: test-tools
	$(BIN)/pytest -n auto --dist worksteal

test-tools: .venv/.dev
	scripts/install-clients
	scripts/install-agents
	$(BIN)/python scripts/install-llama

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev .tools/peers/bin/cliff
	$(BIN)/python -m benchmarks.proxy --cliff .tools/peers/bin/cliff

# uv installs the many development packages far more quickly than pip.
$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/.base: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[dev]'
	touch $@

.tools/peers/bin/cliff: | $(BIN)/uv
	$(PYTHON) -m venv .tools/peers
	$(BIN)/uv pip install --quiet --python .tools/peers/bin/python cliffcompaction==0.1.0 cozempic==1.8.39
