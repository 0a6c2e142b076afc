PYTHON ?= python3
BIN := .venv/bin
export WANDB_MODE ?= offline
export WANDB_ERROR_REPORTING ?= false

.PHONY: .venv demo test lint

.venv: .venv/installed

# A stamp, so that an interrupted installation is not taken for a whole one.
.venv/installed: pyproject.toml setup.py constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: .venv
	$(BIN)/python -m benchmarks.demo

test: .venv
	$(BIN)/python -m pytest

lint: .venv
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
