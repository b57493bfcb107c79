# Needs only Python 3.11+ and make. The benchmark's peers need PYTHON to be 3.12 or newer.
PYTHON ?= python3
# Most tests wait on other processes, so more workers than cores pays.
WORKERS ?= 6
# Passed on to the program behind a target: make bench ARGS="drain-100k --repeat 3"
ARGS ?=
# On each database, for `make model`.
HISTORIES ?= 1000
# Of each property, for `make fuzz`.
EXAMPLES ?= 5000

BIN := .venv/bin
CORE := @tests/suites/core.txt

.PHONY: test test-long quick test-spawn test-wine matrix lint docs site demo bench chaos everyday model fuzz

# Tests start thousands of processes that write no bytecode, so each target compiles first.
test: .venv/has-dev
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -n $(WORKERS) --dist worksteal $(ARGS)

# The same with the slowest tests too, and every test on every database.
test-long: export FUSEE_TEST_LONG = 1
test-long: test

quick test-spawn test-wine: export FUSEE_TEST_DATABASES = sqlite

# The tests that say most for their time. Keep this under a minute on two cores.
quick: .venv/has-dev
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -q -n 2 --dist worksteal @tests/suites/quick.txt $(ARGS)

# The core suite with spawned workers, as on macOS.
test-spawn: .venv/has-dev
	$(BIN)/python -m compileall -q src
	FUSEE_SPAWN=1 $(BIN)/pytest -n $(WORKERS) --dist worksteal $(CORE) $(ARGS)

# The core suite with a Windows Python.
test-wine: .venv/has-dev
	PYTHON=$(BIN)/python .ci/wine -m compileall -q src
	PYTHON=$(BIN)/python .ci/wine -m pytest $(CORE) $(ARGS)

# Other Pythons, other servers and the oldest dependencies: make matrix ARGS="conda-3.15 'mysql-*'"
matrix: .venv/has-dev
	PATH="$(CURDIR)/$(BIN):$$PATH" WORKERS=$(WORKERS) .ci/matrix $(ARGS)

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --platform linux
	$(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/lint-imports
	PYTHONPATH=tests $(BIN)/python -m support.layout

# Writes the manual's tables of options, and their types, from their definitions.
docs: .venv/has-dev
	PYTHONPATH=tests $(BIN)/python -m support.option_tables
	PYTHONPATH=tests $(BIN)/python -m support.state_diagram

# The manual as a site that needs no server and no network. A broken link fails the build.
site: .venv/has-site
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . site
	@echo "Open $(CURDIR)/site/docs/index.html"

demo: .venv/has-web
	$(BIN)/python examples/shop/demo.py $(ARGS)

chaos: .venv/has-dev
	PYTHONPATH=tests $(BIN)/python -m chaos $(ARGS)

everyday: .venv/has-dev
	PYTHONPATH=tests $(BIN)/python -m chaos --mode everyday $(ARGS)

# The model test at length, with a fresh seed. FUSEE_MODEL_SEED repeats the one that a run printed.
model: .venv/has-dev
	FUSEE_MODEL_HISTORIES=$(HISTORIES) $(BIN)/pytest -n $(WORKERS) -k test_random tests/model_test $(ARGS)

# The parsers' properties at length, with fresh examples. A failure prints the input that caused it.
fuzz: .venv/has-dev
	FUSEE_FUZZ_EXAMPLES=$(EXAMPLES) FUSEE_TEST_LONG=1 $(BIN)/pytest -n 2 --timeout 0 \
		tests/fuzz tests/model/test_replies.py $(ARGS)

bench: .venv-bench/ready
	PYTHONPATH=tests .venv-bench/bin/python -m bench $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e '.[$*]'
	touch $@

.venv-bench/ready: pyproject.toml bench/requirements.txt bench/install.py
	$(PYTHON) bench/install.py .venv-bench
	touch $@
