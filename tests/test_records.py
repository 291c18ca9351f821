"""Specs and recipes gain fields, and a head's input does not depend on how a store is chunked."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import longact as api
from tests.support.features import make_routines
from tests.support.plugin import LastSegment
from tests.support.videos import draw_video

TRAIN = ["train", "manifest.csv", "features.zarr", "run", "--head=pooling", "--set=epochs=1"]
RECORDS = {
    "a run's setting": ("run/run.json", ["settings"], "split_seed"),
    "a run's spec": ("run/run.json", ["spec"], "crop_mode"),
    "a run": ("run/run.json", [], "skipped_clips"),
    "a store's spec": ("features.zarr/zarr.json", ["attributes", "spec"], "crop_mode"),
}


def edit(path, keys, change):
    content = record = json.loads(Path(path).read_text())
    for key in keys:
        record = record[key]
    change(record)
    Path(path).write_text(json.dumps(content))


@pytest.mark.parametrize(("path", "keys", "field"), RECORDS.values(), ids=RECORDS)
def test_an_earlier_record_lacks_a_field_and_a_later_one_has_more(here, longact, path, keys, field):
    make_routines(here, per_class=4)
    longact(*TRAIN)
    edit(path, keys, lambda record: record.pop(field))
    longact("evaluate", "run")
    assert "already trained" in longact(*TRAIN).stderr
    edit(path, keys, lambda record: record.update(novelty=1))
    for command in (["evaluate", "run"], TRAIN):
        assert "'novelty'" in (errors := longact(*command, status=1).stderr)
        assert "upgrade longact" in errors
    if keys == ["settings"]:
        longact(*TRAIN, "--replace")


class Motion(LastSegment):
    """Its `reduce` looks across segments, so it must get the same ones everywhere."""

    def reduce(self, features):
        return features - features.roll(1, 0)

    def loss(self, outputs, batch, class_weights):
        assert batch.mask is None and (batch.times.diff() >= 0).all() and batch.times.max() > 1
        return super().loss(outputs, batch, class_weights)


def test_the_length_of_a_row_changes_nothing_that_a_head_sees(here, monkeypatch):
    monkeypatch.setattr("heads.registry.HEADS._added", {})
    for seed in range(8):
        draw_video(Path("videos", "ab"[seed % 2], f"{seed}.mp4"), 80 + seed, seed)
    scores = []
    for row in (5, 32):
        api.extract("videos", f"{row}.zarr", api.FeatureSettings(stride=1, segments=row))
        api.train("videos", f"{row}.zarr", f"run{row}", head=Motion, settings={"epochs": 2})
        scores.append(api.evaluate(f"run{row}", split="all", store="5.zarr").scores["label"])
    scores.append([list(found.scores.values()) for found in api.predict("run5", "videos").made])
    np.testing.assert_allclose(scores[1:], [scores[0]] * 2, atol=1e-6)
    run = api.train("videos", "5.zarr", "short", head="pooling", settings={"clip_length": 5})
    assert run.input_length == 5


def test_a_copied_runs_report_uses_its_saved_scores_or_a_named_store(here, longact):
    make_routines(here, per_class=4)
    longact(*TRAIN)
    accuracy = api.evaluate("run").metrics["accuracy"]
    shutil.copytree("run", "away/run")
    Path("features.zarr").rename("moved.zarr")
    longact("report", "away/run")
    assert f"accuracy <b>{accuracy:.1%}</b>" in Path("report.html").read_text()
    assert Path("report-figures/run1-label-confusion.svg").exists()
    assert "left out" in Path("report.html").read_text()
    longact("report", "away/run", "--store=moved.zarr")
    assert Path("report-figures/run1-mistakes.svg").exists()
    assert "no such store" in longact("report", "away/run", "--store=typo", status=1).stderr


def test_a_log_gets_few_lines_of_progress(here, longact):
    make_routines(here, per_class=4)
    log = longact(*TRAIN, "--set=epochs=100", "--preset=plain").stderr_bytes
    assert b"\r" not in log and log.count(b"epoch") == 2
