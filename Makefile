# Each target sets up what it needs in .venv, from the versions locked in requirements/.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
LOCK := $(BIN)/uv pip compile --quiet --universal --generate-hashes --python-version 3.11 \
	--custom-compile-command "make lock"
BENCHMARKS ?= $(filter-out _%,$(basename $(notdir $(sort $(wildcard benchmarks/*.py)))))

.PHONY: help demo test lint e2e chaos bench generate lock

help:
	@echo 'make demo      watch the agent at work in a temporary folder'
	@echo 'make test      the quick tests'
	@echo 'make lint      ruff, mypy and import-linter'
	@echo 'make e2e       tests on a real cluster; needs root, Debian and micromamba. K8S=1.30 picks its version'
	@echo 'make chaos     changes and faults at random on a real cluster; needs the same. SEED=1 MINUTES=30'
	@echo 'make bench     the benchmarks; needs the same. BENCHMARKS=handover picks some'
	@echo 'make generate  write the install files and the command reference anew'
	@echo 'make lock      lock what pyproject.toml asks for. ARGS=--upgrade takes the newest'
	@echo 'ARGS also goes to pytest, as in: make e2e ARGS="-x -k rollback"'

demo: .venv/runtime-installed
	@$(BIN)/podpatch demo

test: .venv/dev-installed
	$(BIN)/pytest $(ARGS)

lint: .venv/dev-installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

e2e: .venv/dev-installed
	K8S=$(K8S) $(BIN)/pytest tests/e2e $(ARGS)

chaos: .venv/dev-installed
	K8S=$(K8S) $(BIN)/python -m tests.chaos $(if $(SEED),--seed=$(SEED)) $(if $(MINUTES),--minutes=$(MINUTES))

bench: .venv/dev-installed
	@for name in $(BENCHMARKS); do K8S=$(K8S) $(BIN)/python -m benchmarks.$$name || exit; done

generate: .venv/dev-installed
	$(BIN)/python -m tools.install_files
	$(BIN)/python -m tools.cli_reference

lock: $(BIN)/pip
	$(INSTALL) uv
	$(LOCK) $(ARGS) --output-file requirements/build.txt requirements/build.in
	$(LOCK) $(ARGS) --output-file requirements/runtime.txt pyproject.toml
	$(LOCK) $(ARGS) --output-file requirements/dev.txt pyproject.toml --extra dev \
		--constraint requirements/runtime.txt --constraint requirements/build.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("podpatch needs Python 3.11 or newer. Name one, as in: make PYTHON=python3.13")'
	$(PYTHON) -m venv .venv

.venv/runtime-installed: pyproject.toml requirements/build.txt requirements/runtime.txt | $(BIN)/pip
	$(INSTALL) --require-hashes --no-deps -r requirements/build.txt -r requirements/runtime.txt
	$(INSTALL) --no-deps --no-build-isolation --editable .
	@touch $@

.venv/dev-installed: .venv/runtime-installed requirements/dev.txt
	$(INSTALL) --require-hashes --no-deps -r requirements/dev.txt
	@touch $@
