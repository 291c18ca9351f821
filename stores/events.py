"""What happens when in a recording: its events, and the scores that they were read from."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stores.regions import Region


@dataclass(frozen=True)
class Event:
    """A labelled span of one recording.

    Attributes:
        start: Seconds from the recording's beginning.
        stop: Likewise. It equals `start` for an annotated point in time.
        label: The class.
        score: The class's mean probability during the event. None for an annotation.
    """

    start: float
    stop: float
    label: str
    score: float | None = None

    @property
    def seconds(self) -> float:
        return self.stop - self.start


class ClassSummary(NamedTuple):
    """One class's events in one recording. Without any, the mean length is None."""

    bouts: int
    total_seconds: float
    mean_seconds: float | None


@dataclass(frozen=True)
class Timeline:
    """What a run found in one recording.

    Attributes:
        video: The recording's file. For imported features, the clip's id.
        classes: The classes, without the background.
        edges: The times in seconds between which the steps lie, one more than there are steps.
        scores: The probabilities, as steps x classes. A step that was lost to damage is NaN.
        events: The predicted events, by their start. Those of one class never overlap.
        region: The part of the picture that was used, if the recording has one of its own.
    """

    video: Path
    classes: list[str]
    edges: NDArray[np.float64]
    scores: NDArray[np.float32]
    events: list[Event]
    region: Region | None = None

    @property
    def labels(self) -> list[list[str]]:
        """For each step, the classes whose events cover it. Background has none."""
        middles = (self.edges[:-1] + self.edges[1:]) / 2
        labels: list[list[str]] = [[] for _ in middles]
        for event in self.events:
            for step in range(*np.searchsorted(middles, [event.start, event.stop])):
                labels[step].append(event.label)
        return labels

    @property
    def summary(self) -> dict[str, ClassSummary]:
        """For each class, its bouts, their total time and their mean length."""
        summaries = {}
        for name in self.classes:
            lengths = [event.seconds for event in self.events if event.label == name]
            mean = round(sum(lengths) / len(lengths), 3) if lengths else None
            summaries[name] = ClassSummary(len(lengths), round(sum(lengths, 0.0), 3), mean)
        return summaries
