"""A timeline's metrics, with each class's results, intervals over recordings, and cautions."""

from collections.abc import Sequence

from heads.intervals import bootstrap, wilson
from heads.metrics import caution_if_few
from heads.splits import group_numbers
from heads.tasks import Metrics, Scores, Task
from heads.tasks.timeline import TimelineTask
from heads.timeline.metrics import flattened
from stores.manifest import Entry

CLASS_COLUMNS = ("events", "precision", "recall", "false_alarms_per_hour")
NO_EVENTS = "No event is annotated here, so only the accuracy and the false alarms mean anything."


def measure_timelines(task: Task, entries: Sequence[Entry], scores: Scores) -> Metrics:
    assert isinstance(task, TimelineTask)
    groups, board = group_numbers(entries), task.scoreboard(entries, scores)
    found = board.metrics()
    by_class, intervals = found["classes"], {}
    events = {f"classes.{name}": own["events"] for name, own in by_class.items()}
    # One recording says nothing of how recordings differ.
    resampled = bootstrap(board.statistic, groups) if groups.any() else {}
    for name, value in flattened(found) if resampled else ():
        bounds = [*resampled[name], value]
        # Resampling recordings that are all right gives 1 every time, which Wilson's does not.
        count = events.get(name.rpartition(".")[0], sum(events.values()))
        if count and not name.endswith(("accuracy", "per_hour")):
            bounds += wilson(value, count)
        intervals[name] = [min(bounds), max(bounds)]
    return task.measure(entries, scores) | {
        "groups": int(groups.max()) + 1,
        "intervals": intervals,
        "classes": [
            {"output": "label", "name": name}
            | {column: own.get(column) for column in CLASS_COLUMNS}
            for name, own in by_class.items()
        ],
        "cautions": [
            *caution_if_few(int(groups.max()) + 1),
            *[NO_EVENTS] * (not any(events.values())),
        ],
    }
