"""What the page shows: a source, which is a run or a file of predictions, and its recordings."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from stores.clips import Clip
from stores.events import Event, Timeline
from stores.tables import printable


@dataclass(frozen=True)
class Recording:
    """A prediction with what it is compared to.

    Attributes:
        truth: The annotated events, or None if there is no annotation.
        no_video: Why its video must not be shown, if that is so.
    """

    timeline: Timeline
    truth: Sequence[Event] | None = None
    no_video: str = ""

    @property
    def whole_video(self) -> Clip:
        return Clip("", self.timeline.video, fps=self.timeline.fps)


@dataclass(frozen=True)
class Source:
    """A run or a file of predictions. Its recordings all have the same classes."""

    name: str
    about: str
    recordings: Sequence[Recording]
    notes: Sequence[str] = ()
    has_scores: bool = True

    @property
    def classes(self) -> list[str]:
        return self.recordings[0].timeline.classes

    def recording_names(self) -> list[str]:
        """Each video's path below the folder that they share, and what else tells it apart."""
        timelines = [recording.timeline for recording in self.recordings]
        videos = [Path(os.path.normpath(t.video.absolute())) for t in timelines]
        folder = os.path.commonpath([video.parent for video in videos])
        names = [
            printable(str(video.relative_to(folder))) + (f" [{t.region}]" if t.region else "")
            for video, t in zip(videos, timelines, strict=True)
        ]
        counts = Counter(names)
        return [
            f"{name} from {t.edges[0]:.0f} s" if counts[name] > 1 else name
            for name, t in zip(names, timelines, strict=True)
        ]
