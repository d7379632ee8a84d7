PYTHON ?= python3
# The release that the tests run on. For another build: make demo TORCH=torch==2.14.1
TORCH ?= torch==2.13.0
# The oldest releases that pyproject.toml allows.
OLDEST := torch==2.11.0 transformers==5.17.0
BIN := .venv/bin
export DS_BUILD_OPS := 0

.PHONY: install demo test test-oldest gpu stubs comet

install: .venv/.installed

demo: .venv/.installed
	$(BIN)/llmmt run demo --out runs/demo

test: .venv/.dev comet
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest
	$(MAKE) test-oldest

# A quick part of the suite: training, decoding and the encoders against their plain references.
# This torch brings Triton, whose interpreter runs the attention kernel.
test-oldest: .venv-oldest/.installed
	TRITON_INTERPRET=1 .venv-oldest/bin/pytest --on-cpu tests/gpu tests/doctor/test_trials.py \
		-k 'not (launcher or long_rows or adamw or resumed)'

# Installs nothing. As in: make gpu PARTS="headline tests" PYTHON=python3 OPTIONS="--data DATA"
gpu: GPU_PYTHON = $(if $(filter file,$(origin PYTHON)),$(wildcard $(BIN)/python))
gpu:
	$(or $(GPU_PYTHON),$(PYTHON)) benchmarks/gpu.py $(PARTS) $(OPTIONS)

# The type stub of the public functions, from the stages' settings.
stubs: .venv/.installed
	$(BIN)/python -m llmmt.cli.stubs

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

.venv-oldest/.installed: pyproject.toml
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install --quiet $(OLDEST) hypothesis pytest --editable .
	touch $@

.venv-comet/.installed: Makefile
	$(PYTHON) -m venv .venv-comet
	.venv-comet/bin/pip install --quiet '$(TORCH)' unbabel-comet==2.2.7 'setuptools<81' \
		'peft>=0.17,<0.18'
	touch $@
