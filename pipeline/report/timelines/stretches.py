"""The stretches of a recording that are worth a look: disagreements and doubts."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter

import numpy as np

from heads.timeline.spans import coverage, joined, seconds_before, widened
from stores.events import Event, Timeline
from stores.manifest import UNANNOTATED
from stores.manifest.model import TOUCHING_SECONDS

# A step is in doubt if the probability of what was predicted there is below this.
CERTAIN = 0.75


@dataclass(frozen=True)
class Disagreement:
    """A stretch that has the `missed` classes only in truth, and the `extra` only in prediction.

    Classes are given by their index. The weight, here and in a doubt, ranks the stretches.
    `beside` says on which sides of it the truth and the prediction agree on its class.
    """

    start: float
    stop: float
    weight: float
    missed: tuple[int, ...]
    extra: tuple[int, ...]
    beside: tuple[bool, bool]

    @property
    def labels(self) -> tuple[int, ...]:
        return self.missed + self.extra


@dataclass(frozen=True)
class Doubt:
    """A stretch in which a class was neither clearly there nor clearly absent."""

    start: float
    stop: float
    weight: float
    label: int
    score: float

    @property
    def labels(self) -> tuple[int, ...]:
        return (self.label,)


def lost_stretches(timeline: Timeline) -> list[Event]:
    """The stretches that have no scores, because they were lost to damage."""
    edges, steps = timeline.edges.tolist(), np.flatnonzero(np.isnan(timeline.scores).any(axis=1))
    return joined((Event(edges[step], edges[step + 1], UNANNOTATED) for step in steps), gap=0)


def disagreements(timeline: Timeline, truth: Sequence[Event]) -> list[Disagreement]:
    """Where the classes differ, in the time that can be scored. Each weighs its length."""
    true = joined(event for event in truth if event.label != UNANNOTATED)
    predicted = joined(timeline.events)
    masked = [*lost_stretches(timeline), *(e for e in truth if e.label == UNANNOTATED)]
    true, predicted = _with_points_as_spans(true, predicted), list(map(widened, predicted))

    changes: dict[float, list[tuple[Counter[str], str, int]]] = defaultdict(list)
    in_truth, in_prediction, in_mask = Counter[str](), Counter[str](), Counter[str]()
    first, last = timeline.edges[[0, -1]].tolist()
    for running, events in ((in_truth, true), (in_prediction, predicted), (in_mask, masked)):
        for event in events:
            for time, change in ((event.start, 1), (event.stop, -1)):
                changes[min(max(time, first), last)].append((running, event.label, change))

    missed, extra, agreed = [], [], []
    for start, stop in pairwise(sorted(changes)):
        for running, name, change in changes[start]:
            running[name] += change
        if not in_mask.total():
            actual, claimed = (+in_truth).keys(), (+in_prediction).keys()
            missed += [Event(start, stop, name) for name in actual - claimed]
            extra += [Event(start, stop, name) for name in claimed - actual]
            agreed += [Event(start, stop, name) for name in actual & claimed]
    found = _paired(joined(missed, gap=0), joined(extra, gap=0), agreed, timeline.classes)
    return sorted((s for s in found if s.weight > TOUCHING_SECONDS), key=lambda s: s.start)


def _paired(
    missed: Sequence[Event], extra: Sequence[Event], agreed: Sequence[Event], classes: Sequence[str]
) -> Iterator[Disagreement]:
    """A span takes in those of the other kind that lie within it, if they fill half of it.

    One class taken for another is then one disagreement and not two. Both lists are by start.
    """
    index = {name: number for number, name in enumerate(classes)}
    unpaired, start_of = {*missed, *extra}, attrgetter("start")
    corners = {(time, event.label) for event in agreed for time in (event.start, event.stop)}
    spans = [(span, extra) for span in missed] + [(span, missed) for span in extra]
    for span, others in sorted(spans, key=lambda pair: -pair[0].seconds):
        if span not in unpaired:
            continue
        first, end = (bisect_left(others, t, key=start_of) for t in (span.start, span.stop))
        within = [o for o in others[first:end] if o.stop <= span.stop and o in unpaired]
        if 2 * sum(other.seconds for other in within) < span.seconds:
            within = []
        unpaired -= {span, *within}
        own, rivals = (index[span.label],), tuple(dict.fromkeys(index[o.label] for o in within))
        true, predicted = (own, rivals) if others is extra else (rivals, own)
        beside = (span.start, span.label) in corners, (span.stop, span.label) in corners
        yield Disagreement(span.start, span.stop, round(span.seconds, 3), true, predicted, beside)


def _with_points_as_spans(true: Sequence[Event], predicted: Sequence[Event]) -> list[Event]:
    """A point has no length to disagree about, so the events that found one stand in for it."""
    spans = [event for event in true if event.seconds]
    for name in {event.label for event in true if not event.seconds}:
        points = [widened(e) for e in true if e.label == name and not e.seconds]
        own = [widened(event) for event in predicted if event.label == name]
        spans += [e for e, is_hit in zip(own, _overlap(own, points), strict=True) if is_hit]
        spans += [e for e, is_hit in zip(points, _overlap(points, own), strict=True) if not is_hit]
    return spans


def _overlap(spans: Sequence[Event], others: Sequence[Event]) -> list[bool]:
    """Which of the spans share some time with any of the others."""
    times = np.array([(span.start, span.stop) for span in spans]).reshape(-1, 2)
    return (np.diff(seconds_before(others, times))[:, 0] > 0).tolist()


def doubts(timeline: Timeline) -> list[Doubt]:
    """Where the scores give the least support to the events, or to the lack of one.

    Each weighs the probability of being wrong, summed over its seconds.
    """
    edges, scores = timeline.edges, timeline.scores
    if not scores.size:
        return []
    is_predicted = coverage(timeline.events, timeline.classes, edges) > 0.5
    wrong = np.nan_to_num(np.abs(is_predicted - scores))
    # Of two rivals, the predicted one is named, even if rounding puts the other ahead.
    labels = (wrong + 1e-3 * is_predicted).argmax(axis=1)
    steps = np.arange(len(labels))
    wrong, own, seconds = wrong[steps, labels], scores[steps, labels], np.diff(edges)
    labels[(wrong <= 1 - CERTAIN) | (seconds <= 0)] = -1
    return [
        Doubt(
            start=float(edges[first]),
            stop=float(edges[end]),
            weight=round(float(wrong[first:end] @ seconds[first:end]), 3),
            label=int(labels[first]),
            score=round(float(np.average(own[first:end], weights=seconds[first:end])), 2),
        )
        for first, end in pairwise(np.flatnonzero(np.diff(labels, prepend=-2, append=-2)))
        if labels[first] >= 0
    ]
