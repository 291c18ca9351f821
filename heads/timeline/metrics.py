"""Scoring timelines against annotations, in seconds rather than in steps.

Accuracy, edit score and F1 are those of Lea et al. (CVPR 2017), who average them over recordings.
MS-TCN (Abu Farha and Gall, CVPR 2019) pools the counts of all recordings instead.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from heads.timeline.spans import coverage, joined, seconds_before, widened
from stores.events import Event, Timeline
from stores.manifest import UNANNOTATED
from stores.manifest.model import TOUCHING_SECONDS

OVERLAPS = (10, 25, 50)  # in percent. Each class's precision and recall use the first.
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Comparison:
    """One recording's prediction beside its annotation, without the time that cannot be scored."""

    timeline: Timeline
    annotated: Sequence[Event]

    @cached_property
    def _masked(self) -> list[Event]:
        """The stretches that were not annotated, or were lost to damage."""
        edges, gaps = self.timeline.edges, np.flatnonzero(np.isnan(self.timeline.scores[:, 0]))
        lost = [Event(edges[step], edges[step + 1], UNANNOTATED) for step in gaps]
        return joined([*lost, *(e for e in self.annotated if e.label == UNANNOTATED)], gap=0)

    def _closed_up(self, times: NDArray[np.float64]) -> NDArray[np.float64]:
        """The times on a clock that stands still wherever nothing can be scored."""
        inside = times.clip(*self.timeline.edges[[0, -1]])
        return (inside - seconds_before(self._masked, inside)).round(6)

    def _scored(self, events: Sequence[Event], gap: float) -> list[Event]:
        times = np.array([(event.start, event.stop) for event in events]).reshape(-1, 2)
        first, last = self.timeline.edges[[0, -1]]
        kept = (
            replace(event, start=start, stop=stop)
            for event, (start, stop) in zip(events, self._closed_up(times).tolist(), strict=True)
            if start < stop
            or (
                first <= event.start == event.stop <= last
                and not any(mask.start <= event.start < mask.stop for mask in self._masked)
            )
        )
        return joined(kept, gap)

    @cached_property
    def edges(self) -> NDArray[np.float64]:
        return self._closed_up(self.timeline.edges)

    @cached_property
    def true(self) -> list[Event]:
        return self._scored([e for e in self.annotated if e.label != UNANNOTATED], TOUCHING_SECONDS)

    @cached_property
    def predicted(self) -> list[Event]:
        return self._scored(self.timeline.events, gap=0)

    @property
    def seconds(self) -> float:
        return float(self.edges[-1] - self.edges[0])

    def right_seconds(self) -> float:
        """The time for which exactly the right classes were predicted, or rightly none."""
        corners = [t for e in map(widened, self.true + self.predicted) for t in (e.start, e.stop)]
        edges = np.unique(np.clip([*self.edges[[0, -1]], *corners], *self.edges[[0, -1]]))
        true, predicted = (
            coverage(events, self.timeline.classes, edges) > 0.5
            for events in (self.true, self.predicted)
        )
        return float(np.diff(edges)[(true == predicted).all(axis=1)].sum())

    def edit_score(self) -> float:
        """One less the Levenshtein distance of the lists of labels, as a share of the longer."""
        true = np.array([event.label for event in self.true], str)
        row = columns = np.arange(len(true) + 1)
        for number, event in enumerate(self.predicted, start=1):
            row = np.append(number, np.minimum(row[1:] + 1, row[:-1] + (true != event.label)))
            row = np.minimum.accumulate(row - columns) + columns
        return float(1 - row[-1] / max(1, len(true), len(self.predicted)))

    def hits(self, name: str, by_score: bool = False) -> NDArray[np.bool_]:
        """Which of a class's predicted events are right, as events x OVERLAPS.

        Each may claim the true event that it overlaps most, if no earlier one has. With
        `by_score`, the surest go first and choose among the unclaimed, as in ActivityNet's mAP.
        """
        true = [event for event in self.true if event.label == name]
        predicted = [event for event in self.predicted if event.label == name]
        hits = np.zeros((len(predicted), len(OVERLAPS)), bool)
        if not true:
            return hits
        starts, stops = np.transpose([(e.start, e.stop) for e in map(widened, true)])
        is_point = np.array([not event.seconds for event in true])
        claimed = np.zeros((len(OVERLAPS), len(true)), bool)
        for row, event in sorted(enumerate(predicted), key=lambda p: -by_score * (p[1].score or 0)):
            shared = np.minimum(stops, event.stop) - np.maximum(starts, event.start)
            overlap = shared / (np.maximum(stops, event.stop) - np.minimum(starts, event.start))
            # A point has no length to compare, so any event that comes near it has found it.
            overlap[is_point & (shared > 0)] = 1
            for level, least in enumerate(OVERLAPS):
                best = np.where(claimed[level] & (by_score | is_point), 0, overlap).argmax()
                if overlap[best] >= least / 100 - _ROUNDING and not claimed[level, best]:
                    hits[row, level] = claimed[level, best] = True
        return hits


