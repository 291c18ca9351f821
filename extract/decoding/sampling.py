"""Which frames of a video a clip's bursts are made of."""

import math
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Self

import numpy as np
from numpy.typing import NDArray

from extract.decoding.clock import usual_step
from extract.decoding.timeline import Timeline, duration_of, is_pause
from stores.clips import ROUNDING_SECONDS, STOP_OVERSHOOT_SECONDS, Clip, Footage
from stores.errors import VideoError
from stores.spec import FeatureSpec

# The largest fraction of a clip's segments that may be affected by damage.
MAX_LOST = 0.1
# Pauses in a recording are skipped if they take up more than this fraction of a clip.
MAX_PAUSED = 0.1
NO_FRAMES = np.empty(0, np.int64)


@dataclass(frozen=True, slots=True, kw_only=True)
class ClipSlice(Clip):
    """Some consecutive bursts of a clip, which are embedded and delivered on their own."""

    bursts: range
    is_last: bool
    """Whether the clip is expected to end within `bursts`."""

    @classmethod
    def of(cls, clip: Clip, index: int, count: int, size: int) -> Self:
        """Return slice `index` of the `count` slices, each of `size` bursts, that cover a clip."""
        bursts = range(index * size, (index + 1) * size)
        return cls(*_clip_fields(clip), bursts=bursts, is_last=index == count - 1)

    @property
    def clip(self) -> Clip:
        return Clip(*_clip_fields(self))


_clip_fields = attrgetter(*(field.name for field in fields(Clip)))


@dataclass(frozen=True)
class SampledBursts:
    """A clip's frame indices (segments x burst frames) and the time of each burst's first frame."""

    frames: NDArray[np.int64]
    times: NDArray[np.float64]
    footage: Footage
    gaps: NDArray[np.bool_]
    """Which segments are damaged, at a fixed stride. Each keeps its time, but its frames are those
    of the nearest undamaged segment."""


def sample_clip(timeline: Timeline, clip: Clip, spec: FeatureSpec) -> SampledBursts:
    """Choose the frames of all a clip's segments, avoiding the damage that the timeline records."""
    timeline.require_end_of(clip)
    times = timeline.times
    own_frames = clip_frames(times, clip, spec.fps)
    frames = _filling_a_burst(own_frames, spec.burst_frames)
    offsets = _burst_offsets(times[frames], spec)
    length = int(offsets[-1]) + 1
    starts = _starts(times, frames, length, spec, timeline.key_frames)
    first, last = int(frames[0]), int(frames[-1])
    seconds = float(times[own_frames[-1]] - times[first])
    own_rate = round((len(own_frames) - 1) / seconds, 3) if seconds else None
    footage = Footage(len(own_frames), spec.fps or own_rate, timeline.lost_seconds(first, last))

    intact_starts, gaps = starts, np.zeros(len(starts), bool)
    if (lost := timeline.lost[frames]).any():
        is_damaged = np.convolve(lost, np.ones(length), "valid") > 0
        candidates = starts if spec.stride else np.arange(len(is_damaged))
        # A few bursts may hit a short glitch by chance, so also consider every possible start.
        if (share := min(is_damaged[starts].mean(), is_damaged[candidates].mean())) > MAX_LOST:
            cause = f" ({timeline.cause})" if timeline.cause else ""
            raise VideoError(
                f"is damaged{cause}: {footage.lost_seconds:g} s are lost, the first at "
                f"{times[frames[lost.argmax()]]:.2f} s. That affects {share:.0%} of its segments, "
                f"and {MAX_LOST:.0%} is the limit; spans that avoid the damage can be used"
            )
        intact = candidates[~is_damaged[candidates]]
        intact_starts = intact[_nearest(intact, starts)]
        if spec.stride:
            gaps = is_damaged[starts]
        else:
            starts = intact_starts
    bursts = frames[intact_starts[:, None] + offsets]
    return SampledBursts(bursts, times[frames[starts]], footage, gaps)


def sample_bursts(
    times: NDArray[np.float64],
    clip: Clip,
    spec: FeatureSpec,
    key_frames: NDArray[np.int64] = NO_FRAMES,
) -> NDArray[np.int64]:
    """Return frame indices (segments x burst frames), given an undamaged video's frame times."""
    return sample_clip(Timeline(times, np.zeros(len(times), bool), key_frames), clip, spec).frames


def frames_within(times: NDArray[np.float64], clip: Clip) -> tuple[int, int]:
    """The clip's first frame, and the one after its last."""
    stop = math.inf if clip.stop_seconds is None else clip.stop_seconds
    first, end = np.searchsorted(times + ROUNDING_SECONDS, [clip.start_seconds, stop])
    return int(first), int(end)


