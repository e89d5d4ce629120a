PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo notebooks docs test test-slow lint pytest bench

demo: $(VENV)/.examples
	$(BIN)/ppl-models demo

notebooks: $(VENV)/.notebooks
	$(BIN)/jupyter lab notebooks

# The manual and the API reference, as a site that needs no network. Any warning, such as a broken link, is an error.
docs: $(VENV)/.docs
	rm -rf build/docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs/site docs build/docs
	@echo "Open build/docs/index.html"

test: lint pytest

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# With TESTS=files, only the quick tests in those.
pytest: $(VENV)/.dev
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow" $(TESTS)

test-slow: $(VENV)/.dev $(VENV)/.docs
	$(BIN)/pytest -n 2 --dist loadfile -m slow

# With DATA=folder, every benchmark. Without, a quick run on simulated data.
bench: $(VENV)/.bench
	$(BIN)/python benchmarks/run.py $(or $(DATA),--quick)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.13")'
	$(PYTHON) -m venv $(VENV)

# An empty file records that an extra is installed.
$(VENV)/.examples $(VENV)/.notebooks $(VENV)/.docs $(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
