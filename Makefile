# Each target sets up what it needs in .venv, from the versions locked in requirements/.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
LOCK := $(BIN)/uv pip compile --quiet --universal --generate-hashes --python-version 3.11 \
	--custom-compile-command "make lock"
BENCHMARKS ?= $(filter-out _%,$(basename $(notdir $(sort $(wildcard benchmarks/*.py)))))

# The end-to-end tests in each SET, by the markers of tests/e2e/conftest.py.
SET ?= all
MARKERS.all := chosen or not chosen
MARKERS.chosen := chosen
MARKERS.rest := not chosen
MARKERS = $(or $(MARKERS.$(SET)),$(error SET must be all, chosen or rest))
E2E = K8S=$(K8S) $(BIN)/pytest tests/e2e

.PHONY: help demo test lint model-check e2e e2e-on-cluster e2e-off-cluster chaos bench generate lock

help:
	@echo 'make demo      watch the agent at work in a temporary folder'
	@echo 'make test      the quick tests'
	@echo 'make lint      ruff, mypy and import-linter'
	@echo 'make model-check  the invariants of rollouts, in every state of a model'
	@echo 'make e2e       tests on a real cluster; needs root, Debian and micromamba. K8S=1.30 picks its version'
	@echo '               SET=chosen runs those in tests/e2e/chosen.txt, as CI does, and SET=rest the others'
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

model-check: .venv/dev-installed
	$(BIN)/python -m tests.model

# The tests on the cluster mostly wait, so the others run meanwhile. With ARGS there is one pytest, as --pdb needs.
e2e: .venv/dev-installed
ifeq ($(ARGS),)
	@$(MAKE) --no-print-directory --jobs=2 --keep-going e2e-on-cluster e2e-off-cluster
else
	$(E2E) -m '$(MARKERS)' $(ARGS)
endif

e2e-on-cluster: .venv/dev-installed
	$(E2E) -m '($(MARKERS)) and on_cluster' --durations=10

# Its output is held until its end, so that the two don't mix. pytest exits with 5 if the set has no such test.
e2e-off-cluster: .venv/dev-installed
	@output=$$($(E2E) -m '($(MARKERS)) and not on_cluster' 2>&1); status=$$?; \
	printf '\n%s\n' "$$output"; [ $$status = 0 ] || [ $$status = 5 ]

chaos: .venv/dev-installed
	K8S=$(K8S) $(BIN)/python -m tests.chaos $(if $(SEED),--seed=$(SEED)) $(if $(MINUTES),--minutes=$(MINUTES))

bench: .venv/dev-installed
	@for name in $(BENCHMARKS); do K8S=$(K8S) $(BIN)/python -m benchmarks.$$name || exit; done

generate: .venv/dev-installed
	$(BIN)/python -m tools.install_files
	$(BIN)/python -m tools.cli_reference
	$(BIN)/python -m tools.blocker_table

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
