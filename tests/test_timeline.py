"""From annotated recordings to events: training, scoring and prediction."""

import csv
import io
import json
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import longact as api
from heads.splits import with_splits
from heads.timeline.fitting import TimelineTrainer
from stores.errors import StoreError, TableError
from stores.event_files import events_as_csv, events_as_vtt, timelines_as_json
from stores.manifest import read_manifest
from stores.manifest.recordings import by_recording
from stores.selection import select
from stores.tables import write_table
from tests.support.damage import damaged_recording
from tests.support.timelines import COLUMNS, QUICK, QUICK_OPTIONS, film, timeline_of

LOOKS = dict(zip(("cut", "mix", "talk", "knock"), 3 * np.eye(4, 12), strict=True))


def made_up(folder, recordings=5, seconds=120, step=0.5, labels=("cut", "mix"), name="s.zarr"):
    """Rows of spans, and a store of noisy features that show them. A knock is a point."""
    rng, rows = np.random.default_rng(0), []
    (folder / name).with_suffix("").mkdir()
    for number in range(recordings):
        spans = []
        for index, start in enumerate(range(4, seconds - 10, 14)):
            start += int(rng.integers(3))
            spans.append((start, start + 6, labels[(index + number) % 2]))
            spans += [(start + 2, start + 9, "talk")] * ("talk" in labels and index % 3 == 0)
            spans += [(start + 3, start + 3, "knock")] * ("knock" in labels and index % 4 == 1)
        middles = np.arange(step / 2, seconds, step)
        features = np.random.default_rng(number).normal(0, 0.5, (len(middles), 12))
        for start, stop, label in spans:
            margin = 0.5 * (start == stop)
            features[(start - margin <= middles) & (middles < stop + margin)] += LOOKS[label]
        np.save((folder / name).with_suffix("") / f"r{number}.npy", features)
        rows += [(f"r{number}", *span) for span in spans]
    api.import_features(
        (folder / name).with_suffix(""), folder / name, step_seconds=step, layout="TxC"
    )
    write_table(folder / "spans.csv", COLUMNS, rows)
    return rows


def train(folder, run="run", settings=None, **options):
    paths = folder / "spans.csv", folder / "s.zarr", folder / run
    return api.train(*paths, head="timeline", settings=QUICK | (settings or {}), **options)


@pytest.mark.parametrize("step", [0.1, 2])
def test_events_are_found_with_steps_of_any_length(tmp_path, step, device):
    made_up(tmp_path, step=step)
    found = api.evaluate(train(tmp_path, device=device).folder)
    assert found.metrics["f1_50"] == found.metrics["edit"] == 1
    assert found.metrics["accuracy"] > 0.85 and "map_by_time" not in found.metrics
    (timeline,), (entry,) = found.timelines, found.entries
    assert timeline.scores.shape == (120 / step, 2) and timeline.edges[-1] == 120
    for event, true in zip(timeline.events, entry.events, strict=True):
        assert abs(event.start - true.start) <= max(0.5, step)


def test_overlaps_and_points_are_learned(tmp_path):
    made_up(tmp_path, labels=tuple(LOOKS))
    metrics = api.evaluate(train(tmp_path, settings={"epochs": 6}).folder).metrics
    assert [row["recall"] for row in metrics["classes"]] == [1] * 4
    assert min(metrics["f1_50"], metrics["map_by_time"], metrics["map_by_event_50"]) > 0.9


def test_an_unannotated_stretch_is_not_learned_as_background(tmp_path):
    rows = [row for row in made_up(tmp_path) if row[1] < 30]
    rows += [(f"r{number}", 30, "", "unannotated") for number in range(5)]
    write_table(tmp_path / "spans.csv", COLUMNS, rows)
    found = api.evaluate(train(tmp_path).folder)
    assert (len(found.timelines[0].events), found.metrics["f1_50"]) == (8, 1)


def test_one_recording_is_split_into_blocks_with_margins(tmp_path):
    made_up(tmp_path, recordings=1, seconds=400)
    paths = tmp_path / "spans.csv", tmp_path / "s.zarr", tmp_path / "sweep"
    api.sweep(*paths, heads=["timeline"], settings=QUICK, seeds=1)
    run = api.Run(tmp_path / "sweep/timeline/seed0")
    blocks = run.manifest.entries
    assert sorted(block.split for block in blocks) == ["test"] + ["train"] * 4
    assert min(b.clip.start_seconds - a.clip.stop_seconds for a, b in pairwise(blocks)) >= 7.99
    found, (block,) = api.evaluate(run.folder), run.manifest.split("test")
    assert found.timelines[0].edges[0] == block.clip.start_seconds
    assert found.metrics["f1_50"] == 1


