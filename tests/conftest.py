import logging
import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from huggingface_hub.constants import HF_HOME
from hypothesis import settings

from extract.backbones.inception import inception_i3d
from pipeline.cli import main
from tests.support.plugin import tiny_backbone

SHARED = Path(__file__).resolve().parents[2] / "shared"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_surroundings(tmp_path_factory):
    """Tests leave the user's caches alone, and their stages find this environment's commands."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCH_HOME", str(tmp_path_factory.mktemp("torch")))
        patch.setenv("HF_HOME", HF_HOME)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path_factory.mktemp("dvc")))
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        yield


@pytest.fixture(autouse=True)
def ordinary_priority():
    """As root, the AV1 encoder makes its caller a real-time thread, which starves all others."""
    yield
    if os.sched_getscheduler(0) == os.SCHED_FIFO:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("../shared is absent")
    return SHARED


@pytest.fixture(scope="session")
def kinetics_weights(shared):
    return shared / "weights/i3d_kinetics400_rgb.pt"


@pytest.fixture(scope="session")
def seeded_weights(tmp_path_factory):
    """Untrained I3D weights whose activations keep a sensible size."""
    torch.manual_seed(0)
    weights = inception_i3d().state_dict()
    for name, tensor in weights.items():
        if tensor.ndim == 5:
            torch.nn.init.kaiming_normal_(tensor)
        elif tensor.ndim == 1:
            tensor.uniform_(*(0.8, 1.2) if name.endswith(("weight", "var")) else (-0.1, 0.1))
    path = tmp_path_factory.mktemp("weights") / "seeded.pt"
    torch.save(weights, path)
    return path


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working folder, in which every backbone is a cheap stand-in."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "extract.settings.load_backbone", lambda r: replace(tiny_backbone(r), burst_frames=8)
    )
    return tmp_path


@pytest.fixture(scope="session")
def longact():
    """Run a command in this process, and check its exit status."""

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        log = logging.getLogger("longact")
        log.handlers, log.propagate = [], True
        assert result.exit_code == status, result.output
        return result

    return run
