"""Decoding all the clips of one video in a single pass, as a stream of messages."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cache

import av
import numpy as np
from numpy.typing import NDArray

from extract.decoding.counting import CountingReader
from extract.decoding.index import index_packets
from extract.decoding.pictures import PictureMaker
from extract.decoding.reader import Reader
from extract.decoding.sampling import ClipSlice, SampledBursts, frames_within, sample_clip
from extract.decoding.seeking import MisleadingTimestamps, SeekingReader
from extract.decoding.stills import open_stills
from extract.decoding.timeline import Timeline
from extract.decoding.video import Video
from stores.clips import Clip, Footage
from stores.errors import VideoError
from stores.spec import FeatureSpec
from stores.video_files import holds_stills

# Timing a video's frames reads all of it, so the length of a longer one is taken from its header.
LONGEST_TIMED_SECONDS = 120


@dataclass(frozen=True)
class DecodingPlan:
    """Says which frames will follow. A later plan replaces it, and the pictures start again."""

    by_clip: dict[Clip, SampledBursts | VideoError]


@dataclass(frozen=True)
class Picture:
    """A sampled frame. Each is sent once, in ascending order, however many bursts share it."""

    frame: int
    pixels: NDArray[np.uint8]


def decode_clips(
    clips: Sequence[Clip],
    spec: FeatureSpec,
    threads: int = 1,
    on_packet: Callable[[], None] = lambda: None,
) -> Iterator[DecodingPlan | Picture]:
    """Decode clips that share a video and region. Raises VideoError if the whole video fails."""
    return reading(clips, on_packet, lambda reader: _decode(reader, clips, spec), threads)


def frame_times(
    clips: Sequence[Clip], on_packet: Callable[[], None] = lambda: None
) -> Iterator[Timeline]:
    """Yield one message: the timeline of the clips' video."""
    return reading(clips, on_packet, lambda reader: iter([reader.timeline]), check_end=True)


def frame_times_if_in_doubt(
    clips: Sequence[Clip], on_packet: Callable[[], None] = lambda: None
) -> Iterator[Timeline]:
    """Like `frame_times`, but yield nothing if every span is within the header's duration."""
    if not holds_stills(clips[0].video):
        with closing(Video(clips[0].video)) as video:
            if all((c.stop_seconds or c.start_seconds) < video.stated_seconds for c in clips):
                return
    yield from frame_times(clips, on_packet)


def allows_seeking(
    clips: Sequence[Clip], on_packet: Callable[[], None] = lambda: None
) -> Iterator[bool]:
    """Yield one message: whether a part of the clips' video can be decoded without the rest."""
    if holds_stills(clips[0].video):
        yield clips[0].video.is_dir()
        return
    with _as_video_errors(), closing(Video(clips[0].video, on_packet=on_packet)) as video:
        yield index_packets(video).allows_seeking


def rough_lengths(
    clips: Sequence[Clip], on_packet: Callable[[], None] = lambda: None
) -> Iterator[Footage]:
    """Yield about how many frames each of a video's clips has, without reading a long video."""
    seconds = fps = 0.0
    if not holds_stills(clips[0].video):
        with closing(Video(clips[0].video)) as video:
            seconds, fps = video.stated_seconds, float(video.stream.average_rate or 0)
    if seconds > LONGEST_TIMED_SECONDS and fps:
        for clip in clips:
            stop = min(clip.stop_seconds or math.inf, seconds)
            yield Footage(round((stop - clip.start_seconds) * fps), fps)
        return
    for timeline in frame_times(clips, on_packet):
        times = timeline.times
        rate = (len(times) - 1) / float(times[-1]) if times[-1] else None
        for first, end in (frames_within(times, clip) for clip in clips):
            yield Footage(end - first, rate)


def reading[T](
    clips: Sequence[Clip],
    on_packet: Callable[[], None],
    use: Callable[[Reader], Iterator[T]],
    threads: int = 1,
    check_end: bool = False,
) -> Iterator[T]:
    with _as_video_errors():
        if holds_stills(clips[0].video):
            with open_stills(clips, on_packet) as stills:
                yield from use(stills)
            return
        with closing(Video(clips[0].video, threads, on_packet)) as video:
            index = index_packets(video)
            try:
                yield from use(SeekingReader(video, index, check_end))
            except MisleadingTimestamps:
                yield from use(CountingReader(video, index))


@contextmanager
def _as_video_errors() -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        raise VideoError(f"cannot be decoded ({error.strerror})") from error
    except OSError as error:
        raise VideoError(f"cannot be read ({error.strerror})") from error


def _decode(
    reader: Reader, clips: Sequence[Clip], spec: FeatureSpec
) -> Iterator[DecodingPlan | Picture]:
    """Decode only the sampled frames. On meeting damage, find all of it and sample again."""
    make_picture = PictureMaker(spec, clips[0].region or spec.region)

    def pictures(samples: DecodingPlan) -> Generator[Picture, None, VideoError | None]:
        """Yield the plan's pictures. Returns the error if damage stops it early."""
        is_wanted = np.zeros(len(reader.timeline.times), bool)
        for sample in samples.by_clip.values():
            if isinstance(sample, SampledBursts):
                is_wanted[sample.frames] = True
        indices = np.flatnonzero(is_wanted)
        for index, frame in zip(indices.tolist(), reader.read(indices), strict=True):
            if isinstance(frame, VideoError):
                return frame
            yield Picture(index, make_picture(frame, reader.pixel_aspect))
        return None

    samples = DecodingPlan(_sample(reader.timeline, clips, spec))
    # If a clip's length differs from the planned one, damage may be why, so look for it first.
    if not any(isinstance(sample, _OtherLength) for sample in samples.by_clip.values()):
        yield samples
        if not (yield from pictures(samples)):
            return
    times = reader.timeline.times
    firsts, ends = zip(*(frames_within(times, clip) for clip in clips), strict=True)
    # A span between two frames shows the one before it.
    reader.find_damage(max(0, min(firsts) - 1), max(ends) - 1)
    yield (samples := DecodingPlan(_sample(reader.timeline, clips, spec)))
    if damage := (yield from pictures(samples)):  # the file has changed meanwhile
        raise damage


class _OtherLength(VideoError):
    """A clip has more or fewer bursts than its slices were planned for."""


def _sample(
    timeline: Timeline, clips: Sequence[Clip], spec: FeatureSpec
) -> dict[Clip, SampledBursts | VideoError]:
    @cache  # the slices of a long clip share it
    def of_clip(clip: Clip) -> SampledBursts | VideoError:
        try:
            return sample_clip(timeline, clip, spec)
        except VideoError as error:
            return error

    def of_slice(wanted: ClipSlice) -> SampledBursts | VideoError:
        if isinstance(sample := of_clip(wanted.clip), VideoError):
            return sample
        first, stop = wanted.bursts.start, wanted.bursts.stop
        if len(sample.frames) <= first or (len(sample.frames) <= stop) != wanted.is_last:
            return _OtherLength("its decoded length differs from the length that its packets imply")
        gaps = sample.gaps[first:stop]
        footage = replace(sample.footage, gaps=tuple((first + np.flatnonzero(gaps)).tolist()))
        return SampledBursts(sample.frames[first:stop], sample.times[first:stop], footage, gaps)

    return {
        clip: of_slice(clip) if isinstance(clip, ClipSlice) else of_clip(clip) for clip in clips
    }
