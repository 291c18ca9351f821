"""Putting a video's pictures together into bursts, and the bursts' features into clips."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from extract.decoding.frames import Picture, Sample, Samples
from stores.clips import Clip, Footage
from stores.errors import VideoError


@dataclass(frozen=True)
class ClipFeatures:
    clip: Clip
    features: NDArray[np.float16]  # segments x height x width x channels
    times: NDArray[np.float64]
    footage: Footage


@dataclass(frozen=True)
class ClipFailure:
    clip: Clip
    cause: VideoError


Result = ClipFeatures | ClipFailure


class OpenClip:
    """A clip whose bursts are on their way through the network, in any order and thread."""

    def __init__(self, clip: Clip, sample: Sample) -> None:
        self.clip = clip
        self._times, self._footage = sample.times, sample.footage
        self._maps: dict[int, NDArray[np.float16]] = {}
        self._lock = threading.Lock()

    def fill(self, position: int, feature_map: NDArray[np.float16]) -> Result | None:
        """Record one position; the call that completes the clip gets the result."""
        with self._lock:
            self._maps[position] = feature_map
            if len(self._maps) < len(self._times):
                return None
        features = np.stack([self._maps.pop(position) for position in range(len(self._times))])
        # Infinity and NaN have all exponent bits set. NumPy's own test is slow on float16.
        if (features.view(np.uint16) & 0x7FFF).max() >= 0x7C00:
            return ClipFailure(self.clip, VideoError("its features do not fit in half precision"))
        return ClipFeatures(self.clip, features, self._times, self._footage)


@dataclass(frozen=True)
class Burst:
    """Frames to embed once, and every (clip, position) that they stand at."""

    pictures: list[NDArray[np.uint8]]
    places: list[tuple[OpenClip, int]]


def assemble_bursts(
    clips: Sequence[Clip], messages: Iterator[Samples | Picture]
) -> Iterator[Burst | ClipFailure]:
    """Each of one video's clips gets either all its bursts or one failure."""
    assembler = _Assembler(clips)
    try:
        for message in messages:
            if isinstance(message, Samples):
                yield from assembler.expect(message)
            else:
                yield from assembler.take(message)
    except VideoError as error:
        yield from assembler.fail(clips, error)


class _Assembler:
    def __init__(self, clips: Sequence[Clip]) -> None:
        # Only clips that have neither failed nor had all their bursts.
        self._bursts_to_come = dict.fromkeys(clips, 0)
        self._ending_at: dict[int, dict[tuple[int, ...], list[tuple[OpenClip, int]]]] = {}
        self._recent: dict[int, NDArray[np.uint8] | VideoError] = {}
        self._longest_burst = 0  # in frames of the video

    def expect(self, samples: Samples) -> Iterator[ClipFailure]:
        self._ending_at = defaultdict(lambda: defaultdict(list))
        self._recent = {}
        for clip in list(self._bursts_to_come):
            if isinstance(sample := samples.of_clips[clip], VideoError):
                yield from self.fail([clip], sample)
                continue
            self._bursts_to_come[clip] = len(sample.frames)
            self._longest_burst = max(self._longest_burst, int(np.ptp(sample.frames, axis=1).max()))
            opened = OpenClip(clip, sample)
            for position, frames in enumerate(sample.frames.tolist()):
                self._ending_at[frames[-1]][tuple(frames)].append((opened, position))

    def take(self, picture: Picture) -> Iterator[Burst | ClipFailure]:
        self._recent[picture.frame] = picture.pixels
        while (oldest := next(iter(self._recent))) < picture.frame - self._longest_burst:
            del self._recent[oldest]
        for frames, places in self._ending_at.pop(picture.frame, {}).items():
            pictures = []
            for frame in frames:
                if isinstance(pixels := self._recent[frame], VideoError):
                    yield from self.fail([opened.clip for opened, _ in places], pixels)
                else:
                    pictures.append(pixels)
            if live := [place for place in places if place[0].clip in self._bursts_to_come]:
                yield Burst(pictures, live)
            for opened, _ in live:
                self._bursts_to_come[opened.clip] -= 1
                if not self._bursts_to_come[opened.clip]:
                    del self._bursts_to_come[opened.clip]

    def fail(self, clips: Sequence[Clip], error: VideoError) -> Iterator[ClipFailure]:
        for clip in clips:
            if self._bursts_to_come.pop(clip, None) is not None:
                yield ClipFailure(clip, error)
