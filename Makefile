# `make demo` and `make test` create the environment on first use.
SYSTEM_PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
PARALLEL_PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

# gpu-check installs nothing: it takes the environment if there is one, else the system's Python.
PYTHON ?= $(if $(wildcard $(INSTALLED)),$(BIN)/python,python3)

.PHONY: demo test lint wheel-check simulated-check

demo: $(INSTALLED)
	$(BIN)/hsbench run --models lean_gap,mst_s --dataset demo --minutes 1

test: $(INSTALLED)
	$(PARALLEL_PYTEST) -m "not simulated"

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

wheel-check: $(INSTALLED)
	$(BIN)/python tests/check_wheel.py

simulated-check: $(INSTALLED)
	$(PARALLEL_PYTEST) -m simulated
	OMP_NUM_THREADS=1 $(BIN)/pytest tests/simulated

$(INSTALLED): pyproject.toml setup.py
	$(SYSTEM_PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

include tests/benchmarks/gpu-check.mk