class Scoreboard:
    """The metrics of some recordings. It counts once, so that resampling them is cheap."""

    def __init__(self, comparisons: Sequence[Comparison], with_map: bool) -> None:
        classes = self._classes = comparisons[0].timeline.classes
        self._seconds = np.array([c.seconds for c in comparisons])
        self._right_seconds = np.array([c.right_seconds() for c in comparisons])
        self._edit = np.array([c.edit_score() for c in comparisons])
        # Recordings x classes, and for the hits also x OVERLAPS.
        self._true, self._predicted = (
            np.array([[sum(e.label == name for e in own) for name in classes] for own in events])
            for events in ([c.true for c in comparisons], [c.predicted for c in comparisons])
        )
        self._hits = np.array([[c.hits(n).sum(axis=0) for n in classes] for c in comparisons])
        self._rankings = [_rank(comparisons, name) for name in classes] if with_map else []

    def metrics(self, counts: NDArray[np.int64] | None = None) -> dict[str, Any]:
        """The metrics, if each recording is taken `counts` times. By default, once."""
        counts = np.ones(len(self._seconds), np.int64) if counts is None else counts
        events, hits = (self._true + self._predicted).sum(axis=1), self._hits.sum(axis=1)
        # A recording in which nothing happens and nothing is found says nothing about events.
        eventful, scored = counts * (events > 0), counts * (self._seconds > 0)
        accuracies = self._right_seconds / self._seconds.clip(_ROUNDING)
        averaged = {
            "accuracy": _share(scored @ accuracies, scored.sum()),
            "edit": _share(eventful @ self._edit, eventful.sum()),
        }
        pooled = {"accuracy": _share(counts @ self._right_seconds, counts @ self._seconds)}
        for found, least in zip(hits.T, OVERLAPS, strict=True):
            averaged[f"f1_{least}"] = _share(
                eventful @ (2 * found / events.clip(1)), eventful.sum()
            )
            pooled[f"f1_{least}"] = _share(2 * counts @ found, counts @ events)
        return averaged | self._maps(counts) | {"pooled": pooled, "classes": self._by_class(counts)}

    def statistic(self, resamples: NDArray[np.float32]) -> dict[str, NDArray[np.float64]]:
        """Each score of each row of counts. It is NaN where a resample lacks the class."""
        each = [dict(flattened(self.metrics(counts))) for counts in resamples.astype(np.int64)]
        names = (name for name, _ in flattened(self.metrics()))
        return {name: np.array([own.get(name, np.nan) for own in each]) for name in names}

    def _by_class(self, counts: NDArray[np.int64]) -> dict[str, Any]:
        hours = float(counts @ self._seconds) / 3600
        totals = (counts @ found for found in (self._true, self._predicted, self._hits[..., 0]))
        return {
            name: {
                "events": int(true),
                **({"precision": float(hits / predicted)} if predicted else {}),
                **({"recall": float(hits / true)} if true else {}),
                "false_alarms_per_hour": float(predicted - hits) / max(hours, _ROUNDING),
            }
            for name, true, predicted, hits in zip(self._classes, *totals, strict=True)
        }

    def _maps(self, counts: NDArray[np.int64]) -> dict[str, float]:
        """The mean average precisions, over the classes that occur."""
        by_class = [
            [steps.average_precision(counts), *(e.average_precision(counts, true) for e in events)]
            for (steps, *events), true in zip(self._rankings, counts @ self._true, strict=False)
            if true
        ]
        names = ["map_by_time", *(f"map_by_event_{least}" for least in OVERLAPS)]
        return dict(zip(names, np.mean(by_class, axis=0).tolist(), strict=True)) if by_class else {}


class _Ranking:
    """One class's steps or predicted events in all the recordings, from the surest down."""

    def __init__(
        self,
        scores: Sequence[NDArray[Any]],
        right: Sequence[NDArray[Any]],
        sizes: Sequence[NDArray[Any]],
    ) -> None:
        """Each has an array for each recording. `right` is the part of `sizes` that is right."""
        recordings = np.repeat(np.arange(len(scores)), list(map(len, scores)))
        _, levels = np.unique(-np.concatenate(scores), return_inverse=True)
        all_right, all_sizes = np.concatenate(right), np.concatenate(sizes)
        # Precision matters only at the scores of what is right, so the rest is summed up to those.
        wanted = np.unique(levels[all_right > 0])
        shape, where = (len(wanted) + 1, len(scores)), (np.searchsorted(wanted, levels), recordings)
        self._right, self._sizes = (
            csr_array((values.astype(float), where), shape)[:-1]
            for values in (all_right, all_sizes)
        )

    def average_precision(self, counts: NDArray[np.int64], true_events: int | None = None) -> float:
        """For events, precision is interpolated, and those that were missed count too."""
        right = self._right @ counts
        precision = right.cumsum() / (self._sizes @ counts).cumsum().clip(_ROUNDING)
        if true_events:
            precision = np.maximum.accumulate(precision[::-1])[::-1]
        return float(precision @ right / (true_events or max(right.sum(), _ROUNDING)))


def _rank(comparisons: Sequence[Comparison], name: str) -> list[_Ranking]:
    """A class's ranking of steps, and then one of its events for each of OVERLAPS."""
    column = comparisons[0].timeline.classes.index(name)
    seconds = [np.diff(c.edges) for c in comparisons]
    steps = _Ranking(
        [np.nan_to_num(c.timeline.scores[:, column]) for c in comparisons],
        [coverage(c.true, [name], c.edges)[:, 0] * np.diff(c.edges) for c in comparisons],
        seconds,
    )
    scores = [np.array([e.score for e in c.predicted if e.label == name]) for c in comparisons]
    hits = [c.hits(name, by_score=True) for c in comparisons]
    return [steps] + [
        _Ranking(scores, [own[:, level] for own in hits], [np.ones(len(own)) for own in hits])
        for level in range(len(OVERLAPS))
    ]


def flattened(metrics: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """The scores under dotted names, without the counts."""
    for name, value in metrics.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{name}.")
        elif isinstance(value, float):
            yield prefix + name, value


def _share(part: float, whole: float | np.integer) -> float:
    """With nothing to find, nothing was shown to work."""
    return float(part / whole) if whole else 0.0