def test_some_events_are_held_out_beside_recordings_without_any(tmp_path):
    rows = [f"r{n},{t},{t + 1},fall" for n in range(2) for t in range(0, 80, 10)]
    rows += [f"quiet{n},,," for n in range(4)]
    (tmp_path / "m.csv").write_text("\n".join(["video,start,stop,label", *rows]))
    manifest = with_splits(by_recording(read_manifest(tmp_path / "m.csv")))
    assert all(any(e.events for e in manifest.split(split)) for split in ("train", "test"))


def test_a_span_whose_label_was_forgotten_is_refused(tmp_path):
    (tmp_path / "m.csv").write_text("video,start,stop,label\nr0,1,2,fall\nr0,3,4,\n")
    with pytest.raises(TableError, match="line 3: has a span but no label"):
        by_recording(read_manifest(tmp_path / "m.csv"))


def test_a_store_of_another_length_is_not_joined(tmp_path):
    made_up(tmp_path, seconds=15, name="short.zarr")
    made_up(tmp_path)
    with pytest.raises(StoreError, match="differs in length"):
        train(tmp_path, with_stores=[tmp_path / "short.zarr"])


def test_a_joined_store_adds_what_the_first_lacks(tmp_path):
    made_up(tmp_path, step=1, labels=("cut", "cut"))
    made_up(tmp_path, step=0.25, name="other.zarr")
    run = train(tmp_path, with_stores=[tmp_path / "other.zarr"])
    assert api.evaluate(run.folder).metrics["f1_50"] == 1


def test_folds_score_every_recording_with_intervals(tmp_path, longact):
    made_up(tmp_path, recordings=4)
    paths = tmp_path / "spans.csv", tmp_path / "s.zarr", tmp_path / "sweep"
    longact("sweep", *paths, *QUICK_OPTIONS, "--folds=2", "--seeds=1")
    results = {r["metric"]: r for r in json.loads((paths[2] / "sweep.json").read_text())["results"]}
    assert 0.8 < results["f1_50"]["low"] < results["f1_50"]["mean"] == 1
    assert "apart" in longact("sweep", *paths, "--head=timeline", "--head=pooling", status=2).stderr


def test_an_interrupted_run_resumes_and_moved_spans_make_another(tmp_path, monkeypatch):
    rows = made_up(tmp_path)
    unbroken, train_epoch = train(tmp_path, "unbroken", {"epochs": 2}), TimelineTrainer.train_epoch
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(TimelineTrainer, "train_epoch", lambda t, n: train_epoch(t, n) / (1 - n))
        train(tmp_path, settings={"epochs": 2})
    assert train(tmp_path, settings={"epochs": 2}).history == unbroken.history
    write_table(tmp_path / "spans.csv", COLUMNS, [(v, a + 1, b, n) for v, a, b, n in rows])
    with pytest.raises(api.RunError, match="clips and labels"):
        train(tmp_path, settings={"epochs": 2})


def test_given_validation_recordings_are_scored_and_may_be_learned_from(tmp_path):
    rows = [(*row, "val" if row[0] == "r0" else "train") for row in made_up(tmp_path, 3)]
    write_table(tmp_path / "spans.csv", [*COLUMNS, "split"], rows)
    settings = {"epochs": 1, "stages": 2, "refit": True, "class_weights": "balanced"}
    run = train(tmp_path, settings=settings, preset="ms-tcn")
    assert api.evaluate(run.folder, split="val").metrics["accuracy"] == run.metrics["accuracy"]
    assert run.was_refitted and len(run.history["val_score"]) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("r0,0,5,cut,train\nr0,9,12,mix,test", "line 3: the split of r0 is 'test', but 'train'"),
        ("r0,100,250,cut,train", "'cut' from 100 to 250 s lies outside its 120.0 seconds"),
        ("r0,,,,train\nr1,0,5,cut,test", "no labelled span in train"),
        ("r0,0,5,cut,train\nr1,0,5,mix,test", "'mix' is never seen in training"),
    ],
)
def test_mistakes_in_the_spans_are_refused(tmp_path, text, message):
    made_up(tmp_path, recordings=2)
    (tmp_path / "spans.csv").write_text(f"video,start,stop,label,split\n{text}")
    with pytest.raises(api.TableError, match=message):
        train(tmp_path)


