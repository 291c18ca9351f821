"""Stores and runs that earlier releases wrote, with the scores that they gave them.

They must never be written anew. Those of 0.1.0 (commit 0c7cd82) and the imported ones hold made-up
features from `tests.support.features`. The others, of 0.3.0 (commit 715a9b1), hold I3D's features
of `tests.support.raw_videos`; `level/5.y4m` was missing, and the run `skipping` skipped it. The
timeline of 0.4.0 (commit c934a70) is of imported noise with long and brief events.
"""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from heads.evaluation import evaluate
from heads.run import Run
from stores.manifest import read_clips
from stores.selection import select
from stores.store import FeatureStore
from stores.verification import verify
from tests.support.features import make_routines
from tests.support.raw_videos import write_raw_classes, write_raw_video

RELEASED = Path(__file__).with_name("released")


@pytest.fixture
def released(tmp_path):
    return shutil.copytree(RELEASED / "0.1.0", tmp_path / "released")


def test_a_released_store_opens_whole(released, tmp_path):
    manifest, again = make_routines(tmp_path / "again", per_class=3, segments=8, channels=8)
    old, new = FeatureStore(released / "features.zarr"), FeatureStore(again)
    assert (old.ids, select(old, read_clips(manifest)).missing) == (new.ids, {})
    written = json.loads((RELEASED / "0.1.0/features.zarr/zarr.json").read_text())["attributes"]
    assert written["spec"].items() <= json.loads(json.dumps(old.spec.as_dict())).items()
    for id_ in new.ids:
        np.testing.assert_array_equal(old.features(id_), new.features(id_))
        np.testing.assert_array_equal(old.times(id_), new.times(id_))
    assert verify(released / "features.zarr").damage == []


def scores_in(text):
    rows = csv.DictReader(text.splitlines())
    return [[float(v) for k, v in row.items() if k.startswith("score:")] for row in rows]


def assert_same_scores(run, **options):
    saved = RELEASED / run.parent.name / run.name / "evaluations/all/predictions.csv"
    found = evaluate(run, split="all", device="cpu", **options).scores["label"]
    np.testing.assert_allclose(found, scores_in(saved.read_text("utf-8-sig")), atol=1e-5)


@pytest.mark.parametrize(
    "run",
    ["0.1.0/videograph", "0.1.0/pooling", "0.3.0/videograph", "0.3.0/pooling", "0.3.0/skipping"],
)
def test_a_released_run_gives_its_scores(tmp_path, run):
    assert_same_scores(shutil.copytree(RELEASED, tmp_path / "released") / run)


def test_a_released_timeline_gives_its_events(tmp_path):
    run = shutil.copytree(RELEASED / "0.4.0", tmp_path / "released") / "timeline"
    shutil.rmtree(run / "evaluations")
    evaluate(run, split="all", device="cpu")
    saved, found = (
        list(csv.reader((folder / "evaluations/all/events.csv").read_text().splitlines()[1:]))
        for folder in (RELEASED / "0.4.0/timeline", run)
    )
    assert [row[:4] for row in found] == [row[:4] for row in saved]
    assert [float(r[4]) for r in found] == pytest.approx([float(r[4]) for r in saved], abs=2e-4)


@pytest.fixture
def project(tmp_path, monkeypatch, kinetics_weights, longact):
    """What 0.3.0 left, beside its videos. Gives a function that extracts into its store."""
    monkeypatch.chdir(shutil.copytree(RELEASED / "0.3.0", tmp_path / "0.3.0"))
    write_raw_classes(Path("videos"))
    return lambda source, *more: (
        longact("extract", source, "features.zarr", "--weights", kinetics_weights, *more).stderr
    )


def test_a_store_of_format_1_grows_and_is_renamed_under_its_runs(project, longact):
    before = FeatureStore("features.zarr").features("level/0.y4m")
    assert "1 extracted, 11 up to date" in project("videos")
    Path("videos").rename("moved")
    Path("moved/level").rename("moved/flat")
    assert "0 extracted, 12 up to date" in project("moved")
    store = FeatureStore("features.zarr")
    assert (store.describe()["format_version"], store.describe()["shape"][0]) == (2, 12)
    np.testing.assert_array_equal(store.features("flat/0.y4m"), before)
    assert_same_scores(Path.cwd() / "pooling")
    assert evaluate("skipping", split="all").metrics["clips"] == 12
    predicted = longact("predict", "pooling", "moved/flat/5.y4m", "--csv", "--device=cpu").stdout
    wanted = scores_in(Path("predicted.csv").read_text())
    np.testing.assert_allclose(scores_in(predicted), wanted, atol=1e-4)


def test_a_manifest_finds_rows_of_format_1_and_the_run_stays_the_same(project, longact):
    command = ["train", "pooling/clips.csv", "features.zarr", "pooling", "--head=pooling"]
    rows = [f"{video},{video.parent.name}\n" for video in Path("videos").glob("*/[0-4].y4m")]
    Path("m.csv").write_text("video,label\n" + "".join(rows))
    longact("train", "m.csv", "features.zarr", "new", "--head=pooling", "--set=epochs=1")
    assert "0 extracted, 10 up to date" in project("m.csv")
    assert "already trained" in longact(*command, "--set=epochs=20", "--preset=plain").stderr
    assert_same_scores(Path.cwd() / "pooling")
    assert evaluate("new", split="all").metrics["clips"] == 10
    assert evaluate("pooling", manifest="m.csv").metrics["clips_used_in_training"] == 8


def test_a_run_of_format_1_refuses_a_video_that_its_own_hash_would_pass(project, longact):
    project("videos")
    write_raw_video(Path("videos/level/0.y4m"), 0, event_frame=7)
    assert "1 extracted" in project("videos")
    for command in (["evaluate", "pooling", "--split=all"], ["report", "pooling"]):
        assert "changed" in longact(*command, status=1).stderr


def test_redoing_a_video_that_changed_before_the_upgrade_ends_its_runs(project, longact):
    write_raw_video(Path("videos/level/0.y4m"), 0, event_frame=7)
    project("videos", "--redo=level/0.y4m")
    assert "changed" in longact("evaluate", "pooling", status=1).stderr


def test_a_run_of_format_1_outlives_repairs_and_pruning(project, longact):
    Path("features.zarr/features/c.1.0.0.0.0").unlink()
    longact("verify", "features.zarr", status=1)
    assert "2 extracted" in project("videos")
    assert evaluate("pooling", split="all").metrics["accuracy"] == 1
    Run("pooling").manifest.split("train")[0].clip.video.unlink()
    assert "1 clips removed" in longact("prune", "videos", "features.zarr").stderr
    assert evaluate("pooling").metrics["accuracy"] == 1


def test_a_run_of_format_1_takes_a_store_made_anew_of_its_videos(project):
    shutil.rmtree("features.zarr")
    project("videos", "--size=64", "--segments=3", "--grid=1")
    assert evaluate("pooling", split="all").metrics["accuracy"] == 1


def test_rows_of_format_1_at_a_stride_are_exported_by_frame(tmp_path, longact):
    longact("export", RELEASED / "0.3.0/strided.zarr", tmp_path, "--layout=CxT")
    assert np.load(tmp_path / "0.npy").shape == (1024, 208)
    assert json.loads((tmp_path / "index.json").read_text())["fps"] == 25
