PYTHON ?= python3
BIN := .venv/bin
AG_UI := tests/server/ag_ui_npm

.PHONY: bench chat demo test test-3.14 test-live test-services lint

# The ticket travels in the environment, unexpanded, so its text never meets make or the shell.
unexport TICKET
demo: export GRAPHFLOW_TICKET := $(value TICKET)
demo: .venv/.runtime
	@$(BIN)/python examples/refund_desk.py $${GRAPHFLOW_TICKET:+-- "$$GRAPHFLOW_TICKET"}

chat: .venv/.serve
	@$(BIN)/python examples/support_chat/app.py $(ARGS)

# Many tests start a process, and each would compile the library anew.
unexport PYTHONDONTWRITEBYTECODE
test: .venv/.dev
	$(BIN)/pytest -q -n auto --dist worksteal

# Annotations and bytecode differ between Pythons, and the type checks and replays read both.
test-3.14: .venv-3.14/.tests
	.venv-3.14/bin/pytest -q -n auto --dist worksteal

test-live: .venv/.dev
	$(BIN)/pytest -v -m live

test-services: .venv/.dev $(AG_UI)/node_modules/.installed
	$(BIN)/pytest -q -m services

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -m checkers

# For example: make bench ARGS="agent:200 --profile"
bench: .venv-bench/.peers
	.venv-bench/bin/python -m benchmarks.suite $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Graphflow needs Python 3.11 or later: run make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	@touch $@

.venv/.serve: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[serve]'
	@touch $@ .venv/.runtime

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[dev]'
	@touch $@ .venv/.runtime .venv/.serve

$(AG_UI)/node_modules/.installed: $(AG_UI)/package.json
	npm install --prefix $(AG_UI) --no-package-lock --ignore-scripts --no-audit --no-fund
	@touch $@

.venv-3.14/bin/python:
	micromamba create -y -q -p "$(CURDIR)/.venv-3.14" -c conda-forge python=3.14 pip

.venv-3.14/.tests: pyproject.toml | .venv-3.14/bin/python
	.venv-3.14/bin/pip install -q -e '.[dev]'
	@touch $@

.venv-bench/.peers: pyproject.toml benchmarks/suite/requirements.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install -q -e '.[embeddings,serve,temporal]' -r benchmarks/suite/requirements.txt
	@touch $@
