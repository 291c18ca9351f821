"""A clip is a span of one video, with an id as its name."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stores.regions import Region

# Published annotations overshoot their videos by up to 1.6 seconds.
STOP_OVERSHOOT_SECONDS = 2.0
# Matroska rounds timestamps to milliseconds, and people round the times that they type.
ROUNDING_SECONDS = 0.0006


@dataclass(frozen=True, slots=True)
class Clip:
    """Times count from the video's first frame; no `stop_seconds` means to its end."""

    id: str
    video: Path
    start_seconds: float = 0.0
    stop_seconds: float | None = None
    fps: float | None = None  # of a series of pictures, which cannot state its own
    region: Region | None = None  # None leaves it to the spec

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

    def failure_message(self, cause: object) -> str:
        return f"{self.video}{self.extent}: {cause}"


@dataclass(frozen=True, slots=True)
class Footage:
    """What decoding showed of a whole clip, after any resampling to another frame rate.

    Each row of a long clip has the losses that were known when it was made, and its own gaps.
    """

    frames: int
    fps: float | None  # the mean rate; None for a single frame
    lost_seconds: float = 0.0  # to damage
    gaps: tuple[int, ...] = ()  # at a fixed stride, the positions that damage left without features


def by_video(clips: Iterable[Clip]) -> list[list[Clip]]:
    """The clips of each video and region, the largest files first so that none finishes alone."""
    videos: dict[tuple[Path, Region | None], list[Clip]] = {}
    for clip in clips:
        videos.setdefault((clip.video, clip.region), []).append(clip)
    return sorted(videos.values(), key=lambda clips: _size(clips[0].video), reverse=True)


def _size(video: Path) -> int:
    with suppress(OSError):
        return video.stat().st_size
    return 0
