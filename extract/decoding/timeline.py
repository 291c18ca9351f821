"""What is known of a video's frames: when each is shown, and which are lost to damage."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from extract.decoding.clock import usual_step
from stores.clips import ROUNDING_SECONDS, Clip
from stores.errors import VideoError

# A longer hole beside damage is taken for a pause in the recording.
LONGEST_HOLE_SECONDS = 600.0
MISSING = -1


@dataclass(frozen=True)
class Timeline:
    times: NDArray[np.float64]
    """The time of every frame, in seconds from the first."""
    lost: NDArray[np.bool_]
    """The frames known to be missing or damaged, or to be predicted from such a frame."""
    key_frames: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    """The keyframes, which are cheap to seek to. Empty if the reader does not seek."""
    is_cut_short: bool = False
    """Whether the file states that it goes on past these frames."""
    cause: str = ""
    """A description of the first loss for error messages, if more is known than its time."""

    def require_end_of(self, clip: Clip) -> None:
        """Raise VideoError if the clip extends into the missing end of a truncated file."""
        held = duration_of(self.times) + ROUNDING_SECONDS
        if self.is_cut_short and (clip.stop_seconds is None or clip.stop_seconds > held):
            seconds = f"{math.floor(held * 100) / 100:.2f}"
            raise VideoError(
                f"is cut short: it states more than the {seconds} seconds that it holds. Copy it "
                f"again, or use that part by giving it a 'stop' of {seconds} in a manifest"
            )

    def lost_seconds(self, first: int, last: int) -> float:
        """The seconds lost from frame `first` to `last`, not counting pauses after lost frames."""
        lost = first + np.flatnonzero(self.lost[first : last + 1])
        if not len(lost):
            return 0.0
        step = usual_step(self.times)
        steps = np.diff(self.times, append=self.times[-1] + step)[lost]
        return round(float(np.where(is_pause(steps, step), step, steps).sum()), 3)


def duration_of(times: NDArray[np.float64]) -> float:
    """The last frame is taken to last as long as the one before it."""
    return float(2 * times[-1] - times[-2]) if len(times) > 1 else ROUNDING_SECONDS


def is_pause(steps: NDArray[np.float64], usual: float) -> NDArray[np.bool_]:
    """Which steps between frames are a break in the recording, and not just a low frame rate."""
    return steps > max(1.0, 10 * usual)


def with_missing_frames(
    times: NDArray[np.float64], lost: NDArray[np.bool_]
) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Fill the holes that damage left, at the usual rate, so that the loss can be counted.

    Returns the new times and, for each, the frame's index in `times` or MISSING.
    """
    indices = np.arange(len(times))
    if not lost.any() or not (step := usual_step(times)):
        return times, indices
    steps = np.diff(times)
    is_hole = (lost[:-1] | lost[1:]) & (steps <= LONGEST_HOLE_SECONDS)
    counts = np.where(is_hole, np.rint(steps / step).clip(1), 1).astype(np.intp)
    new_indices = np.concatenate([[0], np.cumsum(counts)])
    origins = np.full(new_indices[-1] + 1, MISSING, np.intp)
    origins[new_indices] = indices
    return np.interp(np.arange(len(origins)), new_indices, times), origins
