# Each target sets up what it needs in .venv. Only Python 3.11+ and make are required.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable

.PHONY: demo test lint docs

demo: .venv/with-truefold
	mkdir -p build && rm -f build/clinic.html
	cd build && ../$(BIN)/python ../examples/clinic.py
	@# The audit's exit status is 1, since it finds a leak.
	cd build && ../$(BIN)/truefold audit clinic.csv --target relapsed --html clinic.html; test -f clinic.html

test: .venv/with-tools
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -rfEs -n auto

lint: .venv/with-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Open build/site/index.html. A broken link, anchor or docstring fails the build.
docs: .venv/with-sphinx
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs --doctree-dir build/doctrees . build/site

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

.venv/with-truefold: pyproject.toml | $(BIN)/uv
	$(INSTALL) .
	touch $@

.venv/with-tools: pyproject.toml | $(BIN)/uv
	$(INSTALL) ".[all,test,lint]"
	touch $@

.venv/with-sphinx: pyproject.toml | $(BIN)/uv
	$(INSTALL) ".[docs]"
	touch $@