def test_imported_recordings_are_predicted_by_their_ids(tmp_path, longact):
    made_up(tmp_path)
    found = api.evaluate(run := train(tmp_path).folder)
    name = found.entries[0].clip.id
    result = longact("predict", run, name, "absent", "--csv", status=1)
    assert result.stdout == (found.saved_in / "events.csv").read_text()
    assert result.stdout.splitlines()[1].startswith(f"{name},")
    assert "absent: not extracted" in result.stderr


@pytest.fixture
def filmed(here, longact):
    rows = []
    for seed in range(4):
        first, second = ("red", "green")[:: 1 if seed % 2 else -1]
        scenes = [("", 2 + seed), (first, 4), ("", 3), (second, 5), (first, 3), ("", 2)]
        rows += film(f"videos/{seed}.mp4", scenes, seed)
    write_table(Path("spans.csv"), COLUMNS, rows)
    longact("extract", "spans.csv", "s.zarr", "--whole", "--stride=3", "--segments=16")
    film("new.mp4", [("red", 8), ((0, 0, 225), 4), ("red", 5), ("green", 6)], 9)
    return rows


def spans_in(text):
    rows = csv.DictReader(io.StringIO(text))
    return [(float(row["start"]), float(row["stop"]), row["label"]) for row in rows]


def test_from_video_to_events_in_every_form(filmed, longact, monkeypatch):
    trained = longact("train", "spans.csv", "s.zarr", "run", *QUICK_OPTIONS)
    assert "run: trained for 3 epochs" in trained.stderr and not trained.stdout
    found = api.evaluate("run")
    assert found.metrics["f1_50"] == 1
    saved = api.read_manifest(found.saved_in / "events.csv").entries
    assert [entry.clip.video for entry in saved] == [found.entries[0].clip.video] * 3

    def predict(*options):
        return longact("predict", "run", "new.mp4", *options)

    result = predict("--csv")
    spans = spans_in(result.stdout)
    assert [label for *_, label in spans] == ["red", "red", "green"]
    np.testing.assert_allclose([span[:2] for span in spans], [(0, 8), (12, 17), (17, 23)], atol=1)
    assert "unlike anything in training" in result.stderr

    film("quiet.mp4", [("", 20)], 10)
    Path("more.csv").write_text("video\nnew.mp4\nquiet.mp4\n")
    longact("extract", "more.csv", "s.zarr")
    assert spans_in(predict("--csv", "--shortest=6", "--class=red").stdout) == spans[:1]
    assert {s[2] for s in spans_in(predict("--csv", "--threshold=red=1").stdout)} == {"green"}
    assert "2 bouts" in predict().stdout and predict("--vtt").stdout.count(" --> ") == 3
    Path("new.json").write_text(predict("--json").stdout)
    (timeline,) = api.read_timelines("new.json")
    assert events_as_csv([timeline]) == result.stdout
    assert [timeline.labels[step] for step in (0, 32, -1)] == [["red"], [], ["green"]]
    assert timeline.summary["red"].total_seconds == pytest.approx(13, abs=2)
    assert "no events" in longact("predict", "run", "quiet.mp4").stdout

    shutil.copy(found.entries[0].clip.video, "copy.mp4")
    with monkeypatch.context() as patch:
        patch.delattr("pipeline.feature_finder.FreshFeatures")
        (from_store,) = api.predict("run", "copy.mp4").timelines
    shutil.rmtree("s.zarr")
    for timeline in (from_store, *api.predict("run", "copy.mp4").timelines):
        np.testing.assert_allclose(timeline.scores, found.timelines[0].scores, atol=1e-3)


