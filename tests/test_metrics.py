from pathlib import Path

import numpy as np
import pytest

from heads.tasks.multi_label import MultiLabel
from heads.tasks.single_label import SingleLabel
from heads.tasks.verb_noun import VerbNoun
from stores.classes import ClassList
from stores.clips import Clip
from stores.manifest import Entry

CLIP = Clip("", Path())


def test_accuracy_and_balanced_accuracy():
    task = SingleLabel({"label": ["a", "b", "absent"]}, ClassList())
    entries = [Entry(CLIP, (label,)) for label in "aaab"]
    metrics = task.measure(entries, {"label": np.eye(3)[[0, 0, 2, 1]]})
    assert metrics == pytest.approx({"clips": 4, "accuracy": 3 / 4, "balanced_accuracy": 5 / 6})


def test_map_over_present_and_over_all_classes():
    task = MultiLabel({"label": ["a", "b", "absent"]}, ClassList())
    entries = [Entry(CLIP, labels) for labels in [("a",), ("b",), ("a",), ()]]
    scores = np.array([[0.9, 0.6, 0], [0.8, 0.5, 0], [0.7, 0.1, 0], [0.1, 0.2, 0]])
    a, b = (1 + 2 / 3) / 2, 1 / 2
    assert task.measure(entries, {"label": scores}) == pytest.approx(
        {
            "clips": 4,
            "map": (a + b) / 2,
            "map_all_classes": (a + b) / 3,
            "classes_without_positives": 1,
        }
    )


def test_epics_measures():
    verbs, nouns, actions = list("abcdef"), list("xy"), ["a|x", "b|x", "f|y"]
    tags = {
        "verb": {"a": "many-shot", "b": "many-shot", "c": "many-shot", "f": "tail"},
        "noun": {"x": "many-shot", "y": "tail"},
        "action": {"a|x": "many-shot", "b|x": "many-shot"},
    }
    task = VerbNoun({"verb": verbs, "noun": nouns, "action": actions}, ClassList(tags))
    truth = [("a", "x", "seen"), ("a", "y", "seen"), ("b", "x", "unseen"), ("f", "y", "unseen")]
    entries = [Entry(CLIP, verb=v, nouns=(n,), subset=s) for v, n, s in truth]
    a_first, c_first = [6, 5, 4, 3, 2, 1], [5, 4, 6, 3, 2, 1]
    scores = {
        "verb": np.array([a_first, c_first, a_first, a_first]),  # a, c, a, a
        "noun": np.eye(2)[[0, 0, 0, 1]],  # x, x, x, y
        "action": np.eye(3)[[0, 0, 1, 2]],  # "a y" was never seen in training
    }
    metrics = task.measure(entries, scores)
    # Verb c is many-shot but absent from the truth, so it is left out; b is never predicted.
    assert metrics["verb"] == pytest.approx(
        {"top1": 1 / 4, "top5": 3 / 4, "tail_top1": 0}
        | {"many_shot_precision": (1 / 3 + 0) / 2, "many_shot_recall": (1 / 2 + 0) / 2}
    )
    assert metrics["noun"] == pytest.approx(
        {"top1": 3 / 4, "top5": 1, "tail_top1": 1 / 2}
        | {"many_shot_precision": 2 / 3, "many_shot_recall": 1}
    )
    assert metrics["action"] == pytest.approx(
        {"top1": 3 / 4, "top5": 3 / 4, "tail_top1": 1 / 2}
        | {"many_shot_precision": (1 / 2 + 1) / 2, "many_shot_recall": 1}
    )
    assert {name: part["action"]["top1"] for name, part in metrics["subsets"].items()} == {
        "seen": 1 / 2,
        "unseen": 1,
    }


def test_charades_ranks_videos_without_actions_last_and_does_not_group_ties():
    task = MultiLabel({"label": ["a", "b"]}, ClassList({"label": {"a": "charades"}}))
    entries = [Entry(CLIP, labels) for labels in [(), ("a",), ("b",), ("a",)]]
    scores = np.array([[0.9, 0.9], [0.5, 0.1], [0.5, 0.2], [0.4, 0.3]])
    a, b = (1 + 2 / 3) / 2, 1 / 2
    assert task.measure(entries, {"label": scores})["map_charades"] == pytest.approx((a + b) / 2)
