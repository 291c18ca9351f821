import csv
import json
import shutil

import numpy as np
import pytest
import torch

from heads.evaluation import evaluate
from heads.feed import Feed
from heads.loop import Trainer
from heads.scoring import score
from heads.tasks import task_of
from heads.tasks.single_label import SingleLabel
from heads.training import train
from stores.errors import RunError, StoreError, TableError
from stores.manifest import read_manifest
from stores.store import FeatureStore
from stores.tables import write_table
from tests.support.features import ORDERS, event_features, make_routines, make_store

SMALL = {"nodes": 12, "hidden": 32}
BRIEF = SMALL | {"epochs": 4}


@pytest.fixture(scope="module")
def routines(tmp_path_factory):
    return make_routines(tmp_path_factory.mktemp("routines"), per_class=15)


@pytest.fixture(scope="module")
def trained(routines, tmp_path_factory):
    return train(*routines, tmp_path_factory.mktemp("run"), settings=SMALL).folder


def weights_of(run):
    return [(run.folder / f"{n}.safetensors").read_bytes() for n in ("weights", "calibration")]


def rows_of(path):
    with path.open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    "settings",
    [{}, {"node_init": "sobol"}, {"node_init": "kmeans"}, {"grid": 2}, {"segments": 8}],
    ids=str,
)
def test_a_few_dozen_videos_teach_it_order(routines, tmp_path, settings, device):
    train(
        *routines,
        tmp_path,
        preset="plain" if settings else None,
        settings=SMALL | settings,
        device=device,
    )
    assert evaluate(tmp_path, device=device).metrics["accuracy"] >= 0.9


def test_reversed_and_shuffled_time(trained):
    mirror = {"abcd": "dcba", "dcba": "abcd", "bdac": "cadb", "cadb": "bdac"}
    assert evaluate(trained, order="reversed").metrics["accuracy"] == 0
    rows = rows_of(trained / "evaluations/test-reversed/predictions.csv")
    assert [row["predicted_label"] for row in rows] == [mirror[row["label"]] for row in rows]
    assert evaluate(trained, split="all", order="random").metrics["accuracy"] < 0.45


def test_multi_label(tmp_path):
    rng = np.random.default_rng(0)
    events = {f"{n}.mp4": rng.choice(4, 3) for n in range(80)}
    store = make_store(tmp_path, {video: event_features(e, rng) for video, e in events.items()})
    rows = [(video, "|".join("abcd"[i] for i in e)) for video, e in events.items()]
    write_table(tmp_path / "m.csv", ["video", "labels"], rows)
    train(
        tmp_path / "m.csv",
        store,
        tmp_path / "run",
        settings={"nodes": 36, "class_weights": "balanced"},
    )
    assert evaluate(tmp_path / "run").metrics["map"] > 0.95


def test_a_run_is_seeded_and_the_same_when_streamed(routines, tmp_path, device):
    def weights(name, **options):
        return weights_of(
            train(*routines, tmp_path / name, settings=BRIEF, device=device, **options)
        )

    assert weights("a") == weights("streamed", memory_gb=0) != weights("other", seed=1)
    assert rows_of(tmp_path / "a/clips.csv") == rows_of(tmp_path / "other/clips.csv")


def test_only_what_fits_stays_in_memory(routines, monkeypatch):
    store = FeatureStore(routines[1])
    reads, features = [], store.features
    monkeypatch.setattr(store, "features", lambda id_: reads.append(id_) or features(id_))
    clip_bytes = 1.25 * features(store.ids[0]).nbytes  # with its mean over the 2x2 map
    feed = Feed(store, store.row_shape[0], lambda x: x, memory_gb=10.5 * clip_bytes / 1e9)
    for _ in range(2):
        for id_, clip in zip(store.ids, feed.stream(store.ids, 4), strict=True):
            np.testing.assert_array_equal(clip.features, features(id_))
    assert len(reads) == 60 + 50


