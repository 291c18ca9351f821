"""The tuned code calls private parts of torch and numba. Without them it is only slower."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from extract.embedding import has_bfloat16
from heads import convolutions
from stores.store import FeatureStore
from tests.support.features import cosine
from tests.support.jobs import own_scheduler
from tests.support.videos import draw_video

PACKED = ["mkldnn._reorder_convolution_weight", "mkldnn._convolution_pointwise"]
INTEGER = ["onednn.qconv_prepack", "onednn.qconv_pointwise"]


def break_operator(monkeypatch, name):
    """As a release would, which gives it other arguments."""
    library, operator = name.split(".")
    monkeypatch.setattr(getattr(torch.ops, library), operator, torch.ops.aten.relu)


@pytest.fixture
def arguments(tmp_path, seeded_weights):
    video = draw_video(tmp_path / "videos/a.mp4")

    def of(store, backbone="i3d"):
        weights = [f"--weights={seeded_weights}"] if backbone == "i3d" else []
        options = [f"--backbone={backbone}", "--size=64", "--segments=3", "--device=cpu"]
        return ["extract", video.parent, tmp_path / store, *options, *weights]

    return of


def features_in(folder):
    return [FeatureStore(folder / name).features("a.mp4") for name in ("plain", "tuned")]


def assert_same_features(folder):
    plain, tuned = features_in(folder)
    np.testing.assert_allclose(plain, tuned, rtol=1e-3, atol=1e-4 * tuned.max())


@pytest.mark.parametrize("backbone", ["i3d", "i3d-r50-imagenet", "timm/resnet18.a1_in1k"])
@pytest.mark.parametrize("operator", PACKED)
def test_without_onednns_convolution(tmp_path, monkeypatch, longact, arguments, operator, backbone):
    assert "plain" not in longact(*arguments("tuned", backbone)).stderr
    break_operator(monkeypatch, operator)
    first, *later = longact(*arguments("plain", backbone)).stderr.splitlines()
    assert first.startswith(f"Using the slower plain {backbone}, as the tuned one fails (Runtime")
    assert later[0] == "0 clips are up to date, 1 to extract"
    assert_same_features(tmp_path)


@pytest.mark.skipif(not has_bfloat16(), reason="--fast uses no integers on this processor")
@pytest.mark.parametrize("operator", INTEGER)
def test_without_onednns_integers(tmp_path, monkeypatch, longact, arguments, operator):
    assert "slower" not in longact(*arguments("tuned"), "--fast").stderr
    break_operator(monkeypatch, operator)
    assert longact(*arguments("plain"), "--fast").stderr.count("slower plain i3d") == 1
    assert cosine(*features_in(tmp_path)) > 0.999


def test_without_numbas_code_generation(tmp_path, longact, arguments):
    program = """
from extract.kernels import registers
from pipeline.cli import main
registers.cgutils = None
main()
"""
    longact(*arguments("tuned"))
    done = subprocess.run(
        [sys.executable, "-c", program, *arguments("plain")],
        env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")},
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stderr.count("slower plain i3d") == 1 and "Traceback" not in done.stderr
    assert_same_features(tmp_path)


def test_a_distant_workers_fallback_is_said_here_once(tmp_path, longact, arguments):
    (tmp_path / "broken.py").write_text(
        "import torch\ntorch.ops.mkldnn._convolution_pointwise = torch.ops.aten.relu"
    )
    preload = {"DASK_DISTRIBUTED__WORKER__PRELOAD": repr([str(tmp_path / "broken.py")])}
    longact(*arguments("tuned"))
    with own_scheduler(tmp_path, env=os.environ | preload) as (_, option):
        assert longact(*arguments("plain"), option).stderr.count("slower plain i3d") == 1
    assert_same_features(tmp_path)


def test_without_onednns_matrix_product(monkeypatch, caplog, request):
    a, b = torch.randn(2, 5, 7), torch.randn(2, 7, 3)
    assert convolutions._onednn_multiplies()
    convolutions._onednn_multiplies.cache_clear()
    request.addfinalizer(convolutions._onednn_multiplies.cache_clear)
    break_operator(monkeypatch, "mkldnn._linear_pointwise")
    for _ in range(2):
        assert torch.equal(convolutions.matrix_products(a, b), a @ b)
    assert len(caplog.messages) == 1 and "plain matrix products" in caplog.text
