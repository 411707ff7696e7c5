PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OLDEST := $(VENV)/oldest
SMOKE := tests/storage/codec/test_damage.py tests/storage/test_conformance.py \
	tests/console/cli/test_editing.py tests/console/tui/test_starting.py \
	tests/console/backends/langgraph/test_contract.py tests/console/backends/langgraph/test_tool_nodes.py

PYTEST := $(BIN)/pytest -q -n auto --dist loadgroup

# The tests start hundreds of processes, and without bytecode each would compile all it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint oldest soak bench screenshots

demo: $(VENV)/.demo
	$(BIN)/pausepoint demo

test: $(VENV)/.compiled
	$(PYTEST)

lint: $(VENV)/.dev .typeroot
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=.typeroot $(BIN)/lint-imports

# A smoke test on the lowest versions that pyproject.toml admits, LangGraph's among them.
oldest: $(VENV)/.dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(OLDEST)
	$(BIN)/uv pip install --quiet --python $(OLDEST) --resolution lowest-direct \
		--editable . --requirement pyproject.toml --group oldest \
		--extra agents --extra langgraph --extra notify --extra postgres --extra redis --extra server
	$(OLDEST)/bin/pytest -q $(SMOKE)

# The race, kill and differential tests at full length.
soak: $(VENV)/.compiled
	PAUSEPOINT_SOAK=1 $(PYTEST) -m soak -o faulthandler_timeout=0

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ARGS)

screenshots: $(VENV)/.dev
	$(BIN)/python docs/screenshots.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[agents]'
	touch $@

# uv is quicker. pip takes over where only pip's configuration can reach an index.
$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[dev]' || \
		$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/.demo

# Compiles what the tests import once, which every worker would otherwise do at the same time.
$(VENV)/.compiled: $(VENV)/.dev
	-$(BIN)/pytest --collect-only >/dev/null
	touch $@

$(VENV)/.bench: $(VENV)/.dev
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	touch $@

# Type checkers do not follow the editable install, so they get the package's shape as links.
.typeroot:
	mkdir -p $@/pausepoint
	for part in console demos engine storage; do ln -s ../../$$part $@/pausepoint/$$part; done