@pytest.mark.parametrize(("preset", "stop"), [(None, 3), ("paper", 3), ("plain", 7)])
def test_an_interrupted_run_resumes_to_the_same_weights(
    routines, tmp_path, monkeypatch, preset, stop, device
):
    """The seventh epoch is in the second training, which includes the validation clips."""
    options = {"settings": BRIEF | {"refit": True}, "preset": preset, "device": device}
    unbroken = train(*routines, tmp_path / "unbroken", **options)
    epochs, train_epoch = [], Trainer.train_epoch

    def interrupted_once(trainer, epoch):
        epochs.append(epoch)
        if len(epochs) == stop:
            raise KeyboardInterrupt
        return train_epoch(trainer, epoch)

    monkeypatch.setattr(Trainer, "train_epoch", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        train(*routines, tmp_path / "run", **options)
    with pytest.raises(RunError, match="unfinished"):
        evaluate(tmp_path / "run")
    assert weights_of(train(*routines, tmp_path / "run", replace=True, **options)) == weights_of(
        unbroken
    )
    assert epochs[stop - 1] == 2 and epochs[stop] > 0
    assert not list((tmp_path / "run").glob("checkpoint*"))
    assert rows_of(tmp_path / "run/history.csv") == rows_of(tmp_path / "unbroken/history.csv")


def test_the_test_clips_are_never_read(routines, tmp_path, monkeypatch):
    read, features = set(), FeatureStore.features_of
    monkeypatch.setattr(FeatureStore, "features_of", lambda s, c: read.add(c.id) or features(s, c))
    run = train(*routines, tmp_path, settings=BRIEF)
    assert read == {entry.clip.id for entry in run.manifest.entries if entry.split != "test"}


def test_the_last_epoch_within_a_standard_error_of_the_best_is_kept(tmp_path, monkeypatch):
    scores = iter([0.5, 0.8, 0.75, 0.7, 0.6])  # 40 clips put the error of 0.8 at 0.063
    monkeypatch.setattr(SingleLabel, "main_metric", lambda task, metrics: next(scores))
    data = make_routines(tmp_path, per_class=62, segments=2, side=1)
    options = {"head": "transformer", "settings": {"epochs": 5, "channels": 8}}
    run = train(*data, tmp_path / "run", **options)
    assert (run.metrics["clips"], run.metrics["epoch"]) == (40, 3)
    val, head = run.manifest.split("val"), run.load_model().head
    ids = [entry.clip.id for entry in val]
    inputs = Feed(FeatureStore(data[1]), 2, head.reduce).stream(ids, 1)
    loss = run.task.log_loss(val, score(head, ids, inputs))
    assert loss == pytest.approx(run.history["val_loss"][2], abs=1e-6)


def test_another_run_is_not_overwritten_unasked(routines, tmp_path):
    first = weights_of(train(*routines, tmp_path / "run", settings=BRIEF))
    evaluate(tmp_path / "run")
    with pytest.raises(RunError, match="nodes: 12 there, 9 here"):
        train(*routines, tmp_path / "run", settings=BRIEF | {"nodes": 9})
    assert weights_of(train(*routines, tmp_path / "run", settings=BRIEF)) == first
    assert (
        weights_of(train(*routines, tmp_path / "run", settings=BRIEF, seed=1, replace=True))
        != first
    )
    assert not (tmp_path / "run/evaluations").exists()
    with pytest.raises(RunError, match="not a run"):
        train(*routines, tmp_path, settings=BRIEF, replace=True)


def test_class_weights(tmp_path):
    write_table(
        tmp_path / "m.csv",
        ["video", "label", "split"],
        [(n, c, "train") for n, c in enumerate("aaab")],
    )
    manifest = read_manifest(tmp_path / "m.csv")
    task = task_of(manifest)
    balanced = task.class_weights("balanced", manifest.entries)
    assert balanced["label"].tolist() == pytest.approx([4 / 6, 2])
    named = task.class_weights("b:5", manifest.entries)
    loss = task.loss({"label": torch.zeros(4, 2)}, task.targets(manifest.entries), named)
    assert loss.item() == pytest.approx((3 + 5) / 4 * np.log(2))


def test_new_footage(trained, tmp_path, longact):
    manifest, store = make_routines(tmp_path / "new", per_class=3, seed=1)
    command = ["evaluate", trained, "--manifest", manifest, "--store", store, "--json"]
    metrics = json.loads(longact(*command, "--out", tmp_path / "out").stdout)
    assert (metrics["clips"], metrics["accuracy"], metrics["balanced_accuracy"]) == (12, 1, 1)
    rows = rows_of(tmp_path / "out/predictions.csv")
    assert [max(ORDERS, key=lambda name: float(row[f"score:{name}"])) for row in rows] == [
        label for label in ORDERS for _ in range(3)
    ]

    manifest.write_text("video\nabcd0.mp4\n")
    assert json.loads(longact(*command).stdout)["unlabelled_clips"] == 1
    manifest.write_text("video,label\nabcd0.mp4,novel\n")
    assert "'novel' is never seen in training" in longact(*command, status=1).stderr
    manifest, store = make_routines(tmp_path / "other", per_class=1, segments=8)
    with pytest.raises(StoreError, match="segments: 8 there, 16 here"):
        evaluate(trained, manifest=manifest, store=store)


def test_missing_clips_are_skipped_only_on_request_and_then_counted(tmp_path):
    manifest, store = make_routines(tmp_path, per_class=10)
    with manifest.open("a") as file:
        file.writelines(f"lost{n}.mp4,abcd\n" for n in range(10))
    with pytest.raises(StoreError, match=r"lost0\.mp4: not extracted"):
        train(manifest, store, tmp_path / "run", settings=BRIEF)
    run = train(manifest, store, tmp_path / "run", settings=BRIEF, skip_missing=True)
    assert run.metrics["skipped_clips"] == 10
    metrics = evaluate(run.folder, split="all").metrics
    assert (metrics["clips"], metrics["skipped_clips"]) == (40, 10)


def test_a_project_can_be_moved_without_its_videos(tmp_path):
    train(*make_routines(tmp_path / "old", per_class=4), tmp_path / "old/run", settings=BRIEF)
    before = evaluate(tmp_path / "old/run").scores["label"]
    shutil.move(tmp_path / "old", tmp_path / "new")
    for video in (tmp_path / "new").glob("*.mp4"):
        video.unlink()
    np.testing.assert_array_equal(evaluate(tmp_path / "new/run").scores["label"], before)


@pytest.mark.parametrize(
    ("table", "error", "message"),
    [
        ("video\nabcd0.mp4", TableError, "has no labels"),
        ("video,label\nabcd0.mp4,a\nabcd1.mp4,b\nabcd2.mp4,", TableError, "line 4: has no label"),
        ("video,label\nabcd0.mp4,a\nabcd1.mp4,b\nnew.mp4,b", StoreError, "new.mp4: not extracted"),
        ("video,label,split\n1,a,train\n2,b,train\n3,c,test", TableError, "'c' is never seen"),
        ("video,label,split\n1,a,train\n2,a,train\n3,a,train", TableError, "two classes"),
    ],
)
def test_unusable_manifests_are_refused_before_training(routines, tmp_path, table, error, message):
    (tmp_path / "m.csv").write_text(table)
    with pytest.raises(error, match=message):
        train(tmp_path / "m.csv", routines[1], tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--head=graph", "choose from: videograph"),
        ("--head=states", "'verb' and 'noun'"),
        ("--preset=fast", "choose from: default, paper"),
        ("--set=epochs", "KEY=VALUE"),
        ("--set=epoch=3", "no setting is named 'epoch'"),
        ("--set=epochs=0", "whole number of at least 1"),
        ("--set=learning_rate=nan", "must be a number"),
        ("--set=node_init=grid", "choose from: random, sobol, kmeans"),
        ("--set=class_weights=zebra:2", "not a known class"),
        ("--set=grid=7", "maps are 2 wide"),
    ],
)
def test_wrong_calls_exit_with_2(routines, tmp_path, longact, option, message):
    assert message in longact("train", *routines, tmp_path / "run", option, status=2).stderr
    assert not (tmp_path / "run").exists()
