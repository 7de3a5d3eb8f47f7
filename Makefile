PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
export PATH := $(CURDIR)/.tools/bin:$(CURDIR)/.tools/node_modules/.bin:$(PATH)

.PHONY: demo test lint tools reference benchmarks

demo: .venv/installed
	$(BIN)/loomwork demo $(ARGS)

# Without compileall, PYTHONDONTWRITEBYTECODE or a sandbox makes each of the tests' processes compile the source.
test: lint
	$(BIN)/python -m compileall -q -j 0 compress graders memory orchestrator workers
	$(BIN)/pytest -n auto --dist worksteal $(ARGS)

tools: .venv/installed-dev
	bash .ci/tools

reference: .venv/installed-dev
	$(BIN)/python docs/make_reference.py > docs/reference.md

benchmarks: tools
	$(BIN)/python -m benchmarks $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

src/loomwork/workers/__init__.py:
	$(error The symlinks in src/loomwork are missing. Run: git config core.symlinks true && rm -r src && git checkout src)

$(BIN)/python: | src/loomwork/workers/__init__.py
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
