"""A clip is a video, or a span of one, with an id."""

import math
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from stores.regions import Region
from stores.tables import printable

# Published annotations overshoot their videos by up to 1.6 seconds.
STOP_OVERSHOOT_SECONDS = 2.0
# Matroska rounds timestamps to milliseconds, and people round the times that they type.
ROUNDING_SECONDS = 0.0006


@dataclass(frozen=True, slots=True)
class Clip:
    """Times count from the video's first frame. Without `stop_seconds`, it runs to the end."""

    id: str
    video: Path
    start_seconds: float = 0.0
    stop_seconds: float | None = None
    fps: float | None = None  # only for a series of pictures, which records no frame rate
    region: Region | None = None  # None uses the region in the store's spec

    @property
    def end_seconds(self) -> float:
        """The stop, or infinity for a clip that runs to the end."""
        return math.inf if self.stop_seconds is None else self.stop_seconds

    @property
    def is_point(self) -> bool:
        """Whether it marks a moment. A timeline can learn one, but it has no frames to extract."""
        return self.stop_seconds == self.start_seconds

    @property
    def span(self) -> str:
        """The span as text, empty for a whole video."""
        if not self.start_seconds and self.stop_seconds is None:
            return ""
        stop = "" if self.stop_seconds is None else f"{self.stop_seconds:.12g}"
        return f"@{self.start_seconds:.12g}-{stop}"

    @property
    def extent(self) -> str:
        """The span and the region as text: all that tells two clips of one video apart."""
        return f"{self.span}[{self.region}]" if self.region else self.span

    def whole(self, folder: Path) -> "Clip":
        """All of the clip's video, with the id that a manifest in `folder` would give it."""
        whole = replace(self, start_seconds=0.0, stop_seconds=None)
        name = printable(os.path.relpath(self.video, folder.resolve()))
        return replace(whole, id=name + whole.extent)

    def failure_message(self, cause: object) -> str:
        return f"{self.video}{self.extent}: {cause}"


@dataclass(frozen=True, slots=True)
class Footage:
    """A clip's length, frame rate and damage, as decoded and after any change of frame rate.

    Each row of a long clip records its own gaps, and the lost time known when it was written.
    """

    frames: int
    fps: float | None  # the mean rate; None for a single frame
    lost_seconds: float = 0.0  # the time that damage made undecodable
    gaps: tuple[int, ...] = ()  # at a fixed stride, the segments that damage left without features


def by_video(clips: Iterable[Clip]) -> list[list[Clip]]:
    """Group clips by video and region. Large files come first, so that workers end together."""
    videos: dict[tuple[Path, Region | None], list[Clip]] = {}
    for clip in clips:
        videos.setdefault((clip.video, clip.region), []).append(clip)
    return sorted(videos.values(), key=lambda clips: _size(clips[0].video), reverse=True)


def _size(video: Path) -> int:
    with suppress(OSError):
        return video.stat().st_size
    return 0
