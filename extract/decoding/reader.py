"""What every way of getting at a video's frames offers."""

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
        """For each of the ascending frame numbers, the frame or the damage that was met.

        The frames are bit-identical to reading the file straight through. None of the numbers may
        be one that the timeline has as lost.
        """

    def find_damage(self, first: int, last: int) -> None:
        """Bring the timeline up to date with all the damage from frame `first` to `last`."""
