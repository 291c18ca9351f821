"""The linear path, how it is weighed against a head, and what is fitted around both."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

from heads.base import Head, Outputs
from heads.calibration import LINEAR, NETWORK, HeldOut
from heads.evaluation import evaluate
from heads.familiarity import Familiarity
from heads.linear import LinearPath
from heads.splits import Fold, validation_folds, without_test_split
from heads.tasks.multi_label import MultiLabel
from heads.tasks.single_label import SingleLabel
from heads.training import train
from pipeline.demo.encoding import write_video
from stores.classes import ClassList
from stores.clips import Clip
from stores.errors import RunError, TableError
from stores.manifest import Entry, read_manifest
from stores.tables import write_table
from tests.support.features import event_features, make_actions, make_routines, make_store

THREE = {"label": list("abc")}, ClassList()
BRIEF = {"nodes": 12, "hidden": 32, "epochs": 3}


def entries_of(labels, groups=None):
    return [
        Entry(Clip(str(n), f"{n}.mp4"), (label,), group=groups[n] if groups else "")
        for n, label in enumerate(labels)
    ]


def make_blobs(folder, count=60, channels=600, separation=0.15, split=None):
    """Three classes whose features differ a little in their means, and in no other way."""
    rng = np.random.default_rng(0)
    labels = np.arange(count) % 3
    means = rng.normal(size=(3, channels))[labels] * separation + rng.normal(size=(count, channels))
    features = (3 + means[:, None, None, None]).repeat(2, axis=1).astype(np.float16)
    store = make_store(folder, {f"{n}.mp4": features[n] for n in range(count)})
    rows = [(f"{n}.mp4", "abc"[labels[n]], split(n) if split else "") for n in range(count)]
    write_table(folder / "m.csv", ["video", "label", "split"], rows)
    return (folder / "m.csv", store), features[:, 0, 0, 0].astype(float), labels


@pytest.mark.parametrize("multi_label", [False, True])
def test_the_linear_path_is_scikit_learns_logistic_regression(multi_label):
    rng = np.random.default_rng(0)
    means = rng.gamma(2, 1, (90, 30)) * rng.uniform(0.5, 2, 30)
    noisy = means[:, :3] / means[:, :3].std(axis=0) + rng.normal(size=(90, 3))
    reference = LogisticRegression(alpha=10, tol=1e-8)
    task, targets = SingleLabel(*THREE), noisy.argmax(axis=1)
    if multi_label:
        reference = OneVsRestClassifier(reference)
        task, targets = MultiLabel(*THREE), np.float32(noisy > 1.5)
    means_tensor = torch.tensor(means).float()[:, None]
    path = LinearPath.fit(task, means_tensor, {"label": torch.tensor(targets)}, {}, penalty=10)
    wanted = make_pipeline(StandardScaler(), reference).fit(means, targets).predict_proba(means)
    found = task.scores(path.logits(task, means_tensor))["label"]
    np.testing.assert_allclose(found, wanted, atol=0.005)


@pytest.mark.parametrize("head", ["videograph", "pooling"])
def test_a_default_head_answers_as_logistic_regression_on_train_and_val(tmp_path, head):
    data, means, labels = make_blobs(tmp_path, 150, split=lambda n: "train" if n < 45 else "test")
    run = train(*data, tmp_path / "run", head=head, settings=BRIEF if head != "pooling" else {})
    reference = make_pipeline(StandardScaler(), LogisticRegression(alpha=100))
    wanted = reference.fit(means[:45], labels[:45]).predict(means[45:])
    assert 0.6 < (wanted == labels[45:]).mean() < 0.95
    assert (evaluate(run.folder).scores["label"].argmax(axis=1) == wanted).mean() > 0.98
    # The final model has learned the validation clips by heart, so they are scored without it.
    validation = evaluate(run.folder, split="val").metrics["accuracy"]
    assert validation == run.metrics["accuracy"] < 1
    everything = evaluate(run.folder, split="all")
    assert (everything.scores["label"].argmax(axis=1) == labels)[:45].all()


def test_the_linear_path_alone_can_tell_order(tmp_path):
    data = make_routines(tmp_path, per_class=6)
    run = train(*data, tmp_path / "run", settings=BRIEF | {"epochs": 1})
    assert not run.load_model().uses_network
    found = [evaluate(run.folder, order=o).metrics["accuracy"] for o in ("natural", "reversed")]
    assert found == [1, 0]


class TwoLayers(Head):
    def __init__(self, settings, task, row_shape):
        super().__init__(settings, task, row_shape)
        width = math.prod(row_shape)
        self.layers = nn.Sequential(
            nn.BatchNorm1d(width), nn.Linear(width, 16), nn.ReLU(), Outputs(16, task)
        )

    def classify(self, embedded):
        return self.layers(embedded.flatten(1))


def test_the_network_is_used_where_no_linear_model_can_tell_the_classes(tmp_path):
    """A clip's class is whether it holds the same event twice."""
    rng = np.random.default_rng(0)
    settings = {"linear": True, "linear_terms": 4, "refit": True, "learning_rate": 0.01}
    events = {f"{n}.mp4": (n % 2, n // 2 % 2) for n in range(80)}
    store = make_store(tmp_path, {v: event_features(e, rng, 6, 1) for v, e in events.items()})
    write_table(
        tmp_path / "m.csv", ["video", "label"], [(v, a == b) for v, (a, b) in events.items()]
    )
    run = train(tmp_path / "m.csv", store, tmp_path / "run", head=TwoLayers, settings=settings)
    assert run.load_model().uses_network
    assert evaluate(run.folder).metrics["accuracy"] == 1


@pytest.mark.parametrize(("separation", "epochs"), [(3, 1), (0, 25)])
def test_the_network_trains_briefly_only_beside_a_flawless_linear_path(
    tmp_path, monkeypatch, separation, epochs
):
    monkeypatch.setattr("heads.loop.MIN_STEPS", 1)
    data, _, _ = make_blobs(tmp_path, 30, 20, separation)
    train(*data, tmp_path / "run", head=TwoLayers, settings={"linear": True})
    assert len((tmp_path / "run/history.csv").read_text().splitlines()) == 1 + epochs


def test_blank_footage_is_marked_and_new_clips_of_a_known_class_are_not(
    shared, kinetics_weights, tmp_path, longact
):
    clips = [(v, v.parent.name) for v in sorted(shared.glob("data/jhmdb/*/0[13579].mp4"))]
    rows = [row for row in clips if row[1] in ("golf", "pour", "sit")]
    write_table(table := tmp_path / "m.csv", ["video", "label"], rows)
    options = "--weights", kinetics_weights, "--segments=1", "--size=112"
    longact("extract", table, tmp_path / "s.zarr", *options)
    longact("train", table, tmp_path / "s.zarr", tmp_path / "run", "--head=pooling", "--all")
    black = write_video(tmp_path / "black.mp4", np.zeros((30, 120, 160, 3), np.uint8))
    command = "predict", tmp_path / "run", black, shared / "data/jhmdb/golf/02.mp4"
    found = json.loads(longact(*command, "--json").stdout)
    assert [prediction["unfamiliar"] for prediction in found] == [True, False]
    assert "unlike anything in training" in longact(*command).stdout.splitlines()[0]


def test_what_is_near_a_black_picture_is_marked_unless_training_had_such_clips():
    scenes = torch.tensor(np.random.default_rng(0).normal(1, 1, (50, 100))).float()
    blank = scenes.mean(dim=0)  # among the scenes, as X-CLIP has it
    queries = torch.stack([blank + 0.01, scenes[0] + 0.1])
    fitted = Familiarity.fit(scenes, np.arange(50))
    assert fitted.is_unfamiliar(queries).tolist() == [False, False]
    assert replace(fitted, blank=blank).is_unfamiliar(queries).tolist() == [True, False]
    with_blank = Familiarity.fit(torch.cat([scenes, blank[None]]), np.arange(51))
    assert not replace(with_blank, blank=blank).is_unfamiliar(queries).any()


def test_all_learns_from_every_labelled_clip(tmp_path, longact):
    data, _, labels = make_blobs(tmp_path, 30, separation=0)
    longact("train", *data, tmp_path / "run", "--head=pooling", "--all")
    assert (evaluate(tmp_path / "run", split="all").scores["label"].argmax(1) == labels).all()
    with pytest.raises(TableError, match="no clips in 'test'"):
        evaluate(tmp_path / "run")


def test_an_action_that_only_val_shows_is_learned_by_all_and_harms_no_other_run(tmp_path):
    manifest, store = make_actions(tmp_path, takes=3, side=1)
    header, *rows = manifest.read_text().splitlines()
    rows = [f"{row},{'val' if row.endswith('open,jar') else 'train'}" for row in rows]
    manifest.write_text("\n".join([f"{header},split", *rows]))
    options = {"head": "pooling", "settings": {"epochs": 1, "class_weights": "balanced"}}
    for all_clips, actions in ((False, 3), (True, 4)):
        run = train(manifest, store, tmp_path / f"{actions}", all_clips=all_clips, **options)
        assert len(run.task.classes["action"]) == actions


def test_all_leaves_out_a_test_split_whose_labels_are_withheld(tmp_path):
    (tmp_path / "m.csv").write_text("video,labels,split\n1,a,train\n2,,train\n3,,test\n")
    entries = without_test_split(read_manifest(tmp_path / "m.csv")).entries
    assert [entry.split for entry in entries] == ["train", "train", "test"]


def test_calibration_finds_the_temperature_and_ignores_noise():
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(3000, 3))
    labels = [rng.choice(list("abc"), p=p) for p in softmax(logits, axis=1)]
    held_out = HeldOut(SingleLabel(*THREE), entries_of(labels), {})
    right = {LINEAR: {"label": torch.tensor(4 * logits).float()}}
    noise = {NETWORK: {"label": torch.tensor(rng.normal(size=(3000, 3))).float()}}
    calibration = held_out.calibrate(right | noise)
    assert calibration.weight_of(LINEAR) == pytest.approx(1 / 4, rel=0.06)
    assert calibration.weight_of(NETWORK) < 0.08
    right, noise, both = map(held_out.trial, (right, noise, right | noise))
    assert right.improves(on=noise) and not both.has_clearly_less_loss(than=right)
    assert right.has_clearly_less_loss(than=held_out.guessing())
    assert not noise.has_clearly_less_loss(than=held_out.guessing())


@pytest.mark.parametrize("scale", [1e3, 1e6, 1e9])
def test_calibration_tames_very_large_logits(scale):
    rng = np.random.default_rng(0)
    held_out = HeldOut(SingleLabel(*THREE), entries_of(rng.choice(list("abc"), 30)), {})
    logits = {LINEAR: {"label": torch.tensor(scale * rng.normal(size=(30, 3))).float()}}
    assert held_out.trial(logits).losses.mean() < 2 * math.log(3)


def test_a_few_right_answers_do_not_make_scores_certain():
    held_out = HeldOut(SingleLabel(*THREE), entries_of("abc"), {})
    logits = {LINEAR: {"label": torch.eye(3)}}
    assert (
        held_out.calibrate(logits).apply(SingleLabel(*THREE), logits)["label"].softmax(1).max()
        < 0.9
    )


def test_validation_folds_keep_groups_whole_and_hold_out_only_what_they_can_learn():
    entries = entries_of("ab" * 10 + "c", [f"p{n // 4}" for n in range(21)])
    folds = validation_folds(Fold(entries[4:], entries[:4]), wanted=40)
    assert sorted(int(e.clip.id) for fold in folds for e in fold.held_out) == list(range(20))
    for fold in folds:
        assert not {e.group for e in fold.train} & {e.group for e in fold.held_out}


def test_a_head_is_not_cut_short_by_a_few_validation_clips(tmp_path):
    run = train(*make_routines(tmp_path, per_class=5), tmp_path / "run", head="actionvlad")
    assert run.metrics["epoch"] == len(run.history["epoch"])


def test_a_run_without_its_calibration_is_refused(tmp_path):
    run = train(*make_blobs(tmp_path, 12, 8)[0], tmp_path / "run", head="pooling")
    (run.folder / "calibration.safetensors").unlink()
    with pytest.raises(RunError, match=r"calibration\.safetensors: is missing"):
        evaluate(run.folder)


def test_joined_stores_tell_what_neither_does_alone(tmp_path, longact):
    rng = np.random.default_rng(0)
    bits = {f"{n}.mp4": (n % 2, n // 2 % 2) for n in range(40)}
    write_table(tmp_path / "m.csv", ["video", "label"], [(v, f"{b}") for v, b in bits.items()])

    def store(name, bit, shape, scale, **spec):
        features = {v: scale * (b[bit] + 0.3 * rng.normal(size=shape)) for v, b in bits.items()}
        return make_store(tmp_path, features, name, **spec)

    first = store("first.zarr", 0, (3, 2, 2, 8), 100)
    second = store("second.zarr", 1, (5, 1, 1, 6), 0.1, backbone="other")
    run = tmp_path / "run"
    command = "train", tmp_path / "m.csv", first, run, "--head=pooling"
    longact(*command)
    assert evaluate(run).metrics["accuracy"] < 0.8
    assert "joined store 1" in longact(*command, "--with", second, status=1).stderr
    longact(*command, "--with", second, "--replace")
    assert json.loads((run / "run.json").read_text())["row_shape"] == [5, 1, 1, 14]
    assert evaluate(run).metrics["accuracy"] == 1

    moved = second.rename(tmp_path / "moved.zarr")
    assert "name it with --with" in longact("evaluate", run, status=1).stderr
    assert "other settings" in longact("evaluate", run, "--with", first, status=1).stderr
    assert evaluate(run, with_stores=[moved]).metrics["accuracy"] == 1
    store("second.zarr", 1, (5, 1, 1, 6), 0.1, backbone="other", salt="new videos")
    assert "have changed" in longact("evaluate", run, status=1).stderr
