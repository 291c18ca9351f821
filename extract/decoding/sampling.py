"""Which frames of a video a clip's bursts are made of."""

import numpy as np
from numpy.typing import NDArray

from stores.clips import Clip
from stores.errors import VideoError

# Published annotations overshoot their videos by up to 1.6 seconds.
STOP_OVERSHOOT_SECONDS = 2.0
# Matroska rounds timestamps to milliseconds, and people round the times that they type.
ROUNDING_SECONDS = 0.0006


def sample_bursts(
    times: NDArray[np.float64], clip: Clip, segments: int, burst_frames: int
) -> NDArray[np.int64]:
    """Frame numbers, segments x burst_frames, given the time of every frame of the video.

    The first burst starts on the clip's first frame, the last ends on its last, and the others
    start evenly in time between them. A clip shorter than a burst is slowed down to fill one.
    """
    first, end = _frame_range(times, clip)
    count = end - first
    if count < burst_frames:
        return np.tile(first + np.arange(burst_frames) * count // burst_frames, (segments, 1))
    starts = _spread(times[first : end - burst_frames + 1], segments)
    return first + starts[:, None] + np.arange(burst_frames)


def _frame_range(times: NDArray[np.float64], clip: Clip) -> tuple[int, int]:
    last_frame_seconds = times[-1] - times[-2] if len(times) > 1 else ROUNDING_SECONDS
    duration = times[-1] + last_frame_seconds
    stop = duration if clip.stop_seconds is None else clip.stop_seconds
    if clip.start_seconds >= duration or stop > duration + STOP_OVERSHOOT_SECONDS:
        raise VideoError(f"the span {clip.span[1:]} s lies outside its {duration:.2f} seconds")
    first, end = np.searchsorted(times + ROUNDING_SECONDS, [clip.start_seconds, stop]).tolist()
    if clip.stop_seconds is None:
        end = len(times)
    # A span between two frames shows the earlier one.
    return (first, end) if first < end else (max(0, first - 1), max(1, first))


def _spread(times: NDArray[np.float64], count: int) -> NDArray[np.int64]:
    """Positions of `count` frames evenly spread over `times`; a single one is the middle."""
    last = len(times) - 1
    shares = np.linspace(0, 1, count) if count > 1 else np.array([0.5])
    steady = np.linspace(times[0], times[-1], len(times))
    # At a constant rate, count frames, so that a container's rounding cannot move a burst.
    if np.abs(times - steady).max() <= 2 * ROUNDING_SECONDS:
        positions = shares * last
    else:
        targets = times[0] + shares * (times[-1] - times[0])
        positions = np.interp(targets, times, np.arange(len(times)))
    return np.rint(positions).astype(np.int64)
