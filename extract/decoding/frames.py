"""Decoding all the clips of one video in a single pass, as a stream of messages."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

import av
import numpy as np
from numpy.typing import NDArray

from extract.decoding.index import MisleadingTimestamps
from extract.decoding.pictures import PictureMaker
from extract.decoding.readers import CountingReader, Reader, SeekingReader
from extract.decoding.sampling import sample_bursts
from extract.decoding.video import Video
from stores.clips import Clip
from stores.errors import VideoError
from stores.spec import FeatureSpec


@dataclass(frozen=True)
class Sample:
    """A clip's frame numbers (segments x burst) and the time of each burst's first frame."""

    frames: NDArray[np.int64]
    times: NDArray[np.float64]


@dataclass(frozen=True)
class Samples:
    """Announces the pictures that follow. A second one starts the video afresh."""

    of_clips: dict[Clip, Sample | VideoError]


@dataclass(frozen=True)
class Picture:
    """Each sampled frame comes once, in ascending order, however many bursts share it."""

    frame: int
    pixels: NDArray[np.uint8] | VideoError


def decode_clips(
    clips: Sequence[Clip],
    spec: FeatureSpec,
    threads: int = 1,
    on_packet: Callable[[], None] = lambda: None,
) -> Iterator[Samples | Picture]:
    """The clips share one video. Raises VideoError if the video as a whole is at fault."""
    try:
        with closing(Video(clips[0].video, threads, on_packet)) as video:
            try:
                yield from _decode(video, SeekingReader(video), clips, spec)
            except MisleadingTimestamps:
                yield from _decode(video, CountingReader(video), clips, spec)
    except av.FFmpegError as error:
        raise VideoError(f"cannot be decoded ({error.strerror})") from error


def _decode(
    video: Video, reader: Reader, clips: Sequence[Clip], spec: FeatureSpec
) -> Iterator[Samples | Picture]:
    samples: dict[Clip, Sample | VideoError] = {}
    wanted: set[int] = set()
    for clip in clips:
        try:
            frames = sample_bursts(reader.times, clip, spec.segments, spec.burst_frames)
        except VideoError as error:
            samples[clip] = error
        else:
            samples[clip] = Sample(frames, reader.times[frames[:, 0]])
            wanted.update(frames.ravel().tolist())
    yield Samples(samples)
    make_picture = PictureMaker(spec)
    numbers = sorted(wanted)
    for number, frame in zip(numbers, reader.read(np.array(numbers, np.int64)), strict=True):
        if isinstance(frame, VideoError):
            yield Picture(number, frame)
        else:
            yield Picture(number, make_picture(frame, video.pixel_aspect))
