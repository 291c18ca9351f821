"""A task's metrics, with what it takes to judge them: intervals, a baseline and cautions."""

from collections.abc import Iterator, Sequence
from statistics import harmonic_mean

import numpy as np

from heads.intervals import bootstrap, unresampled, wilson
from heads.splits import group_numbers
from heads.tasks import Metrics, Scores, Task
from stores.manifest import Entry

FEW_GROUPS = 5


def measure(task: Task, entries: Sequence[Entry], scores: Scores) -> Metrics:
    """All that is said of some labelled clips' scores."""
    groups = group_numbers(entries, fewest_videos=1)
    statistic = task.headline_statistic(entries, scores)
    found = unresampled(statistic, len(entries))
    intervals = {}
    for name, resampled in bootstrap(statistic, groups).items():
        # Resampling a few clips that are all right gives 1 every time, which Wilson's does not.
        bounds = [
            *resampled,
            *wilson(found[name], _effective_count(task, entries, name)),
            found[name],
        ]
        intervals[name] = [min(bounds), max(bounds)]
    metrics = task.measure(entries, scores) | {
        "groups": int(groups.max()) + 1,
        "intervals": intervals,
        "baseline": task.baseline(entries),
        "classes": [
            row for o in task.outputs_to_plot for row in _by_class(task, entries, scores, o)
        ],
    }
    return metrics | {"cautions": list(_cautions(metrics))}


def _effective_count(task: Task, entries: Sequence[Entry], metric: str) -> float:
    """How many clips a plain accuracy would need to be as certain as this metric."""
    if metric not in task.class_means:
        return len(entries)
    present = [int(count) for count in task.truth(entries, task.outputs[-1]).sum(axis=0) if count]
    return min(len(entries), len(present) * harmonic_mean(present)) if present else len(entries)


def _by_class(task: Task, entries: Sequence[Entry], scores: Scores, output: str) -> list[Metrics]:
    """The precision and recall of each class that is present or predicted."""
    truth, decided = task.truth(entries, output), task.decisions(scores[output])
    counts = np.transpose([t.sum(axis=0) for t in (truth, decided, truth & decided)]).tolist()
    return [
        {
            "output": output,
            "name": name,
            "clips": clips,
            "predicted": predicted,
            "precision": right / predicted if predicted else None,
            "recall": right / clips if clips else None,
        }
        for name, (clips, predicted, right) in zip(task.classes[output], counts, strict=True)
        if clips or predicted
    ]


def _cautions(metrics: Metrics) -> Iterator[str]:
    if all(metrics["intervals"][name][0] <= b for name, b in metrics["baseline"].items()):
        yield (
            "This result is no better than chance: a guess that ignores the clips scores within "
            "its interval, or above it."
        )
    for output in dict.fromkeys(row["output"] for row in metrics["classes"]):
        rows = [row for row in metrics["classes"] if row["output"] == output]
        predicted = [row for row in rows if row["predicted"]]
        if len(rows) > 1 and len(predicted) == 1:
            yield f"Only one {output} is ever predicted: '{predicted[0]['name']}'."
    yield from caution_if_few(metrics["groups"])


def caution_if_few(groups: int) -> Iterator[str]:
    if groups < FEW_GROUPS:
        yield (
            f"Too few independent clips or groups were scored ({groups}) to say how "
            "others will fare. `longact sweep --folds 5` scores them all."
        )
