import csv
import io
import json
import shutil

import numpy as np
import pytest
import torch

from extract.job import extract
from extract.settings import FeatureSettings
from heads.evaluation import evaluate
from heads.registry import HEADS
from heads.training import train
from pipeline.prediction import predict
from stores.tables import write_table
from tests.support.videos import draw_video


@pytest.fixture(scope="module")
def project(tmp_path_factory, seeded_weights):
    folder = tmp_path_factory.mktemp("project")
    # Clips are split by their ids, so these must not hold the temporary folder's name.
    rows = [
        (
            draw_video(folder / f"videos/{n}.mp4", 30 + 9 * n, n).relative_to(folder),
            0.2,
            1.1 + n / 3,
            ("open", "close")[n % 2],
            "jar",
        )
        for n in range(10)
    ]
    write_table(folder / "actions.csv", ["video", "start", "stop", "verb", "noun"], rows)
    write_table(
        folder / "labels.csv", ["video", "start", "stop", "label"], [row[:4] for row in rows]
    )
    weights = shutil.copy(seeded_weights, folder / "mine.pt")
    settings = FeatureSettings(weights=weights, size=32, segments=6)
    extract(folder / "actions.csv", folder / "features.zarr", settings)
    train(folder / "labels.csv", folder / "features.zarr", folder / "run", head="pooling")
    return folder


def assert_same_scores(run, manifest, output):
    evaluation = evaluate(run, split="all")
    scores = [list(prediction.scores.values()) for prediction in predict(run, [manifest]).made]
    np.testing.assert_allclose(scores, evaluation.scores[output], atol=1e-5)


@pytest.mark.parametrize("head", [name for name in HEADS.names() if name != "timeline"])
def test_predict_gives_the_scores_that_evaluate_does(project, tmp_path, head):
    train(
        project / "actions.csv",
        project / "features.zarr",
        tmp_path,
        head=head,
        settings={"epochs": 1},
    )
    assert_same_scores(tmp_path, project / "actions.csv", "action")


def test_it_does_so_at_a_fixed_stride_too(project, tmp_path):
    settings = FeatureSettings(weights=project / "mine.pt", size=32, segments=4, stride=5, fps=20)
    extract(project / "labels.csv", tmp_path / "s.zarr", settings)
    train(
        project / "labels.csv",
        tmp_path / "s.zarr",
        tmp_path / "run",
        head="transformer",
        settings={"epochs": 2},
    )
    assert_same_scores(tmp_path / "run", project / "labels.csv", "label")


def test_it_rebuilds_every_joined_store(project, tmp_path, seeded_weights):
    other = tmp_path / "other.pt"
    torch.save({name: t * 0.99 for name, t in torch.load(seeded_weights).items()}, other)
    settings = FeatureSettings(weights=other, size=32, segments=2, stride=9)
    extract(manifest := project / "labels.csv", tmp_path / "s.zarr", settings)
    stores = {"store": project / "features.zarr", "with_stores": [tmp_path / "s.zarr"]}
    train(manifest, run=tmp_path / "run", head="transformer", settings={"epochs": 2}, **stores)
    assert_same_scores(tmp_path / "run", manifest, "label")
    moved = other.rename(tmp_path / "moved.pt")
    found = predict(
        tmp_path / "run", [project / "videos/0.mp4", tmp_path / "no.mp4"], weights=moved
    )
    assert (len(found.made), len(found.failures)) == (1, 1)


def test_a_class_below_its_threshold_is_not_named(project, longact):
    command = "predict", project / "run", project / "videos/0.mp4"
    assert longact(*command, "--threshold=1").stdout.endswith("no label\n")
    for name in ("open", "close"):
        assert f"  {name} " in longact(*command, f"--threshold={name}=0").stdout


def test_table_json_and_csv_with_a_bad_video_among_the_good(project, longact):
    run, video = project / "run", project / "videos/0.mp4"
    result = longact("predict", run, project / "absent.mp4", video, "--json", status=1)
    (found,) = json.loads(result.stdout)
    assert "absent.mp4: no such file" in result.stderr
    assert (found["video"], found["label"]) == (
        str(video),
        max(found["scores"], key=found["scores"].get),
    )
    assert found["label"] in longact("predict", run, video).stdout
    rows = list(
        csv.DictReader(io.StringIO(longact("predict", run, project / "videos", "--csv").stdout))
    )
    assert len(rows) == 10
    assert float(rows[0]["score:open"]) == pytest.approx(found["scores"]["open"], abs=1e-5)


def test_sliding_windows_reach_the_end(project, longact):
    command = ["predict", project / "run", project / "videos/9.mp4", "--json", "--no-merge"]
    timeline = json.loads(longact(*command, "--window=2").stdout)
    assert [(w["start"], w["stop"]) for w in timeline] == [(0, 2), (1, 3), (2, 4), (2.44, 4.44)]
    assert len({w["scores"]["open"] for w in timeline}) == 4
    (whole,) = json.loads(longact(*command, "--window=60").stdout)
    assert whole["scores"] == json.loads(longact(*command).stdout)[0]["scores"]


def test_a_moved_run_finds_its_weights_by_their_hash(project, tmp_path, monkeypatch, longact):
    before = longact("predict", project / "run", project / "videos/0.mp4", "--json").stdout
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "another-machine"))
    command = [
        "predict",
        shutil.copytree(project / "run", tmp_path / "run"),
        project / "videos/0.mp4",
        "--json",
    ]
    weights = torch.load(project / "mine.pt")
    weights["Mixed_5c.b0.bn.bias"] += 1
    torch.save(weights, tmp_path / "a-lookalike.pt")
    assert (
        "weights_sha256"
        in longact(*command, "--weights", tmp_path / "a-lookalike.pt", status=1).stderr
    )
    shutil.copy(project / "mine.pt", tmp_path / "renamed.pt")
    assert longact(*command, "--weights", tmp_path).stdout == before
    assert longact(*command).stdout == before


def test_the_kinetics_check(shared, kinetics_weights, longact):
    video = shared / "data/kinetics/v_ZNVhz7ctTq0.mp4"
    assert longact("kinetics", video, "--weights", kinetics_weights).stdout.startswith(
        "walking the dog"
    )
