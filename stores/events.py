"""What happens when in a recording: its events, and the scores that they were read from."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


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


@dataclass(frozen=True)
class Timeline:
    """What a run found in one recording.

    Attributes:
        video: The recording's file. For imported features, the clip's id.
        classes: The classes, without the background.
        edges: The times in seconds between which the steps lie, one more than there are steps.
        scores: The probabilities, as steps x classes. A step that was lost to damage is NaN.
        events: The predicted events, by their start. Those of one class never overlap.
    """

    video: Path
    classes: list[str]
    edges: NDArray[np.float64]
    scores: NDArray[np.float32]
    events: list[Event]
