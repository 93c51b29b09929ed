PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup system-packages lint test demo cluster

# Compiling ahead saves a second at every start where Python is told not to write bytecode.
setup: system-packages .venv/.installed
	@$(BIN)/python -m compileall -q loopwright

system-packages:
	@PYTHON=$(PYTHON) scripts/install-system-packages

.venv/.installed: pyproject.toml requirements-dev.txt | system-packages
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -r requirements-dev.txt
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --no-build-isolation -e .
	touch $@

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	scripts/install-deployment-tools
	$(BIN)/pytest -n 2 --dist loadgroup
	scripts/test-lowest-versions

demo: setup
	$(BIN)/loopwright tune examples/matmul.c --function matmul

# For example: make cluster CLUSTER="--port 8000 --target bench"
cluster: setup
	@exec $(BIN)/python scripts/cluster.py $(CLUSTER)
