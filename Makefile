PYTHON ?= python3
# The release that CI tests. Any from 2.11 on will do: make check TORCH=torch
TORCH ?= torch==2.13.0
# For the small CPU build: make check TORCH_INDEX=https://download.pytorch.org/whl/cpu
TORCH_INDEX ?=

.PHONY: check test lint test-download test-findings test-verdicts test-nemo

check: .venv/ready
	.venv/bin/bystander check

test: .venv/ready
	.venv/bin/pytest -n auto

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/pyright

test-download: .venv/ready
	.venv/bin/pytest -n auto --download -m "download and not nemo and not findings"

# Every fault that the manual lists in other projects, from the releases themselves. CI runs a few of them.
test-findings: .venv/ready
	.venv/bin/pytest -n auto --download -m findings

# Generated code whose true verdict is known. It takes about two hours on two cores.
test-verdicts: .venv/ready
	.venv/bin/python -m tests.verdicts --functions 1000 --pools 200 --pairs 300 \
		--arrangements 200 --arrangement-pairs 36 --streams 120 --stream-pairs 24 \
		--profile quick --batch 50

test-nemo: .venv-nemo/ready
	.venv-nemo/bin/pytest --download -m nemo tests/decoders/test_nemo.py

# NeMo pins much of the same ground as the development tools, so it gets an environment of its own.
.venv/ready: REQUIREMENTS = -e '.[dev]'
.venv-nemo/ready: REQUIREMENTS = -e . 'nemo-toolkit[asr]==3.0.0'
.venv/ready .venv-nemo/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --upgrade pip
	$(@D)/bin/python -m pip install --quiet '$(TORCH)' $(if $(TORCH_INDEX),--index-url '$(TORCH_INDEX)')
	$(@D)/bin/python -m pip install --quiet $(REQUIREMENTS)
	touch $@
