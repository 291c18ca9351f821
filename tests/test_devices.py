"""GPUs that torch counts but cannot use."""

import os
import warnings
from pathlib import Path

import pytest
import torch

from longact_runtime.devices import choose_device
from stores.errors import SettingsError
from tests.support import plugin
from tests.support.jobs import running
from tests.support.videos import draw_video

ROOT = Path(__file__).parents[1]
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture(autouse=True)
def no_earlier_choice():
    choose_device.cache_clear()
    yield
    choose_device.cache_clear()


@pytest.fixture
def gpus(monkeypatch):
    """Stands in for a machine's GPUs: True for each that works, False for each too old."""
    real_ones = torch.ones

    def install(*works):
        def ones(size, device):
            if not works[torch.device(device).index]:
                warnings.warn("Found a GPU of compute capability 7.0", stacklevel=1)
                raise RuntimeError(f"{NO_KERNEL}\nFor debugging consider passing more")
            return real_ones(size)

        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(works))
        monkeypatch.setattr(torch, "ones", ones)

    return install


@pytest.mark.parametrize("name", ["auto", "cuda"])
def test_gpus_that_work_are_taken_in_turn(gpus, caplog, name):
    gpus(False, True, True)
    assert [choose_device(name, n)[-1] for n in range(4)] == list("1121")
    assert not caplog.messages


def test_auto_says_once_why_it_takes_the_cpu(gpus, caplog, recwarn):
    gpus(False)
    assert choose_device("auto") == choose_device("auto") == "cpu"
    reason = f"torch {torch.__version__} cannot run on cuda:0 ({NO_KERNEL})"
    assert caplog.messages == [f"Using the CPU, because {reason}"] and not recwarn


def test_with_no_gpu_there_is_nothing_to_say(gpus, caplog):
    gpus()
    assert choose_device("auto") == "cpu" and not caplog.messages


@pytest.mark.parametrize(
    ("works", "name", "cause"),
    [([False], "cuda", NO_KERNEL), ([False, True], "cuda:0", NO_KERNEL), ([], "cuda", "sees 0")],
)
def test_a_gpu_asked_for_by_name_is_never_swapped(gpus, works, name, cause):
    gpus(*works)
    with pytest.raises(SettingsError, match=f"cannot use '{name}': .*{cause}"):
        choose_device(name)


@pytest.mark.skipif(
    torch.cuda.is_available() or not torch.version.cuda, reason="needs CUDA's torch and no driver"
)
def test_every_command_gets_by_without_the_driver(tmp_path, monkeypatch, longact):
    """torch itself refuses here, as it does when the driver is too old."""
    site = plugin.install(tmp_path / "site")
    monkeypatch.syspath_prepend(site)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    for n in range(10):
        draw_video(tmp_path / f"videos/{n % 2}/{n}.mp4", 8, n)
    videos, store, run = (tmp_path / name for name in ("videos", "s.zarr", "run"))
    for command in (
        ["extract", videos, store, "--backbone=tiny"],
        ["train", videos, store, run, "--set=epochs=1", "--head=pooling"],
        ["evaluate", run],
        ["predict", run, videos],
    ):
        choose_device.cache_clear()
        assert "cannot use 'cuda': torch" in longact(*command, "--device=cuda", status=2).stderr
        assert longact(*command).stderr.count("Using the CPU, because torch") == 1

    # Workers import the script that started them, so they too count a GPU.
    (site / "counting.py").write_text(
        "import torch\nfrom pipeline.cli import main\ntorch.cuda.device_count = lambda: 1\n"
        "if __name__ == '__main__':\n    main()"
    )
    command = ["extract", videos, tmp_path / "other.zarr", "--backbone=tiny", "--workers=2"]
    with running(
        site / "counting.py", *command, env=os.environ | {"PYTHONPATH": str(ROOT)}
    ) as process:
        errors = process.communicate(timeout=120)[1]
    assert "10 extracted" in errors and errors.count("Using the CPU, because torch") == 1


@pytest.mark.gpu
def test_auto_takes_a_real_gpu():
    assert choose_device("auto") == "cuda:0"
