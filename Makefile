PYTHON ?= python3
VENV ?= .venv
TEST_WORKERS ?= 2
BIN := $(VENV)/bin

# Tests start many processes, each of which would compile every module that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-gpu lint install

demo: $(VENV)/.installed
	$(BIN)/otdist demo --out demo-run --overwrite

# A file stays on one worker, so that its fixtures are made and its kernels compiled once.
test: $(VENV)/.installed-for-development
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses $(TEST_WORKERS) --dist loadfile --no-loadscope-reorder -m "not slow"

test-slow: $(VENV)/.installed-for-development
	$(BIN)/python -m pytest -m slow

# With the Python that has CuPy and PyTorch; otdist itself need not be installed.
test-gpu:
	$(PYTHON) -m pytest -m gpu
	$(PYTHON) -m pipelines.benchmarks.gpu

lint: $(VENV)/.installed-for-development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/.installed-for-development

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "otdist needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-for-development: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable '.[test,lint]'
	touch $(VENV)/.installed $@
