PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest
IN_PARALLEL := --numprocesses=auto --maxprocesses=4 --dist=worksteal

.PHONY: install demo test test-cuda test-slow lint

install: .venv/installed

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=/path/to/python3.11")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/python -m encoder_probe +sweep=demo report=false
	$(BIN)/python -m encoder_probe +sweep=demo stage=discrimination

test: install
	$(PYTEST) $(IN_PARALLEL) -m 'not slow and not gpu'

# On the GPU if there is one, and otherwise on tests/stand_in.py.
test-cuda: install
	$(PYTEST) -p stand_in -m gpu

test-slow: install
	$(PYTEST) $(IN_PARALLEL) -m 'slow and not gpu'

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