def clip_frames(times: NDArray[np.float64], clip: Clip, fps: float | None) -> NDArray[np.int64]:
    """The clip's frames; with `fps`, the one on screen at each tick of that rate."""
    duration = duration_of(times)
    stop = duration if clip.stop_seconds is None else clip.stop_seconds
    if clip.start_seconds >= duration or stop > duration + STOP_OVERSHOOT_SECONDS:
        raise VideoError(f"the span {clip.span[1:]} s lies outside its {duration:.2f} seconds")
    first, end = frames_within(times, clip)
    if first == end:  # a span between two frames shows the earlier one
        return np.array([max(0, first - 1)])
    if fps is None:
        return np.arange(first, end)
    played = _without_pauses(np.append(times[first:end], min(stop, duration)))
    ticks = max(1, math.ceil((played[-1] - played[0] - 2 * ROUNDING_SECONDS) * fps))
    moments = played[0] + np.arange(ticks) / fps + 2 * ROUNDING_SECONDS
    return first + np.searchsorted(played[:-1], moments, "right") - 1


def _filling_a_burst(frames: NDArray[np.int64], length: int) -> NDArray[np.int64]:
    """A clip shorter than a burst is slowed down to fill one."""
    return frames[np.arange(length) * len(frames) // length] if len(frames) < length else frames


def _burst_offsets(times: NDArray[np.float64], spec: FeatureSpec) -> NDArray[np.int64]:
    """Where a burst's frames lie from its first, among a clip's frames, which are at `times`."""
    span = spec.burst_frames
    if spec.burst_seconds and len(times) > span:
        fps = spec.fps or (len(times) - 1) / np.ptp(_without_pauses(times))
        span = min(len(times), spec.burst_span(fps))
    return np.rint(np.linspace(0, span - 1, spec.burst_frames)).astype(np.int64)


def _starts(
    times: NDArray[np.float64],
    frames: NDArray[np.int64],
    length: int,
    spec: FeatureSpec,
    key_frames: NDArray[np.int64],
) -> NDArray[np.int64]:
    """Where in `frames` each burst starts, given that it reaches over `length` of them.

    Without a stride, the first burst starts on the clip's first frame, the last ends on its last,
    and the others start evenly in time between them.
    """
    possible = len(frames) - length + 1
    if spec.stride is not None:
        return np.arange(0, possible, spec.stride)
    if spec.fps is not None:
        return _spread(np.arange(possible) / spec.fps, spec.segments)
    starts = _spread(times[frames[:possible]], spec.segments)
    return _snapped(starts, key_frames - frames[0], possible) if spec.fast else starts


def _without_pauses(times: NDArray[np.float64]) -> NDArray[np.float64]:
    """Shorten each pause to one frame, so that bursts do not pile up on the frames beside it."""
    steps, usual = np.diff(times), usual_step(times)
    excess = np.where(is_pause(steps, usual), steps - usual, 0)
    if excess.sum() <= MAX_PAUSED * (times[-1] - times[0]):
        return times
    return times - np.concatenate([[0], np.cumsum(excess)])


def _spread(times: NDArray[np.float64], count: int) -> NDArray[np.int64]:
    """The indices of `count` frames spread evenly over `times`. A single one is in the middle."""
    last = len(times) - 1
    shares = np.linspace(0, 1, count) if count > 1 else np.array([0.5])
    steady = np.linspace(times[0], times[-1], len(times))
    # At a constant rate, count frames, so that a container's rounding cannot move a burst.
    if np.abs(times - steady).max() <= 2 * ROUNDING_SECONDS:
        indices = shares * last
    else:
        times = _without_pauses(times)
        targets = times[0] + shares * (times[-1] - times[0])
        indices = np.interp(targets, times, np.arange(len(times)))
    return np.rint(indices).astype(np.int64)


def _snapped(
    starts: NDArray[np.int64], keys: NDArray[np.int64], possible: int
) -> NDArray[np.int64]:
    """Move each start to its nearest keyframe, unless another start is at least as near to it."""
    keys = keys[(keys >= 0) & (keys < possible)]
    if not len(keys):
        return starts
    nearest = keys[_nearest(keys, starts)]
    halfway = np.concatenate([[-np.inf], (starts[:-1] + starts[1:]) / 2, [np.inf]])
    return np.where((halfway[:-1] < nearest) & (nearest < halfway[1:]), nearest, starts)


def _nearest(ascending: NDArray[np.int64], wanted: NDArray[np.int64]) -> NDArray[np.intp]:
    return np.searchsorted((ascending[:-1] + ascending[1:]) / 2, wanted)
