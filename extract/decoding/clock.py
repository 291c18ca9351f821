"""From a file's timestamps, which may be absent, repeated or broken, to each frame's time."""

import numpy as np
from numpy.typing import NDArray

# No codec reorders a frame by more than this many frames, so a larger shift is a clock restart.
MAX_REORDERED = 64
# As FFmpeg's `-dts_delta_threshold`: a longer jump is a discontinuity, not time that passed.
JUMP_SECONDS = 10.0


def is_one_clock(pts: NDArray[np.int64]) -> bool:
    """Whether the timestamps are distinct and in order, apart from the codec's reordering."""
    order = np.argsort(pts)
    displacement = np.abs(order - np.arange(len(pts))).max()
    return bool(displacement <= MAX_REORDERED and (np.diff(pts[order]) > 0).all())


def usual_step(times: NDArray[np.float64]) -> float:
    """The median time between frames. Of two middle values, it takes the lower."""
    steps = np.diff(times)
    middle = (len(steps) - 1) // 2
    return float(np.partition(steps, middle)[middle]) if len(steps) else 0.0


def steady_times(
    stamps: NDArray[np.float64], tick_seconds: float, may_jump: bool, step: float | None = None
) -> NDArray[np.float64]:
    """Return ascending seconds from the first frame, given timestamps in display order.

    A frame whose timestamp is NaN, repeated or out of order is put `step` ticks after the previous
    one. So is a frame at which the clock restarts or, if `may_jump` is set, jumps ahead.
    """
    indices = np.arange(len(stamps))
    known = indices[~np.isnan(stamps)]
    if not (np.diff(stamps[known]) > 0).all():
        known = known[_is_in_line(stamps[known])]
    if not len(known):
        return indices * (step or 0) * tick_seconds
    steps, frames_apart = np.diff(stamps[known]), np.diff(known)
    step = step or usual_step(stamps)
    jumps = steps < 0
    if may_jump:
        jumps |= (steps - frames_apart * step) * tick_seconds > JUMP_SECONDS
    steps[jumps] = frames_apart[jumps] * step
    ticks = np.concatenate([[0], np.cumsum(steps)])
    if len(known) < len(stamps):
        before = (np.searchsorted(known, indices, "right") - 1).clip(0)
        extrapolated = ticks[before] + (indices - known[before]) * step
        # An extrapolated time must not pass that of the next frame with a timestamp.
        ticks = np.minimum(extrapolated, np.interp(indices, known, ticks, right=np.inf))
    return (ticks - ticks[0]) * tick_seconds


def _is_in_line(stamps: NDArray[np.float64]) -> NDArray[np.bool_]:
    """False for a repeated timestamp, and for a single outlier between two ordered neighbours."""
    before, own, after = stamps[:-2], stamps[1:-1], stamps[2:]
    in_line = np.ones(len(stamps), bool)
    in_line[1:-1] = (before >= after) | ((before <= own) & (own <= after))
    kept = np.flatnonzero(in_line)
    in_line[kept[1:]] = np.diff(stamps[kept]) != 0
    return in_line
