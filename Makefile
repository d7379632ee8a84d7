PYTHON ?= python3
# The release that the tests run on. For another build: make demo TORCH=torch==2.14.1
TORCH ?= torch==2.13.0
BIN := .venv/bin
export DS_BUILD_OPS := 0

.PHONY: install demo test comet

install: .venv/.installed

demo: .venv/.installed
	$(BIN)/llmmt run demo --out runs/demo

test: .venv/.dev .venv/.fp8 comet
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest

# The real unbabel-comet, which cannot share an environment with transformers 5.
comet: .venv-comet/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade pip
	$(BIN)/pip install --quiet '$(TORCH)' --editable .
	touch $@

.venv/.dev: .venv/.installed
	$(BIN)/pip install --quiet '$(TORCH)' --editable '.[dev]'
	touch $@

# Set apart, because transformers imports torchao at every start if it can.
.venv/.fp8: .venv/.installed
	$(BIN)/pip install --quiet --upgrade --no-deps --target .venv/fp8 'torchao>=0.17,<1'
	touch $@

.venv-comet/.installed:
	$(PYTHON) -m venv .venv-comet
	.venv-comet/bin/pip install --quiet '$(TORCH)' unbabel-comet==2.2.7 'setuptools<81'
	touch $@
