"""A timeline's metrics and decoding, against published figures and plain references."""

from itertools import groupby, product
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from heads.timeline.decoding import EventPrior, decode, segmental_viterbi
from heads.timeline.metrics import Comparison, Scoreboard
from heads.timeline.tracks import find_tracks
from stores.events import Event, Timeline
from tests.support.salads import edtcn_comparisons


def events(*spans):
    return [Event(*span) for span in spans]


def compare(true, predicted, seconds=100, scores=None):
    scores = np.zeros((seconds, 2), np.float32) if scores is None else scores
    timeline = Timeline(Path("v"), ["a", "b"], np.arange(seconds + 1.0), scores, events(*predicted))
    return Comparison(timeline, events(*true))


def test_the_metrics_give_ed_tcns_published_figures(shared):
    folds = [Scoreboard(f, False).metrics() for f in edtcn_comparisons(shared / "data/50salads")]
    names = "f1_10", "f1_25", "f1_50", "edit", "accuracy"
    found = [round(100 * np.mean([fold[name] for fold in folds]), 1) for name in names]
    assert found == [68.0, 63.9, 52.6, 59.8, 64.7]


def test_pooling_weighs_events_and_averaging_weighs_recordings():
    right = [(0, 10, "a"), (20, 30, "b"), (40, 50, "a")]
    recordings = [compare(right, right), compare([(0, 10, "a")], [(50, 60, "a")], 200)]
    metrics = Scoreboard([*recordings, compare([], [], 3300)], False).metrics()
    assert (metrics["f1_50"], metrics["pooled"]["f1_50"]) == (0.5, 0.75)
    assert metrics["accuracy"] == pytest.approx(2.9 / 3)
    assert metrics["pooled"]["accuracy"] == pytest.approx(1 - 20 / 3600)
    assert metrics["classes"]["a"] == pytest.approx(
        {"events": 3, "precision": 2 / 3, "recall": 2 / 3, "false_alarms_per_hour": 1}
    )


def test_what_was_not_annotated_or_was_lost_is_not_scored():
    scores = np.zeros((100, 2), np.float32)
    scores[14:16] = np.nan
    true = [(10, 20, "a"), (50, 100, "unannotated"), (70, 70, "b")]
    predicted = [(10, 14, "a"), (16, 20, "a"), (60, 65, "b")]
    comparison = compare(true, predicted, scores=scores)
    metrics = Scoreboard([comparison], False).metrics()
    assert (comparison.seconds, metrics["accuracy"], metrics["f1_50"]) == (48, 1, 1)


def test_a_point_is_found_by_an_event_near_it():
    comparison = compare([(10, 10, "a"), (30, 30, "a")], [(10.3, 12, "a"), (31, 32, "a")])
    assert comparison.hits("a").tolist() == [[True] * 3, [False] * 3]


def test_mean_average_precision():
    scores = np.random.default_rng(0).random((100, 2), np.float32).round(1)
    true = [(0, 10, "a"), (20, 30, "a"), (40, 50, "a"), (5, 45, "b")]
    predicted = [(0, 10, "a", 0.5), (5, 45, "b", 0.9), (20, 23, "a", 0.9), (60, 70, "a", 0.7)]
    metrics = Scoreboard([compare(true, predicted, scores=scores)], True).metrics()
    truth = [[any(a <= t < b for a, b, c in true if c == n) for n in "ab"] for t in range(100)]
    assert metrics["map_by_time"] == pytest.approx(average_precision_score(truth, scores))
    assert metrics["map_by_event_25"] == pytest.approx((1 + (1 + 2 / 3) / 3) / 2)
    assert metrics["map_by_event_50"] == pytest.approx((1 + 1 / 3 / 3) / 2)


@pytest.mark.parametrize("seed", range(8))
def test_the_search_finds_the_cheapest_of_all_paths(seed):
    rng = np.random.default_rng(seed)
    steps, starting, moves, lengths = (rng.random(s) for s in [(7, 3), 3, (3, 3), (2, 3)])
    steps, moves = 3 * steps, moves + np.diag([np.inf] * 3)

    def cost(path):
        stays = [(state, len(list(run))) for state, run in groupby(path)]
        return (
            steps[range(7), path].sum()
            + starting[path[0]]
            + sum(moves[stays[n][0], stays[n + 1][0]] for n in range(len(stays) - 1))
            + sum(lengths[count - 1, state] for state, count in stays[1:-1] if count <= 2)
        )

    found = segmental_viterbi(steps, np.arange(3), starting, moves, lengths)
    assert cost(found) == pytest.approx(min(map(cost, product(range(3), repeat=7))))


@pytest.mark.parametrize("steps_in_a_second", [1, 10])
def test_a_flicker_is_overruled_but_a_class_of_brief_events_is_kept(steps_in_a_second):
    usual = events((0, 20, "long"), (30, 31, "brief"), (50, 70, "long"))
    scores = np.full((100, 2), 0.01, np.float32)
    scores[10:30, 0], scores[20, 0], scores[60, 0], scores[80, 1] = 0.9, 0.3, 0.7, 0.9
    scores = scores.repeat(steps_in_a_second, axis=0)
    arguments = scores, np.arange(len(scores) + 1) / steps_in_a_second, ["long", "brief"], [[0, 1]]
    found = decode(*arguments, EventPrior.fit([usual], *arguments[2:]), brief_cost=2)
    assert [(e.start, e.stop, e.label) for e in found] == [(10, 30, "long"), (80, 81, "brief")]
    assert len(decode(*arguments, None)) == 4


def test_brief_cost_drops_a_faint_brief_event_and_leaves_long_ones():
    prior = EventPrior.fit(
        [events((0, 30, "long"), (40, 45, "brief"))], ["long", "brief"], [[0, 1]]
    )
    scores = np.full((100, 2), 0.01, np.float32)
    scores[10:40, 0], scores[60:65, 1], scores[80:85, 1] = 0.53, 0.9, 0.53
    arguments = scores, np.arange(101.0), ["long", "brief"], [[0, 1]], prior
    starts = [[event.start for event in decode(*arguments, cost)] for cost in (1, 2)]
    assert starts == [[10, 60, 80], [10, 60]]


def test_classes_share_a_track_unless_they_really_overlap():
    spans = events((0, 10.3, "cut"), (10, 20, "mix"), (5, 15, "talk"), (12, 12, "knock"))
    assert find_tracks([spans], ["cut", "mix", "talk", "knock"]) == [[0, 1], [2], [3]]
