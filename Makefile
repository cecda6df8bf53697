PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-waiting test-others test-core lint bench pins

demo: $(VENV)/ready
	$(BIN)/python examples/flights.py demo-output

# Tests that build their own clusters and servers mostly wait, so the others run beside them.
WAITING := tests/cluster tests/ecosystem tests/cli tests/gang/test_soak.py tests/rundir \
	tests/test_package.py

test: lint
	$(MAKE) --jobs 2 --keep-going --output-sync test-waiting test-others

test-waiting: $(VENV)/ready
	$(BIN)/pytest $(WAITING) $(PYTEST_FLAGS)

test-others: $(VENV)/ready
	$(BIN)/pytest $(addprefix --ignore=,$(WAITING)) $(PYTEST_FLAGS)

lint: $(VENV)/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-core: $(VENV)/ready
	$(BIN)/pytest -m core $(PYTEST_FLAGS)

bench: $(VENV)/ready
	$(BIN)/python -m benchmarks $(BENCH_FLAGS)

pins: $(VENV)/ready
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--group dev pyproject.toml --output-file requirements-dev.txt

$(VENV)/ready: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python \
		--requirement requirements-dev.txt --editable . --editable compat
	touch $@
