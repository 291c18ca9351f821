"""A region of interest: the rectangle of the upright picture that features are made from."""

import re
from collections.abc import Sequence
from typing import NamedTuple, Self

MAX_PIXELS_A_SIDE = 1 << 16
_ROUNDING = 1e-6


class Region(NamedTuple):
    """In pixels or, if no number is above 1, in fractions of the picture's size."""

    left: float
    top: float
    width: float
    height: float

    @classmethod
    def parse(cls, given: str | Sequence[float]) -> Self:
        """Parse four numbers, or text such as `0.5,0,0.5,1`. Raises ValueError if invalid."""
        parts = re.split(r"[,;\s]+", given.strip("[]() ")) if isinstance(given, str) else given
        try:
            region = cls(*map(float, parts))
        except (TypeError, ValueError, OverflowError):
            raise ValueError(f"the region '{given!s:.60}' is not LEFT,TOP,WIDTH,HEIGHT") from None
        if not (all(0 <= n <= MAX_PIXELS_A_SIDE for n in region) and region.width * region.height):
            raise ValueError(f"the region {region} is empty, or lies outside any picture")
        if region.is_fractional:
            region.as_fractions(1, 1)
        elif any(number % 1 for number in region) or min(region.width, region.height) < 2:
            raise ValueError(f"the region {region} must be all in whole pixels or all in fractions")
        return region

    def __str__(self) -> str:
        return ",".join(f"{number:.9g}" for number in self)

    @property
    def is_fractional(self) -> bool:
        return max(self) <= 1

    def as_fractions(self, columns: float, rows: float) -> Self:
        """The region in fractions of a picture of this size. Raises ValueError if it sticks out."""
        across, down = (1, 1) if self.is_fractional else (columns, rows)
        left, top, width, height = self
        if max((left + width) / across, (top + height) / down) > 1 + _ROUNDING:
            size = "" if self.is_fractional else f" of {columns:g}x{rows:g}"
            raise ValueError(f"the region {self} extends beyond the picture{size}")
        return type(self)(left / across, top / down, width / across, height / down)

    def is_apart_from(self, other: "Region") -> bool:
        """Whether the two do not overlap. False if one is in pixels and the other in fractions."""
        across = min(r.left + r.width for r in (self, other)) - max(self.left, other.left)
        down = min(r.top + r.height for r in (self, other)) - max(self.top, other.top)
        return self.is_fractional == other.is_fractional and min(across, down) <= _ROUNDING
