import importlib
import sys

import numba
import numpy as np
import pytest

KERNEL = """
from extract.kernels.kernel_cache import cached_kernel

@cached_kernel
def scale(values):
    values[0] *= 1234.5
"""
FACTOR = np.float64(1234.5).tobytes()


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """Runs the kernel as a new process would, and says whether it had to be compiled."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    (tmp_path / "kernel.py").write_text(KERNEL)

    def run():
        monkeypatch.syspath_prepend(tmp_path)
        module, values = importlib.import_module("kernel"), np.ones(1)
        with numba.core.event.install_recorder("numba:compile") as compiled:
            module.scale(values)
        del sys.modules["kernel"]
        assert values[0] == 1234.5
        return bool(compiled.buffer)

    assert run() and not run()
    return run


@pytest.mark.parametrize("suffix", ["nbi", "nbc", "sha256"])
@pytest.mark.parametrize(
    "harm",
    [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: bytes(len(data))],
    ids=["emptied", "cut", "zeroed"],
)
def test_a_damaged_file_is_rebuilt(tmp_path, compiles, suffix, harm):
    (file,) = tmp_path.glob(f"__pycache__/*.{suffix}")
    file.write_bytes(harm(file.read_bytes()))
    assert compiles() and not compiles()


def test_damage_that_numba_would_load_and_run_is_seen(tmp_path, compiles):
    (file,) = tmp_path.glob("__pycache__/*.nbc")
    assert FACTOR in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(FACTOR, bytes(8)))
    assert compiles() and not compiles()


def test_a_change_to_neighbouring_code_is_seen(tmp_path, compiles):
    (tmp_path / "helpers.py").write_text("LANES = 8")
    assert compiles() and not compiles()
