# Each target sets up what it needs in $(VENV).
PYTHON ?= python3
VENV ?= .venv
RECIPE ?= image_classif
BIN := $(VENV)/bin

.PHONY: run compare compare-all plan test test-slow test-peers test-all lint bench

run: $(VENV)/.installed  ## make run ARGS="loop=jit model=cnn"
	$(BIN)/python recipes/image_classif.py $(ARGS)

compare: $(VENV)/.installed  ## make compare ARGS="model=cnn --out DIR"
	$(BIN)/python scripts/compare.py $(RECIPE) $(ARGS)

compare-all: $(VENV)/.installed
	$(BIN)/python scripts/compare_all.py $(ARGS)

plan: $(VENV)/.installed-plan  ## make plan RECIPE=resnet ARGS="--gpu a100"
	$(BIN)/python scripts/plan.py $(RECIPE) $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n 2 --dist worksteal -m "not slow and not peers" $(ARGS)

test-slow: $(VENV)/.installed-dev $(VENV)/.installed-plan
	$(BIN)/python -m pytest -n 2 --dist worksteal -m slow $(ARGS)

# Apart, as JAX's CUDA plugin would load PyTorch's CUDA libraries in every other test's process.
test-peers:
	$(MAKE) VENV=$(VENV)/peers $(VENV)/peers/.installed-peers
	$(VENV)/peers/bin/python -m pytest -n 2 -m peers $(ARGS)

test-all: test test-slow test-peers

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.installed-bench
	$(BIN)/python scripts/bench.py $(RECIPE) $(ARGS)

$(VENV)/.installed: pyproject.toml requirements.txt
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info[:2] <= (3, 13) or \
		sys.exit("hotloop needs Python 3.11 to 3.13: try make PYTHON=python3.13")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -r requirements.txt
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet -e '.[$*]'
	touch $@
