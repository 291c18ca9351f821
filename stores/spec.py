"""All that decides a feature's value."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

# Rises whenever decoding or preprocessing changes the pixels that reach a backbone.
PIXEL_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class FeatureSpec:
    """Two stores with equal specs hold interchangeable features, whatever device made them."""

    backbone: str
    layer: str
    weights_sha256: str
    segments: int
    burst_frames: int
    short_side: int | None  # None squashes the whole picture into the square
    size: int
    interpolation: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    grid: int | None = None  # None keeps the backbone's own map
    pooling: str = "max"
    pixel_version: int = PIXEL_VERSION

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        return cls(**{**fields, "mean": tuple(fields["mean"]), "std": tuple(fields["std"])})
