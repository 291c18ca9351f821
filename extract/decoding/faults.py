"""Telling faults in longact from bad videos, so that a broken installation is reported as such."""

import logging
import threading
import traceback
from collections.abc import Container, Iterable
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Self

from stores.clips import Clip, by_video
from stores.errors import LongactError, VideoError, first_line, listing

# If this many videos at the start of a job all hit a fault, the rest presumably would too.
FIRST_VIDEOS = 5

log = logging.getLogger("longact")

# A job decodes in several passes. This keeps a fault that recurs in each from being logged again.
_shown_origins: set[str] = set()


class DecoderFault(VideoError):
    """An unexpected exception in a decoder. Its video fails, although the file may be fine."""

    summary: str
    traceback: str
    origin: str
    """The exception's type and line, which are the same for every video that meets it."""

    @classmethod
    def of(cls, error: Exception) -> Self:
        """Keep the exception as text, because it may not survive pickling between processes."""
        summary = f"{type(error).__name__}: {first_line(error)}"
        fault = cls(f"longact hit an internal error while decoding it ({summary})")
        raised = traceback.extract_tb(error.__traceback__)[-1]
        fault.summary = summary
        fault.traceback = "".join(traceback.format_exception(error)).rstrip()
        fault.origin = f"{type(error).__name__} at {raised.filename}:{raised.lineno}"
        return fault


class FaultWatch:
    """Logs each fault once, and stops a job if its first videos all hit one.

    "First" is by starting order, because failures tend to finish first. Bad videos do not count,
    nor do the clips whose ids are in `failed_before`: otherwise the same few videos would stop
    every rerun.
    """

    _lock = threading.Lock()

    def __init__(self, clips: Iterable[Clip], failed_before: Container[str] = ()) -> None:
        self._clips = (clip for clip in clips if clip.id not in failed_before)
        self._bad: set[Path] = set()
        self._faulted: dict[Path, str] = {}

    def record(self, clip: Clip, error: VideoError) -> None:
        """Call this with every failure of the job, from any thread."""
        with self._lock:
            if isinstance(error, DecoderFault):
                if error.origin not in _shown_origins:
                    _shown_origins.add(error.origin)
                    log.error("%s\n%s", clip.failure_message(error), error.traceback)
                self._faulted[clip.video] = error.summary
            else:
                self._bad.add(clip.video)
            if not self._faulted:
                return
            counted = (video for video in self._videos if video not in self._bad)
            first = list(islice(counted, FIRST_VIDEOS))
            if all(video in self._faulted for video in first) and next(counted, None):
                summary = self._faulted[first[0]]
                heading = (
                    f"stopped, because longact hit an internal error ({summary}) in each of "
                    f"the first {len(first)} videos. If other videos work, leave these out:"
                )
                raise LongactError(listing(heading, list(map(str, first))))

    @cached_property
    def _videos(self) -> list[Path]:
        return [clips[0].video for clips in by_video(self._clips)]
