"""The interface that the seeking, counting and stills readers share."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np
from av import VideoFrame
from numpy.typing import NDArray

from extract.decoding.timeline import Timeline
from stores.errors import VideoError


class Reader(Protocol):
    timeline: Timeline
    pixel_aspect: float

    def read(self, frames: NDArray[np.int64]) -> Iterator[VideoFrame | VideoError]:
        """For each of the ascending frame indices, yield the frame, or an error if it is damaged.

        The frames are bit-identical to reading the file straight through. Do not ask for a frame
        that the timeline marks as lost.
        """

    def find_damage(self, first: int, last: int) -> None:
        """Bring the timeline up to date with all the damage from frame `first` to `last`."""
