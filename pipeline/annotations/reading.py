"""What the user has said about a source of annotations. Every format's reader gets one."""

from collections import Counter
from dataclasses import dataclass, field

from pipeline.annotations.videos import VideoFinder
from stores.manifest import UNANNOTATED


@dataclass(frozen=True)
class Reading:
    """A track is one of ELAN's tiers, BORIS's subjects or Label Studio's annotators.

    Attributes:
        tracks: The tracks that the user chose, if any.
        found: The readers count here how many annotations each track has, chosen or not.
    """

    videos: VideoFinder
    tracks: tuple[str, ...] = ()
    prefix: bool = False
    fps: float | None = None
    split: str | None = None
    found: Counter[str] = field(default_factory=Counter)

    def wants(self, track: str) -> bool:
        return not self.tracks or track in self.tracks

    def label(self, track: str, name: str) -> str:
        is_plain = track in ("", name) or name.casefold() == UNANNOTATED
        return f"{track}: {name}" if self.prefix and not is_plain else name
