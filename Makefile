# Each target makes its own virtual environment. README.md gives the same commands without make.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: course demo test test-all test-cuda test-extras lint

demo: $(VENV)/.installed
	$(BIN)/minitransformer demo

course: $(VENV)/.installed-course
	$(BIN)/python lessons/course.py build

test: $(VENV)/.installed-test
	$(BIN)/python -m pytest

test-extras: $(VENV)/.installed-test-extras
	$(BIN)/python -m pytest --extras -m extras

test-cuda: $(VENV)/.installed-test-cuda
	$(BIN)/python -m pytest tests/cuda

test-all: $(VENV)/.installed-test-extras $(VENV)/.installed-test-cuda
	$(BIN)/python -m pytest --long
	$(BIN)/python -m pytest --long tests/cuda

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo --no-cache

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.installed-%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@
