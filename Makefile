PYTHON ?= python3
ROUNDS ?= 3
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: demo test bench

demo: .venv/installed
	.venv/bin/dvc repro
	@.venv/bin/python -m pipeline.demo summary demo

test: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports
	.venv/bin/pytest

bench: .venv/installed
	.venv/bin/python -m pip install --quiet --editable '.[bench]'
	.venv/bin/python -m benchmarks.extract_speed --rounds $(ROUNDS)
	.venv/bin/python -m benchmarks.head_speed --rounds $(ROUNDS)
	.venv/bin/python -m benchmarks.command_speed --rounds $(ROUNDS)
	.venv/bin/python -m benchmarks.segment_speed --rounds $(ROUNDS)
	.venv/bin/python -m benchmarks.gpu_network_speed

.venv/installed: pyproject.toml
	test -x .venv/bin/python || $(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --editable '.[dev]'
	touch $@
