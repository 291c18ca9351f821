import json
import subprocess
import sys

import pytest
import torch

from heads.run import Run
from pipeline.cli import main
from stores.store import FeatureStore
from tests.support.features import make_routines
from tests.support.plugin import install
from tests.support.videos import draw_video


def test_help_imports_nothing_heavy():
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "longact", "extract", "--help"],
        capture_output=True,
        text=True,
        check=True,
    ).stderr.split()
    assert "click" in imports
    assert not {"torch", "numpy", "zarr", "av", "dask"} & set(imports)


def test_a_command_has_the_last_word(tmp_path):
    """Libraries may print as the interpreter shuts down, which only a real process shows."""
    command = ["train", *make_routines(tmp_path), tmp_path / "run", "--set=epochs=1"]
    done = subprocess.run(
        [sys.executable, "-m", "longact", *command], capture_output=True, text=True, check=True
    )
    assert done.stderr.splitlines()[-1].startswith("100%")


@pytest.mark.parametrize("command", main.commands)
def test_each_commands_help_has_an_example(longact, command):
    assert f"  longact {command}" in longact(command, "--help").stdout.partition("Example")[2]


@pytest.mark.parametrize(
    "call",
    [
        "info X",
        "verify X",
        "export X out",
        "evaluate X",
        "predict X a.mp4",
        "report X",
        "table X",
        "import X s",
        "manifest X m.csv",
        "extract X s",
        "manifest X m.csv --dataset epic55",
        "info nosuch://X",
    ],
)
def test_the_wrong_kind_of_path_is_named(tmp_path, monkeypatch, longact, call):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "X").mkdir()
    assert "X: " in longact(*call.split(), status=1).stderr


def test_a_users_package_adds_a_backbone_and_a_head(tmp_path, monkeypatch, longact):
    monkeypatch.syspath_prepend(install(tmp_path / "site"))
    monkeypatch.chdir(tmp_path)
    listed = longact("list").stdout
    assert "4x3x3x40" in listed and "over the last segment" in listed and "64x7x7x1024" in listed
    for seed in range(8):
        draw_video(tmp_path / "videos" / "ab"[seed % 2] / f"{seed}.mp4", seed=seed)
    longact("extract", "videos", "s.zarr", "--backbone=tiny")
    longact("train", "videos", "s.zarr", "run", "--head=last", "--set=epochs=2")
    (predicted,) = json.loads(longact("predict", "run", "videos/a/0.mp4", "--json").stdout)
    stored, model = FeatureStore("s.zarr").features("a/0.mp4"), Run("run").load_model()
    logits = model.head.outputs.linear(torch.tensor(stored[-1]).float().mean(dim=(0, 1)))
    wanted = (logits * model.calibration.weight_of("network")).softmax(0)
    assert list(predicted["scores"].values()) == pytest.approx(wanted.tolist(), abs=1e-5)
    assert predicted["label"] == "ab"[wanted.argmax()]
