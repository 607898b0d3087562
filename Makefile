PYTHON ?= python3
VENV ?= .venv
TEST_WORKERS ?= 2
BIN := $(VENV)/bin

# Tests and workers start many processes, each of which would compile every module that it imports.
unexport PYTHONDONTWRITEBYTECODE

# uv installs in seconds what takes pip minutes. It knows nothing of pip's settings, so pip installs for anyone who
# has chosen an index, and wherever uv fails.
install = { test -z "$$PIP_INDEX_URL$$($(BIN)/pip config get global.index-url 2>/dev/null)" \
	&& { test -x $(BIN)/uv || $(BIN)/pip install --quiet uv; } \
	&& $(BIN)/uv pip install --quiet --python $(VENV) $(addprefix --find-links=,$(PIP_FIND_LINKS)) --editable '$(1)'; } \
	|| $(BIN)/pip install --quiet --no-compile --editable '$(1)'

.PHONY: demo test test-slow test-gpu lint docs install

demo: $(VENV)/.installed
	$(BIN)/otdist demo --out demo-run --overwrite

# A file stays on one worker, so that its fixtures are made and its kernels compiled once.
test: $(VENV)/.installed-for-tests
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses $(TEST_WORKERS) --dist loadfile --no-loadscope-reorder -m "not slow"

test-slow: install
	$(BIN)/python -m pytest -m slow

# With the Python that has CuPy and PyTorch; otdist itself need not be installed.
test-gpu:
	$(PYTHON) -m pytest -m gpu
	$(PYTHON) -m pipelines.benchmarks.gpu

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed-for-docs
	$(BIN)/mkdocs build --strict --quiet
	@echo "Open site/index.html"

install: $(VENV)/.installed-whole

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "otdist needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	@echo "Installing otdist into $(VENV)"
	@$(call install,.)
	@touch $@

$(VENV)/.installed-for-tests: pyproject.toml | $(BIN)/pip
	@echo "Installing the tests' libraries into $(VENV)"
	@$(call install,.[test])
	@touch $(VENV)/.installed $@

$(VENV)/.installed-for-docs: pyproject.toml | $(BIN)/pip
	@echo "Installing MkDocs into $(VENV)"
	@$(call install,.[docs])
	@touch $(VENV)/.installed $@

WHOLE := .[benchmark,docs,lint,test,test-heavy]

$(VENV)/.installed-whole: pyproject.toml | $(BIN)/pip
	@echo "Installing $(WHOLE) into $(VENV)"
	@$(call install,$(WHOLE))
	@touch $(VENV)/.installed $(VENV)/.installed-for-tests $(VENV)/.installed-for-docs $@
