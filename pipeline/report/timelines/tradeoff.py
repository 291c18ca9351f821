"""How many of the true events are found, and at how many false alarms, as the threshold moves."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from heads.timeline.metrics import Comparison
from pipeline.event_prediction import choose_events

THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99)


@dataclass
class _Tally:
    """Each class's predicted events, and those of them that are right."""

    predicted: Counter[str] = field(default_factory=Counter)
    hits: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, comparisons: Iterable[Comparison]) -> "_Tally":
        tally = cls()
        for comparison in comparisons:
            for name, count in Counter(event.label for event in comparison.predicted).items():
                tally.predicted[name] += count
                tally.hits[name] += int(comparison.hits(name)[:, 0].sum())
        return tally


def tradeoffs(comparisons: Sequence[Comparison]) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """The figures and the curve of each class, and of all the classes together."""
    hours = sum(comparison.seconds for comparison in comparisons) / 3600
    true = Counter(event.label for comparison in comparisons for event in comparison.true)
    as_predicted = _Tally.of(comparisons)
    by_threshold = {t: _Tally.of(_at_threshold(c, t) for c in comparisons) for t in THRESHOLDS}

    def point(tally: _Tally, names: Sequence[str]) -> dict[str, float | None]:
        counts = true, tally.predicted, tally.hits
        actual, predicted, hits = (sum(own[name] for name in names) for own in counts)
        return {
            "precision": round(hits / predicted, 4) if predicted else None,
            "recall": round(hits / actual, 4) if actual else None,
            "alarms": round((predicted - hits) / hours, 3) if hours else None,
        }

    def figures(names: Sequence[str]) -> dict[str, Any]:
        curve = [{"threshold": t, **point(tally, names)} for t, tally in by_threshold.items()]
        actual = sum(true[name] for name in names)
        return {"actual": actual, **point(as_predicted, names), "curve": curve}

    classes = comparisons[0].timeline.classes
    return [figures([name]) for name in classes], figures(classes)


def _at_threshold(comparison: Comparison, threshold: float) -> Comparison:
    """What `predict --threshold` would give."""
    timeline = comparison.timeline
    chosen = choose_events(timeline, np.full(len(timeline.classes), threshold), 0, ())
    return replace(comparison, timeline=chosen)
