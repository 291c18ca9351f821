"""Events for `predict`: merging a clip model's windows into them, and choosing among them."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from heads.model import Model
from heads.tasks import Task, Thresholds
from heads.timeline.decoding import EventPrior, decode
from stores.clips import ROUNDING_SECONDS, Clip
from stores.events import Timeline

# A clip model knows nothing of how long events last, so they are taken to fill this many windows.
WINDOWS_IN_AN_EVENT = 4
# Windows are cut anywhere, so even ordinary ones lie further from the training clips than those
# lie from each other.
UNFAMILIAR_MARGIN = 2.0


def lenient_with_windows(model: Model) -> Model:
    if (known := model.familiarity) is None:
        return model
    return replace(model, familiarity=replace(known, limit=UNFAMILIAR_MARGIN * known.limit))


def merge_windows(
    task: Task, clip: Clip, windows: Sequence[Clip], scores: NDArray[np.float64]
) -> Timeline:
    """`scores` are windows x classes. A row of zeros is background, and one of NaN is unknown."""
    spans = np.array([(window.start_seconds, window.stop_seconds) for window in windows])
    edges, names = np.unique(spans), task.classes[task.outputs[-1]]
    totals, counts = np.zeros((len(edges) - 1, len(names))), np.zeros((len(edges) - 1, 1))
    for (first, end), own in zip(np.searchsorted(edges, spans), scores, strict=True):
        if not np.isnan(own).any():
            totals[first:end] += own / own.sum() if task.is_exclusive and own.any() else own
            counts[first:end] += 1
    means = (totals / np.where(counts, counts, np.nan)).astype(np.float32)
    indices = list(range(len(names)))
    tracks = [indices] if task.is_exclusive else [[index] for index in indices]
    prior = EventPrior.uniform(len(names), WINDOWS_IN_AN_EVENT * np.ptp(spans[0]))
    events = decode(means, edges, names, tracks, prior)
    return Timeline(clip.video, names, edges, means, events, clip.region, clip.fps)


def choose_events(
    timeline: Timeline, thresholds: Thresholds, shortest_seconds: float, classes: Collection[str]
) -> Timeline:
    """Keep the events that are sure and long enough, of `classes` if any are named."""
    least = dict(zip(timeline.classes, np.nan_to_num(thresholds), strict=True))
    columns = [n for n, name in enumerate(timeline.classes) if not classes or name in classes]
    names = [timeline.classes[column] for column in columns]
    events = [
        event
        for event in timeline.events
        if event.label in names
        and (event.score or 0) >= least[event.label]
        and event.seconds + ROUNDING_SECONDS >= shortest_seconds
    ]
    return replace(timeline, classes=names, scores=timeline.scores[:, columns], events=events)
