PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
MARKERS ?= not slow

# Python writes bytecode as modules are first imported, which is far quicker than compiling all that is installed.
unexport PYTHONDONTWRITEBYTECODE

# Checks compile thousands of small programs and run each briefly. So XLA does not optimise them, and they are kept for
# other processes to use. JAX 0.10 also has an older code generator, which is twice as quick, and quickest on one core.
OLD_GENERATOR = $(if $(wildcard $(VENV)/lib/*/site-packages/jaxlib-0.10.*), \
	--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1)
QUICK_JAX = JAX_DISABLE_MOST_OPTIMIZATIONS=1 XLA_FLAGS="$(strip $(OLD_GENERATOR))" OPENBLAS_NUM_THREADS=1 \
	JAX_COMPILATION_CACHE_DIR=$(abspath $(VENV))/jax-cache JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS=0
PYTEST = $(QUICK_JAX) $(BIN)/pytest -n 2 --dist worksteal

.PHONY: demo notebooks docs test test-slow test-lowest test-bambi lint pytest bench install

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

# With TESTS=files, only the tests in those. With MARKERS=, the slow ones too, which need `make docs` first.
pytest: $(VENV)/.dev
	$(PYTEST) -m "$(MARKERS)" $(TESTS)

test-slow: $(VENV)/.dev docs
	$(PYTEST) -m slow $(TESTS)

# A brief run through the library in an environment of its own: on the lowest versions that it allows, or beside Bambi.
test-lowest: REQUIREMENTS = --resolution lowest-direct --editable .
test-bambi: REQUIREMENTS = --upgrade --editable . 'bambi>=0.21'
test-lowest: export PPL_MODELS_BITS = 32
test-bambi: SELECTED = -k 'in_one_process or to_its_map'
test-lowest test-bambi: OLD_GENERATOR =
test-lowest test-bambi: test-%: | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(PYTHON) .venv-$*
	$(BIN)/uv pip install --quiet --python .venv-$*/bin/python $(REQUIREMENTS)
	$(BIN)/uv pip install --quiet --python .venv-$*/bin/python hypothesis pytest pytest-xdist
	$(QUICK_JAX) .venv-$*/bin/pytest -n 2 --dist worksteal tests/test_stack.py $(SELECTED)

# With DATA=folder, every benchmark. Without, a quick run on simulated data.
bench: $(VENV)/.bench
	$(if $(DATA),,$(QUICK_JAX)) $(BIN)/python benchmarks/run.py $(or $(DATA),--quick)

# All that the checks need, in one go.
install: | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[dev,docs,bench]'
	touch $(VENV)/.dev $(VENV)/.docs $(VENV)/.bench

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.13")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv

# An empty file records that an extra is installed.
$(VENV)/.examples $(VENV)/.notebooks $(VENV)/.docs $(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[$*]'
	touch $@
