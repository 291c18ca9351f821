"""A command replaces only what longact wrote for the same purpose."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from stores.store import FeatureStore
from tests.support.features import make_routines
from tests.support.videos import draw_video

QUICK = "--head=pooling --set=epochs=1"


@pytest.fixture(scope="module")
def finished_work(tmp_path_factory, longact):
    folder = tmp_path_factory.mktemp("work")
    data = make_routines(folder, per_class=4)
    longact("train", *data, folder / "run", *QUICK.split())
    longact("sweep", *data, folder / "sweep", "--seeds=1", *QUICK.split())
    return folder


@pytest.fixture
def work(finished_work, here):
    shutil.copytree(finished_work, here, dirs_exist_ok=True)


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("report run --out out/v.avi", "v.avi"),
        ("report run --out out/page.html", "page-figures/run1-learning.svg"),
        ("evaluate run --out out", "metrics.json"),
        ("evaluate run --out out", "predictions.csv"),
        ("export features.zarr out", "index.json"),
        ("manifest manifest.csv out/v.avi --replace", "v.avi"),
        ("table sweep --out out", "metrics.json"),
        ("table sweep --out out", "results.csv"),
        ("table sweep --out out", "tables.md"),
        (f"sweep manifest.csv features.zarr out --seeds=1 {QUICK}", "sweep.json"),
    ],
)
def test_a_users_file_is_kept_and_longacts_own_is_replaced(work, longact, command, output):
    (theirs := Path("out", output)).parent.mkdir(parents=True)
    theirs.write_text('{"mine": 1}')
    assert "out" in longact(*command.split(), status=1).stderr
    assert [path.read_text() for path in Path("out").rglob("*.*")] == ['{"mine": 1}']
    theirs.unlink()
    longact(*command.split())
    theirs.touch()
    longact(*command.split())


def test_one_commands_output_is_not_anothers(work, longact):
    shutil.copytree("run", "other")
    before = Path("other/metrics.json").read_bytes()
    longact("evaluate", "run", "--out=other", status=2)
    longact("table", "sweep", "--out=other", status=1)
    longact("table", "sweep", "--out=results")
    longact("evaluate", "run", "--out=results", status=1)
    longact("sweep", "manifest.csv", "features.zarr", "other", status=1)
    Path("params.yaml").write_text("source: manifest.csv")
    assert "holds other files" in longact("inputs", "params.yaml", "other", status=1).stderr
    assert Path("other/metrics.json").read_bytes() == before


def test_a_new_report_removes_the_old_ones_figures_alone(work, longact):
    longact("report", "run", "run")
    Path("report-figures/mine.svg").write_text("<svg/>")
    longact("report", "run")
    names = {path.name.partition("-")[0] for path in Path("report-figures").iterdir()}
    assert names == {"comparison.svg", "mine.svg", "run1"}


def test_a_new_export_removes_stale_files_and_keeps_the_users(work, longact):
    longact("export", "features.zarr", "npy")
    Path("npy/mapping.txt").write_text("0 abcd")
    smaller = make_routines(Path("smaller"), per_class=1)[1]
    longact("export", smaller, "npy")
    listed = json.loads(Path("npy/index.json").read_text())["clips"]
    assert {path.name for path in Path("npy").iterdir()} == {*listed, "index.json", "mapping.txt"}
    for name in ("abcd0", "abcd1"):
        np.save(f"npy/{name}.npy", np.ones(3))
    errors = longact("export", "features.zarr", "npy", status=1).stderr
    assert "abcd0.npy has been edited" in errors and "abcd1.npy is not from an export" in errors


@pytest.mark.parametrize("harm", [Path.unlink, lambda video: video.write_text("not a video")])
def test_replace_waits_for_a_first_row(here, longact, harm):
    videos = [draw_video(Path(f"{n}.mp4"), seed=n) for n in range(2)]
    Path("m.csv").write_text("video\n0.mp4\n1.mp4")
    longact("extract", "m.csv", "s.zarr")
    for video in videos:
        harm(video)
    command = ["extract", "m.csv", "s.zarr", "--grid=1", "--replace"]
    assert "is left as it was" in longact(*command, status=1).stderr
    assert FeatureStore("s.zarr").features("0.mp4").shape == (4, 3, 3, 40)
    draw_video(videos[0])
    assert "Replacing the 2 finished rows" in longact(*command, status=1).stderr
    assert FeatureStore("s.zarr").features("0.mp4").shape == (4, 1, 1, 40)


def test_adding_videos_needs_no_retyping(tmp_path, longact, seeded_weights):
    videos, store = draw_video(tmp_path / "videos/a.mp4").parent, tmp_path / "s.zarr"
    options = ["--size=32", "--segments=2", "--grid=1", "--pooling=mean", "--squash", "--fps=5"]
    longact("extract", videos, store, "--weights", seeded_weights, *options)
    draw_video(videos / "b.mp4", seed=1)
    assert "1 extracted, 1 up to date" in longact("extract", videos, store).stderr
    errors = longact("extract", videos, store, "--segments=3", status=1).stderr
    assert errors.endswith(":\n  segments: 2 there, 3 here\n") and "--replace" not in errors
