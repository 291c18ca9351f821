"""Decoding all the clips of one video in a single pass, as a stream of messages."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeVar

import av
import numpy as np
from numpy.typing import NDArray

from extract.decoding.frame_folder import FrameFolderReader
from extract.decoding.index import MisleadingTimestamps
from extract.decoding.pictures import PictureMaker
from extract.decoding.readers import CountingReader, Reader, SeekingReader
from extract.decoding.sampling import measure_footage, sample_bursts
from extract.decoding.video import Video
from stores.clips import Clip, Footage
from stores.errors import VideoError
from stores.spec import FeatureSpec


@dataclass(frozen=True)
class Sample:
    """A clip's frame numbers (segments x burst) and the time of each burst's first frame."""

    frames: NDArray[np.int64]
    times: NDArray[np.float64]
    footage: Footage


@dataclass(frozen=True)
class Samples:
    """Announces the pictures that follow. A second one starts the video afresh."""

    of_clips: dict[Clip, Sample | VideoError]


@dataclass(frozen=True)
class Picture:
    """Each sampled frame comes once, in ascending order, however many bursts share it."""

    frame: int
    pixels: NDArray[np.uint8] | VideoError


T = TypeVar("T")


def decode_clips(
    clips: Sequence[Clip],
    spec: FeatureSpec,
    threads: int = 1,
    on_packet: Callable[[], None] = lambda: None,
) -> Iterator[Samples | Picture]:
    """The clips share one video. Raises VideoError if the video as a whole is at fault."""
    return _reading(clips, threads, on_packet, lambda reader: _decode(reader, clips, spec))


def frame_times(
    clips: Sequence[Clip], on_packet: Callable[[], None] = lambda: None
) -> Iterator[NDArray[np.float64]]:
    """One message: the time of every frame of the clips' video."""
    return _reading(clips, 1, on_packet, lambda reader: iter([reader.times]))


def frame_times_if_in_doubt(
    clips: Sequence[Clip], on_packet: Callable[[], None] = lambda: None
) -> Iterator[NDArray[np.float64]]:
    """As `frame_times`, but no message if the header has room for every span."""
    if not clips[0].video.is_dir():
        with closing(Video(clips[0].video)) as video:
            if all((c.stop_seconds or c.start_seconds) < video.stated_seconds for c in clips):
                return
    yield from frame_times(clips, on_packet)


def _reading(
    clips: Sequence[Clip],
    threads: int,
    on_packet: Callable[[], None],
    use: Callable[[Reader], Iterator[T]],
) -> Iterator[T]:
    try:
        if clips[0].video.is_dir():
            yield from use(FrameFolderReader(clips, on_packet))
            return
        with closing(Video(clips[0].video, threads, on_packet)) as video:
            try:
                yield from use(SeekingReader(video))
            except MisleadingTimestamps:
                yield from use(CountingReader(video))
    except av.FFmpegError as error:
        raise VideoError(f"cannot be decoded ({error.strerror})") from error
    except OSError as error:
        raise VideoError(f"cannot be read ({error.strerror})") from error


def _decode(
    reader: Reader, clips: Sequence[Clip], spec: FeatureSpec
) -> Iterator[Samples | Picture]:
    @cache  # the parts of a long clip share it
    def bursts_of(whole: Clip) -> tuple[NDArray[np.int64], Footage]:
        bursts = sample_bursts(reader.times, whole, spec, reader.key_frames)
        return bursts, measure_footage(reader.times, whole, spec)

    samples: dict[Clip, Sample | VideoError] = {}
    is_wanted = np.zeros(len(reader.times), bool)
    for clip in clips:
        try:
            bursts, footage = bursts_of(replace(clip, part=0))
            if math.ceil(len(bursts) / spec.segments) != clip.parts:
                raise VideoError("it decodes to another length than its packets promise")
        except VideoError as error:
            samples[clip] = error
        else:
            frames = bursts[clip.part * spec.segments :][: spec.segments]
            samples[clip] = Sample(frames, reader.times[frames[:, 0]], footage)
            is_wanted[frames] = True
    yield Samples(samples)
    make_picture, numbers = PictureMaker(spec), np.flatnonzero(is_wanted)
    for number, frame in zip(map(int, numbers), reader.read(numbers), strict=True):
        if isinstance(frame, VideoError):
            yield Picture(number, frame)
        else:
            yield Picture(number, make_picture(frame, reader.pixel_aspect))
