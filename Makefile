# Each target first installs what it needs into .venv.
PYTHON ?= python3
# What pip installs before the project. Override it for other releases or another index.
TORCH ?= torch==2.13.0
WORKERS ?= 2

BIN := .venv/bin

.PHONY: demo test lint docs gpu

demo: .venv/.package
	$(BIN)/symnoise demo --out demo

test: .venv/.dev
	$(BIN)/pytest -n $(WORKERS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# From scratch each time, since Sphinx does not repeat the warnings of a page that it has cached.
docs: .venv/.docs
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning docs site

# This one installs nothing, so that it runs without a network. Its Python needs the package's
# dependencies, pytest and transformers: .venv's if there is one, and otherwise $(PYTHON).
gpu: RUN = PYTHONPATH=. $(firstword $(wildcard $(BIN)/python) $(PYTHON))
gpu:
	$(RUN) -m pytest -q -m gpu $$(grep -rl --include='*.py' mark.gpu tests); tests=$$?; \
	$(RUN) examples/benchmarks/gpu.py $(GPU_OPTIONS) && exit $$tests

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.torch: | $(BIN)/python
	$(BIN)/python -m pip install --quiet $(TORCH)
	touch $@

.venv/.package: pyproject.toml .venv/.torch
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.docs: pyproject.toml .venv/.torch
	$(BIN)/python -m pip install --quiet --editable '.[docs]'
	touch .venv/.package $@

.venv/.dev: pyproject.toml .venv/.torch
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch .venv/.package .venv/.docs $@