def test_a_clip_head_reads_spans_from_whole_videos_and_its_windows_merge(filmed, longact):
    store, entry = api.FeatureStore("s.zarr"), api.read_manifest("spans.csv").entries[1]
    selection = select(store, [entry.clip])
    # The middle of a burst of 8 frames lies 0.35 s after its first.
    middles = store.times("videos/0.mp4") + 0.35
    inside = (middles >= entry.clip.start_seconds) & (middles < entry.clip.stop_seconds)
    expected = store.features("videos/0.mp4")[inside]
    np.testing.assert_array_equal(selection.features(entry.clip.id), expected)

    write_table(Path("spans.csv"), COLUMNS, [*filmed, ("videos/0.mp4", 0, 1, "unannotated")])
    longact("train", "spans.csv", "s.zarr", "run", "--head=pooling", "--set=epochs=2")
    assert api.evaluate("run").metrics["accuracy"] == 1
    options = "--window=3", "--step=0.5", "--csv"
    spans = spans_in(longact("predict", "run", "new.mp4", *options).stdout)
    assert [label for *_, label in spans] == ["red", "red", "green"]
    assert spans[0][1] <= 8.5 and spans[1][0] >= 11.5
    write_table(Path("spans.csv"), COLUMNS, [*filmed, ("videos/0.mp4", 1, 1, "red")])
    assert api.prune("spans.csv", "s.zarr") == []
    assert "a point in time" in longact("train", "spans.csv", "s.zarr", "other", status=1).stderr
    assert "a point in time" in longact("extract", "spans.csv", "other.zarr", status=1).stderr


def test_gaps_from_damage_are_masked(here, longact):
    damaged_recording(Path("night.mp4"), 60, (10,))
    write_table(Path("spans.csv"), COLUMNS, [("night.mp4", 5, 20, "a")])
    longact("extract", "spans.csv", "s.zarr", "--whole", "--stride=1", "--burst=1")
    longact("train", "spans.csv", "s.zarr", "run", *QUICK_OPTIONS, "--set=epochs=1", "--all")
    (found,) = json.loads(longact("predict", "run", "night.mp4", "--json").stdout)
    assert [n for n, (score,) in enumerate(found["scores"]) if score is None] == [*range(50, 60)]
    longact("extract", "spans.csv", "fixed.zarr", "--whole", "--segments=4")
    refusal = longact("train", "spans.csv", "fixed.zarr", "other", "--head=timeline", status=1)
    assert "extract --timeline" in refusal.stderr


def test_a_forgotten_whole_is_named(here, longact):
    write_table(Path("spans.csv"), COLUMNS, film("a.mp4", [("", 1), ("red", 2)]))
    longact("extract", "spans.csv", "s.zarr", "--stride=3")
    refusal = longact("train", "spans.csv", "s.zarr", "run", "--head=timeline", status=1)
    assert "a.mp4: not extracted whole. Without --whole" in refusal.stderr


def test_a_run_with_nothing_to_hold_out_says_so(tmp_path, caplog):
    rows = [(*row, "one person") for row in made_up(tmp_path, 3, seconds=30)]
    write_table(tmp_path / "spans.csv", [*COLUMNS, "group"], rows)
    for all_clips in (True, False):
        train(tmp_path, settings={"epochs": 1}, all_clips=all_clips, replace=True)
        assert ("Nothing is held out" in caplog.text) != all_clips


def test_an_edited_prediction_is_checked(tmp_path):
    (saved,) = json.loads(timelines_as_json([timeline_of("a", ["x"], 1, [(0, 1, "x", 1)])]))

    def read(**edits):
        (tmp_path / "a.json").write_text(json.dumps([saved | edits]))
        return api.read_timelines(tmp_path / "a.json")[0]

    assert read(region=["0", "0", "0.5", "1"]).region == (0, 0, 0.5, 1)
    backwards = {"events": [saved["events"][0] | {"start": 2}]}
    for edits in ({"region": [None, 0, 1, 1]}, {"edges": [0, 2, 1]}, backwards):
        with pytest.raises(TableError, match=r"a\.json: is not the timelines"):
            read(**edits)


def test_labels_stay_text_in_subtitles_and_tables():
    label = "=1 --> <b>\n\n&"
    event = api.Event(3599.9996, 3661.5, label, 0.5)
    timeline = api.Timeline(Path("a.mp4"), [label], np.array([0, 4e3]), np.ones((1, 1)), [event])
    cue = "01:00:00.000 --> 01:01:01.500\n=1 --&gt; &lt;b&gt; &amp;\n"
    assert events_as_vtt([timeline]) == f"WEBVTT\n\n{cue}"
    assert ",\"'=1" in events_as_csv([timeline])
