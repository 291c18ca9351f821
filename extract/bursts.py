"""Assembling a video's pictures into bursts, and the bursts' feature maps into clips."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from extract.decoding.frames import DecodingPlan, Picture
from extract.decoding.sampling import SampledBursts
from stores.clips import Clip, Footage
from stores.errors import VideoError


@dataclass(frozen=True)
class ClipFeatures:
    clip: Clip
    features: NDArray[np.float16]  # segments x height x width x channels; all NaN at a gap
    times: NDArray[np.float64]
    footage: Footage


@dataclass(frozen=True)
class ClipFailure:
    clip: Clip
    cause: VideoError


Result = ClipFeatures | ClipFailure


class OpenClip:
    """Collects a clip's feature maps, which may arrive in any order and from any thread."""

    def __init__(self, clip: Clip, sample: SampledBursts) -> None:
        self.clip = clip
        self._sample = sample
        # If every segment is a gap, one burst is still embedded, to learn a feature map's shape.
        self.segments: list[int] = np.flatnonzero(~sample.gaps).tolist() or [0]
        self._maps: dict[int, NDArray[np.float16]] = {}
        self._lock = threading.Lock()

    def fill(self, segment: int, feature_map: NDArray[np.float16]) -> Result | None:
        """Record one segment's feature map. Returns the result if that completes the clip."""
        with self._lock:
            self._maps[segment] = feature_map
            if len(self._maps) < len(self.segments):
                return None
        sample = self._sample
        features = np.stack([self._maps.pop(n, feature_map) for n in range(len(sample.times))])
        # Infinity and NaN have all exponent bits set. NumPy's own test is slow on float16.
        if (features.view(np.uint16) & 0x7FFF).max() >= 0x7C00:
            return ClipFailure(self.clip, VideoError("its features do not fit in half precision"))
        features[sample.gaps] = np.nan
        return ClipFeatures(self.clip, features, sample.times, sample.footage)


@dataclass(frozen=True)
class Burst:
    """Frames that are embedded once, and every (clip, segment index) that uses their features."""

    pictures: list[NDArray[np.uint8]]
    destinations: list[tuple[OpenClip, int]]


def assemble_bursts(
    clips: Sequence[Clip], messages: Iterator[DecodingPlan | Picture]
) -> Iterator[Burst | ClipFailure]:
    """Yield all the bursts of each of one video's clips, or else one failure for that clip."""
    assembler = _Assembler(clips)
    try:
        for message in messages:
            if isinstance(message, DecodingPlan):
                yield from assembler.expect(message)
            else:
                yield from assembler.take(message)
    except VideoError as error:
        yield from assembler.fail(clips, error)


class _Assembler:
    def __init__(self, clips: Sequence[Clip]) -> None:
        # How many bursts each clip still needs. Complete and failed clips are removed.
        self._bursts_to_come = dict.fromkeys(clips, 0)
        # By a burst's last frame, then by all its frames: the segments that use that burst.
        self._ending_at: dict[int, dict[tuple[int, ...], list[tuple[OpenClip, int]]]] = {}
        self._recent: dict[int, NDArray[np.uint8]] = {}
        self._longest_burst = 0  # in frames of the video

    def expect(self, samples: DecodingPlan) -> Iterator[ClipFailure]:
        self._ending_at = defaultdict(lambda: defaultdict(list))
        self._recent = {}
        for clip in list(self._bursts_to_come):
            if isinstance(sample := samples.by_clip[clip], VideoError):
                yield from self.fail([clip], sample)
                continue
            self._longest_burst = max(self._longest_burst, int(np.ptp(sample.frames, axis=1).max()))
            opened = OpenClip(clip, sample)
            self._bursts_to_come[clip] = len(opened.segments)
            for segment in opened.segments:
                frames = sample.frames[segment].tolist()
                self._ending_at[frames[-1]][tuple(frames)].append((opened, segment))

    def take(self, picture: Picture) -> Iterator[Burst]:
        self._recent[picture.frame] = picture.pixels
        while (oldest := next(iter(self._recent))) < picture.frame - self._longest_burst:
            del self._recent[oldest]
        for frames, destinations in self._ending_at.pop(picture.frame, {}).items():
            yield Burst([self._recent[frame] for frame in frames], destinations)
            for opened, _ in destinations:
                self._bursts_to_come[opened.clip] -= 1
                if not self._bursts_to_come[opened.clip]:
                    del self._bursts_to_come[opened.clip]

    def fail(self, clips: Sequence[Clip], error: VideoError) -> Iterator[ClipFailure]:
        for clip in clips:
            if self._bursts_to_come.pop(clip, None) is not None:
                yield ClipFailure(clip, error)
