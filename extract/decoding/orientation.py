"""The eight ways in which a stored picture may be turned and mirrored for display."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from av import VideoFrame
from numpy.typing import NDArray

from stores.regions import Region


@dataclass(frozen=True)
class Orientation:
    """The steps that make a stored picture upright, applied in this order."""

    transposes: bool = False
    flips_left_right: bool = False
    flips_top_bottom: bool = False

    @classmethod
    def of(cls, frame: VideoFrame) -> Self:
        """The display matrix shows the stored pixel (x, y) at (ax + cy, bx + dy)."""
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
            return cls()
        a, b, _, c, d = memoryview(matrix).cast("i")[:5]
        if abs(a) + abs(d) >= abs(b) + abs(c):
            return cls(False, a < 0, d < 0)
        return cls(True, c < 0, b < 0)

    def upright(self, pixels: NDArray[Any]) -> NDArray[Any]:
        if self.transposes:
            pixels = np.swapaxes(pixels, 0, 1)
        return pixels[:: -1 if self.flips_top_bottom else 1, :: -1 if self.flips_left_right else 1]

    def as_stored(self, region: Region, columns: float, rows: float) -> Region:
        """Map a region of the upright picture to fractions of the stored one, given its size."""
        upright_size = (rows, columns) if self.transposes else (columns, rows)
        left, top, width, height = region.as_fractions(*upright_size)
        if self.flips_left_right:
            left = 1 - left - width
        if self.flips_top_bottom:
            top = 1 - top - height
        return (
            Region(top, left, height, width)
            if self.transposes
            else Region(left, top, width, height)
        )
