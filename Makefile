# Needs only Python 3.11+ and make. The benchmark's peers need PYTHON to be 3.12 or newer.
PYTHON ?= python3
# Most tests wait on other processes, so more workers than cores pays.
WORKERS ?= 4
# Passed on to pytest, the benchmark or the fault run: make bench ARGS="drain-100k --repeat 3"
ARGS ?=

BIN := .venv/bin

.PHONY: test lint demo bench chaos

test: .venv/has-dev
	$(BIN)/pytest -n $(WORKERS) --dist worksteal $(ARGS)

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

demo: .venv/has-web
	$(BIN)/python examples/shop/demo.py $(ARGS)

chaos: .venv/has-dev
	PYTHONPATH=tests $(BIN)/python -m chaos $(ARGS)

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
