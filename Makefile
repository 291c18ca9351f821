PYTHON ?= python3
ROUNDS ?= 3
export PATH := $(CURDIR)/.venv/bin:$(PATH)

LOCK = requirements.lock
UV_OPTIONS = --python .venv --compile-bytecode --build-constraints $(LOCK)

.PHONY: demo test bench lock newest oldest

demo: .venv/installed
	.venv/bin/dvc repro
	@.venv/bin/python -m pipeline.demo summary demo

# Two test processes share the cores, so torch's idle threads must sleep instead of spinning.
# The tests start hundreds of Pythons, which must not each compile the source again.
test: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports
	OMP_WAIT_POLICY=passive PYTHONDONTWRITEBYTECODE= .venv/bin/pytest --numprocesses 2 --dist loadfile

bench: .venv/installed
	.venv/bin/uv pip install $(UV_OPTIONS) --constraints $(LOCK) --editable '.[bench]'
	.venv/bin/python -m benchmarks.extract_speed --rounds $(ROUNDS)
	.venv/bin/python -m benchmarks.head_speed --rounds $(ROUNDS)
	.venv/bin/python -m benchmarks.command_speed --rounds $(ROUNDS)
	.venv/bin/python -m benchmarks.stage_two_speed --rounds $(ROUNDS)
	.venv/bin/python -m benchmarks.timelines speed
	.venv/bin/python -m benchmarks.segment_speed --rounds $(ROUNDS)
	.venv/bin/python -m benchmarks.gpu_network_speed

lock: .venv/bin/uv
	.venv/bin/uv pip compile pyproject.toml --extra dev --universal --python-version 3.12 \
		--upgrade --quiet --custom-compile-command 'make lock' --output-file $(LOCK)

newest oldest: .venv/bin/uv
	PYTHON=$(PYTHON) benchmarks/install.sh $@ $(if $(TESTS),--tests)

.venv/bin/uv:
	test -x .venv/bin/python || $(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --constraint $(LOCK) uv

.venv/installed: pyproject.toml $(LOCK) | .venv/bin/uv
	.venv/bin/uv pip install --quiet $(UV_OPTIONS) --requirements $(LOCK) --editable '.[dev]'
	touch $@
