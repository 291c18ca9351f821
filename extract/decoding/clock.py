"""From a file's timestamps, which may be absent, repeated or broken, to each frame's time."""

import numpy as np
from numpy.typing import NDArray

# No codec shows a frame this many places from where it decodes it; a restarted clock does.
MOST_REORDERED = 64
# FFmpeg's `-dts_delta_threshold`: a clock that runs this far ahead has been set, not run.
JUMP_SECONDS = 10.0


def is_one_clock(pts: NDArray[np.int64]) -> bool:
    """Whether the timestamps are distinct and in order, apart from the codec's reordering."""
    order = np.argsort(pts)
    displacement = np.abs(order - np.arange(len(pts))).max()
    return bool(displacement <= MOST_REORDERED and (np.diff(pts[order]) > 0).all())


def usual_step(times: NDArray[np.float64]) -> float:
    """The median time from one frame to the next; of two in the middle, the shorter."""
    steps = np.diff(times)
    middle = (len(steps) - 1) // 2
    return float(np.partition(steps, middle)[middle]) if len(steps) else 0.0


def steady_times(
    stamps: NDArray[np.float64], tick_seconds: float, may_jump: bool, step: float | None = None
) -> NDArray[np.float64]:
    """Ascending seconds from the first frame, given the stamps of the frames as they are shown.

    A frame whose stamp is NaN, repeated or astray follows the one before it by `step` ticks, and
    so does a frame at which the clock restarts or, if it `may_jump`, leaps ahead.
    """
    places = np.arange(len(stamps))
    known = places[~np.isnan(stamps)]
    if not (np.diff(stamps[known]) > 0).all():
        known = known[_is_in_line(stamps[known])]
    if not len(known):
        return places * (step or 0) * tick_seconds
    steps, frames_apart = np.diff(stamps[known]), np.diff(known)
    step = step or usual_step(stamps)
    jumps = steps < 0
    if may_jump:
        jumps |= (steps - frames_apart * step) * tick_seconds > JUMP_SECONDS
    steps[jumps] = frames_apart[jumps] * step
    ticks = np.concatenate([[0], np.cumsum(steps)])
    if len(known) < len(stamps):
        before = (np.searchsorted(known, places, "right") - 1).clip(0)
        counted_on = ticks[before] + (places - known[before]) * step
        # Counting on must not overtake the next frame that has a stamp.
        ticks = np.minimum(counted_on, np.interp(places, known, ticks, right=np.inf))
    return (ticks - ticks[0]) * tick_seconds


def _is_in_line(stamps: NDArray[np.float64]) -> NDArray[np.bool_]:
    """False for a repeat, and for a lone stamp that is not between two neighbours in order."""
    before, own, after = stamps[:-2], stamps[1:-1], stamps[2:]
    in_line = np.ones(len(stamps), bool)
    in_line[1:-1] = (before >= after) | ((before <= own) & (own <= after))
    kept = np.flatnonzero(in_line)
    in_line[kept[1:]] = np.diff(stamps[kept]) != 0
    return in_line
