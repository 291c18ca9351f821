"""What is said beside a score: its interval, the baseline, each class's results and cautions."""

from itertools import permutations

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import (
    average_precision_score,
    balanced_accuracy_score,
    precision_recall_fscore_support,
)

from heads.intervals import wilson
from heads.metrics import measure
from heads.tasks.multi_label import MultiLabel
from heads.tasks.single_label import SingleLabel
from heads.tasks.verb_noun import VerbNoun
from heads.thresholds import parse_thresholds
from stores.classes import ClassList
from stores.clips import Clip
from stores.errors import SettingsError
from stores.manifest import Entry
from tests.support.features import make_routines

CLASSES = {"label": list("abc")}
SINGLE, MULTI = SingleLabel(CLASSES, ClassList()), MultiLabel(CLASSES, ClassList())


def entries_of(labels, per_group=1):
    return [
        Entry(Clip(str(n), f"{n}.mp4"), tuple(own), group=str(n // per_group))
        for n, own in enumerate(labels)
    ]


def measured(labels, predicted, per_group=1):
    scores = np.eye(3)[["abc".index(name) for name in predicted]]
    return measure(SINGLE, entries_of(labels, per_group), {"label": scores})


@pytest.mark.parametrize(("right", "count"), [(3, 3), (0, 5), (40, 63)])
def test_wilsons_interval_is_scipys(right, count):
    wanted = stats.binomtest(right, count).proportion_ci(method="wilson")
    assert wilson(right / count, count) == pytest.approx(tuple(wanted), abs=1e-9)


def test_an_interval_rests_on_the_groups_and_not_on_the_clips():
    labels = "ab" * 200
    predicted = labels[:280] + "c" * 120
    by_clip, by_group = (measured(labels, predicted, n)["intervals"]["accuracy"] for n in (1, 10))
    assert by_clip == pytest.approx(wilson(0.7, 400), abs=0.01)
    assert by_group == pytest.approx(wilson(0.7, 40), abs=0.04)


def test_a_resample_scores_as_scikit_learn_does_with_weights():
    rng = np.random.default_rng(0)
    scores, counts = rng.random((50, 3)).round(1), rng.poisson(1, (4, 50)).astype(np.float32)
    labels, hot = rng.integers(3, size=50), rng.random((50, 3)) < 0.3
    single = SINGLE.headline_statistic(entries_of("abc"[n] for n in labels), {"label": scores})
    names = [np.array(list("abc"))[row].tolist() for row in hot]
    multi = MULTI.headline_statistic(entries_of(names), {"label": scores})
    assert single(counts)["balanced_accuracy"] == pytest.approx(
        [balanced_accuracy_score(labels, scores.argmax(1), sample_weight=c) for c in counts]
    )
    assert multi(counts)["map"] == pytest.approx(
        [average_precision_score(hot, scores, sample_weight=c) for c in counts]
    )


def test_the_baseline_and_each_classs_precision_and_recall():
    labels, predicted = "aaaaabbbcc" * 10, "aaaabbbacc" * 10
    metrics = measured(labels, predicted)
    assert metrics["baseline"] == pytest.approx({"accuracy": 0.5, "balanced_accuracy": 1 / 3})
    wanted = precision_recall_fscore_support(list(labels), list(predicted), average=None)
    for key, values in zip(("precision", "recall"), wanted, strict=False):
        assert [row[key] for row in metrics["classes"]] == pytest.approx(values)
    assert metrics["cautions"] == []


def test_it_says_when_a_score_means_nothing():
    chance, one_class = measured("a" * 90 + "b" * 10, "a" * 100)["cautions"]
    assert "no better than chance" in chance
    assert one_class == "Only one label is ever predicted: 'a'."
    three = measured("abc", "abc")
    assert three["intervals"]["accuracy"] == pytest.approx([0.4385, 1], abs=1e-4)
    assert "Too few" in three["cautions"][0]


def test_spans_of_two_videos_are_two_groups():
    entries = [Entry(Clip(str(n), f"{n % 2}.mp4", n, n + 1), ("a",)) for n in range(20)]
    assert measure(SINGLE, entries, {"label": np.eye(3)[[0] * 20]})["groups"] == 2


def test_a_rare_class_widens_the_interval_of_a_mean_over_classes():
    intervals = measured(labels := "a" * 196 + "b" * 4, labels)["intervals"]
    assert intervals["accuracy"][0] > 0.98 and intervals["balanced_accuracy"][0] < 0.81


def test_the_baseline_of_map_is_the_mean_over_every_ranking():
    truth = [True, True, False, False, False]
    wanted = np.mean([average_precision_score(truth, order) for order in permutations(range(5))])
    assert MULTI.baseline(entries_of(["a", "a", "", "", ""]))["map"] == pytest.approx(wanted)


def test_train_prints_intervals_and_warns_of_missing_groups(tmp_path, longact):
    manifest, store = make_routines(tmp_path, per_class=4)
    command = "train", manifest, store, tmp_path / "run", "--head=pooling", "--replace"
    result = longact(*command)
    assert "flatter the score" in result.stderr
    assert result.stdout.count("(95% interval") == 2 and "precision" in result.stdout
    header, *rows = manifest.read_text().splitlines()
    manifest.write_text("\n".join([f"{header},group", *(f"{row},{row[4]}" for row in rows)]))
    assert "flatter" not in longact(*command).stderr


@pytest.mark.parametrize(
    ("given", "single", "multi"),
    [
        (None, "a", ["a"]),
        (0.7, "", []),
        (["b=0.3"], "b", ["a", "b"]),
        ({"a": 0.7}, "b", []),
        (["0.1", "a = 0.9"], "b", ["b", "c"]),
    ],
)
def test_a_class_is_predicted_when_it_reaches_its_threshold(given, single, multi):
    scores, thresholds = np.array([0.6, 0.3, 0.1]), parse_thresholds(given, CLASSES)["label"]
    assert SINGLE.answer("label", scores, thresholds).label == single
    assert MULTI.answer("label", scores, thresholds).label == multi


def test_a_verbs_threshold_rules_out_its_actions():
    classes = {"verb": ["open", "shut"], "noun": ["jar"], "action": ["open|jar", "shut|jar"]}
    scores = {"verb": np.array([0.6, 0.4]), "noun": np.ones(1), "action": np.array([0.7, 0.3])}
    task = VerbNoun(classes, ClassList())
    choices = None, {"open": 0.8}, {"open": 0.8, "shut": 0.5}
    answers = [task.answers(scores, parse_thresholds(given, classes)) for given in choices]
    assert [answer["action"].label for answer in answers] == ["open|jar", "shut|jar", ""]


@pytest.mark.parametrize("given", ["80", "d=0.5", "nan", "a"])
def test_a_wrong_threshold_is_refused(given):
    with pytest.raises(SettingsError, match=r"a threshold must be|no class 'd'"):
        parse_thresholds([given], CLASSES)
