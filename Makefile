PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint soak bench screenshots

demo: $(VENV)/.demo
	$(BIN)/pausepoint demo

test: $(VENV)/.dev
	$(BIN)/pytest -q -n auto

lint: $(VENV)/.dev .typeroot
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=.typeroot $(BIN)/lint-imports

# The race, kill and differential tests at full length.
soak: $(VENV)/.dev
	PAUSEPOINT_SOAK=1 $(BIN)/pytest -q -n auto -m soak

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(ARGS)

screenshots: $(VENV)/.dev
	$(BIN)/python docs/screenshots.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[agents]'
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/.demo

# Type checkers do not follow the editable install, so they get the package's shape as links.
.typeroot:
	mkdir -p $@/pausepoint
	for part in console demos engine storage; do ln -s ../../$$part $@/pausepoint/$$part; done
