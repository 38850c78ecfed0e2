PYTHON ?= python$(shell cat .python-version)
CONDA ?= micromamba
BIN := .venv/bin

.PHONY: demo test lint test-mpi bench kernel-manifest

demo: .venv/base
	$(BIN)/fastlle demo

test: .venv/dev
	$(BIN)/pytest -q -n 2

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test-mpi: .mpi-env/ready
	.mpi-env/bin/python -m pytest -q tests/cluster

bench: .venv/dev
	$(BIN)/pip install -q -e ".[bench]"
	$(BIN)/pytest bench/stages.py
	$(BIN)/python -m bench.fits

kernel-manifest: .venv/dev
	$(BIN)/python tests/kernels/record_manifest.py

.venv/base: pyproject.toml .python-version
	@$(PYTHON) -c "" 2>/dev/null || { echo "$(PYTHON) was not found. Install it, for example with" \
	    "'uv python install $$(cat .python-version)', or name a later one:" \
	    "'make demo PYTHON=python3.15'." >&2; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/dev: .venv/base
	$(BIN)/pip install -q -e ".[dev]"
	touch $@

.mpi-env/ready: environment.yml pyproject.toml
	rm -rf .mpi-env
	$(CONDA) env create -q -y -p ./.mpi-env -f environment.yml
	.mpi-env/bin/python -m pip install -q -e . pytest hypothesis
	touch $@
