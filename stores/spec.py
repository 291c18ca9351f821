"""A store's spec: all the settings that determine the values of its features."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from stores.regions import Region

# Increase this when a change to decoding or preprocessing alters pixels that were not wrong.
PIXEL_VERSION = 1
IMPORTED = "imported"
# For a clip of one segment, whose times tell no rate.
USUAL_FPS = 30.0
# An interpolation that starts with this is Pillow's, applied to RGB. The others are FFmpeg's.
PILLOW = "pillow-"

Pooling = Literal["max", "mean"]
# Which side of a picture is scaled to `short_side`, in timm's terms: the shorter one, both, or
# the longer one. The centre is then cropped, and padded with the mean colour where need be.
CropMode = Literal["center", "squash", "border"]


@dataclass(frozen=True, kw_only=True)
class FeatureSpec:
    """Two stores with equal specs hold interchangeable features, whatever device made them."""

    backbone: str
    layer: str
    weights_sha256: str
    # The commit by which a model from the hub can be fetched again. It is never compared, as the
    # hash tells weights apart wherever they came from.
    revision: str = field(default="", compare=False)
    segments: int
    burst_frames: int
    short_side: int | None  # None squashes the whole picture into the square
    size: int
    interpolation: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    crop_mode: CropMode = "center"
    region: Region | None = None  # for clips that have none of their own
    grid: int | None = None  # None keeps the backbone's own map
    pooling: Pooling = "max"
    stride: int | None = None  # frames between bursts; `segments` is then the length of a row
    fps: float | None = None  # None keeps each video's own frame rate
    # A burst's frames are spread over this long, or over all of a shorter clip. None takes
    # consecutive frames.
    burst_seconds: float | None = None
    fast: bool = False
    pixel_version: int = PIXEL_VERSION
    source: str = ""  # what made imported features: the user's name for it, or a hash of them

    def __post_init__(self) -> None:
        """JSON gives lists where a spec has tuples."""
        object.__setattr__(self, "mean", tuple(self.mean))
        object.__setattr__(self, "std", tuple(self.std))
        object.__setattr__(self, "region", self.region and Region(*self.region))

    @property
    def varies_in_length(self) -> bool:
        return self.stride is not None

    @property
    def is_imported(self) -> bool:
        return self.backbone == IMPORTED

    def burst_span(self, fps: float | None) -> int:
        """How many frames a burst reaches over in a long enough clip, whose rate is `fps`."""
        return max(self.burst_frames, round((self.burst_seconds or 0) * (fps or 0)))

    def frame_rate(self, times: NDArray[np.float64]) -> float:
        """The rate of the frames of a clip at a fixed stride, given the times of its segments."""
        if self.fps or len(times) < 2:
            return self.fps or USUAL_FPS
        return float((self.stride or 1) / np.median(np.diff(times)))

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def compared_fields(self) -> dict[str, Any]:
        return {name: value for name, value in self.as_dict().items() if name != "revision"}

    def value_fields(self) -> dict[str, Any]:
        """The fields that affect feature values. At a fixed stride, `segments` does not."""
        fields = self.compared_fields()
        if self.varies_in_length:
            del fields["segments"]
        return fields


def imported_spec(
    row_segments: int, channels: int, step_seconds: float, source: str
) -> FeatureSpec:
    """The spec of another tool's features, of which only the channels and time step are known."""
    return FeatureSpec(
        backbone=IMPORTED,
        layer=f"{channels} channels",
        weights_sha256="",
        segments=row_segments,
        burst_frames=1,
        short_side=None,
        size=0,
        interpolation="",
        mean=(),
        std=(),
        stride=1,
        fps=1 / step_seconds,
        source=source,
    )
