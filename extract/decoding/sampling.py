"""Which frames of a video a clip's bursts are made of."""

import math

import numpy as np
from numpy.typing import NDArray

from stores.clips import Clip, Footage
from stores.errors import VideoError
from stores.spec import FeatureSpec

# Published annotations overshoot their videos by up to 1.6 seconds.
STOP_OVERSHOOT_SECONDS = 2.0
# Matroska rounds timestamps to milliseconds, and people round the times that they type.
ROUNDING_SECONDS = 0.0006
NO_FRAMES = np.empty(0, np.int64)


def sample_bursts(
    times: NDArray[np.float64],
    clip: Clip,
    spec: FeatureSpec,
    key_frames: NDArray[np.int64] = NO_FRAMES,
) -> NDArray[np.int64]:
    """Frame numbers, positions x burst_frames, given the time of every frame of the video.

    Without a stride, the first burst starts on the clip's first frame, the last ends on its last,
    and the others start evenly in time between them. A clip shorter than a burst is slowed down
    to fill one.
    """
    frames, length = _timeline(times, clip, spec.fps), spec.burst_frames
    if len(frames) < length:
        frames = frames[np.arange(length) * len(frames) // length]
    possible = len(frames) - length + 1
    if spec.stride is not None:
        starts = np.arange(0, possible, spec.stride)
    elif spec.fps is not None:
        starts = _spread(np.arange(possible) / spec.fps, spec.segments)
    else:
        starts = _spread(times[frames[:possible]], spec.segments)
        if spec.fast:
            starts = _snapped(starts, key_frames - frames[0], possible)
    return frames[starts[:, None] + np.arange(length)]


def measure_footage(times: NDArray[np.float64], clip: Clip, spec: FeatureSpec) -> Footage:
    frames = _timeline(times, clip, spec.fps)
    seconds = float(times[frames[-1]] - times[frames[0]])
    own_rate = round((len(frames) - 1) / seconds, 3) if seconds else None
    return Footage(len(frames), spec.fps or own_rate)


def duration_of(times: NDArray[np.float64]) -> float:
    """The last frame is taken to last as long as the one before it."""
    return float(2 * times[-1] - times[-2]) if len(times) > 1 else ROUNDING_SECONDS


def _timeline(times: NDArray[np.float64], clip: Clip, fps: float | None) -> NDArray[np.int64]:
    """The clip's frames; with `fps`, the one on screen at each tick of that rate."""
    duration = duration_of(times)
    stop = duration if clip.stop_seconds is None else clip.stop_seconds
    if clip.start_seconds >= duration or stop > duration + STOP_OVERSHOOT_SECONDS:
        raise VideoError(f"the span {clip.span[1:]} s lies outside its {duration:.2f} seconds")
    first, end = np.searchsorted(times + ROUNDING_SECONDS, [clip.start_seconds, stop]).tolist()
    if clip.stop_seconds is None:
        end = len(times)
    if first == end:  # a span between two frames shows the earlier one
        return np.array([max(0, first - 1)])
    if fps is None:
        return np.arange(first, end)
    ticks = max(1, math.ceil((min(stop, duration) - times[first] - 2 * ROUNDING_SECONDS) * fps))
    moments = times[first] + np.arange(ticks) / fps + 2 * ROUNDING_SECONDS
    return np.minimum(np.searchsorted(times, moments, "right") - 1, end - 1)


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


def _snapped(
    starts: NDArray[np.int64], keys: NDArray[np.int64], possible: int
) -> NDArray[np.int64]:
    """Move each start to its nearest keyframe, unless that is as near to another start."""
    keys = keys[(keys >= 0) & (keys < possible)]
    if not len(keys):
        return starts
    nearest = keys[np.searchsorted((keys[:-1] + keys[1:]) / 2, starts)]
    halfway = np.concatenate([[-np.inf], (starts[:-1] + starts[1:]) / 2, [np.inf]])
    return np.where((halfway[:-1] < nearest) & (nearest < halfway[1:]), nearest, starts)
