PYTHON ?= python3
BIN := .venv/bin
LOWEST := build/lowest
export WANDB_MODE ?= offline
export WANDB_ERROR_REPORTING ?= false

.PHONY: .venv demo test test-slow test-lowest lint docs check-docs check-wheel gpu-check

.venv: .venv/installed

# A stamp, so that an interrupted installation is not taken for a whole one.
.venv/installed: pyproject.toml setup.py constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

# One thread for each of its two processes.
demo: .venv
	OMP_NUM_THREADS=$(or $(OMP_NUM_THREADS),1) $(BIN)/python -m benchmarks.demo

# Files run side by side, so each gets one thread.
PYTEST = OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

test: .venv
	$(PYTEST) -m "not slow"

test-slow: .venv
	$(PYTEST) -m slow

# Each ">=" of a dependency in pyproject.toml becomes "==". It needs Python 3.11, for which all of those have wheels.
test-lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	sed -nE '/^\[project\]/,/^\[project.scripts\]/ s/.*"([a-z-]+)(\[[a-z]+\])?>=([0-9.]+).*/\1==\3/p' pyproject.toml > $(LOWEST)/pins.txt
	$(LOWEST)/bin/pip install --constraint $(LOWEST)/pins.txt --editable '.[dev]'
	$(MAKE) --old-file=.venv test test-slow BIN=$(LOWEST)/bin

lint: .venv
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv
	NO_MKDOCS_2_WARNING=1 $(BIN)/python -m mkdocs build --strict

check-docs: .venv
	$(BIN)/python tests/follow.py README.md docs/tutorials/*.md
	$(BIN)/python -m tests.api_examples

check-wheel: .venv
	.ci/check-wheel

# Builds no environment: a machine with a GPU has its own torch, and often no network.
gpu-check:
	$(if $(wildcard .venv/installed),$(BIN)/python,$(PYTHON)) -m benchmarks.gpu_check $(OPTIONS)
