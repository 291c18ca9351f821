"""Lining events up with a recording's steps, which are its segments seen as stretches of time."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from stores.events import Event
from stores.manifest.model import TOUCHING_SECONDS

# An annotated point is learned and scored as a span of this length around it.
POINT_SECONDS = 1.0


def widened(event: Event) -> Event:
    """A point as a short span. Any other event stays as it is."""
    if event.seconds:
        return event
    return replace(
        event, start=event.start - POINT_SECONDS / 2, stop=event.stop + POINT_SECONDS / 2
    )


def joined(events: Iterable[Event], gap: float = TOUCHING_SECONDS) -> list[Event]:
    """The events by their start. Spans of a class that overlap or lie within `gap` become one."""
    result: list[Event] = []
    latest: dict[str, int] = {}
    for event in sorted(events, key=lambda event: (event.start, event.stop, event.label)):
        index = latest.get(event.label)
        if index is not None and event.start <= result[index].stop + gap:
            result[index] = replace(result[index], stop=max(event.stop, result[index].stop))
            continue
        if event.seconds:
            latest[event.label] = len(result)
        result.append(event)
    return result


def seconds_before(spans: Iterable[Event], times: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each of the times, how many seconds before it the spans cover, whatever their class."""
    merged = joined((Event(span.start, span.stop, "") for span in spans if span.seconds), gap=0)
    if not merged:
        return np.zeros(times.shape)
    corners = np.ravel([(span.start, span.stop) for span in merged])
    totals = np.cumsum([(0, span.seconds) for span in merged])
    return np.interp(times, corners, totals)


def coverage(
    events: Sequence[Event], classes: Sequence[str], edges: NDArray[np.float64]
) -> NDArray[np.float32]:
    """The share of each step that each class covers, as steps x classes."""
    shares = np.zeros((len(edges) - 1, len(classes)), np.float32)
    for column, name in enumerate(classes):
        covered = seconds_before((widened(e) for e in events if e.label == name), edges)
        shares[:, column] = np.diff(covered) / np.diff(edges).clip(1e-9)
    return shares


def step_targets(
    events: Sequence[Event], classes: Sequence[str], edges: NDArray[np.float64]
) -> NDArray[np.float32]:
    """The `coverage`, in which each event fills the step at its middle, however short it is."""
    targets, columns = coverage(events, classes, edges), {n: c for c, n in enumerate(classes)}
    for event in events:
        middle = (event.start + event.stop) / 2
        if event.label in columns and edges[0] <= middle <= edges[-1]:
            targets[np.searchsorted(edges[1:-1], middle, "right"), columns[event.label]] = 1
    return targets
