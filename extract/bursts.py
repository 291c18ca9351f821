"""Putting a video's pictures together into bursts, and the bursts' features into clips."""

import os
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile

import numpy as np
from numpy.typing import NDArray

from extract.decoding.frames import Picture, Sample, Samples
from stores.clips import Clip, Footage
from stores.errors import VideoError

# Of one video's waiting features; more than this go to a temporary file.
WAITING_BYTES_IN_MEMORY = 64 << 20

FeatureMap = NDArray[np.float16]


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


class _Spool:
    """Keeps the features of a long clip, so that memory does not grow with its length."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(WAITING_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()

    def keep(self, feature_map: FeatureMap) -> Callable[[], FeatureMap]:
        """Gives the function that reads it back."""
        shape, size = feature_map.shape, feature_map.nbytes
        with self._lock:
            offset = self._file.seek(0, os.SEEK_END)
            self._file.write(feature_map.tobytes())

        def read() -> FeatureMap:
            with self._lock:
                self._file.seek(offset)
                return np.frombuffer(self._file.read(size), np.float16).reshape(shape)

        return read


class OpenClip:
    """A clip whose bursts are on their way through the network, in any order and thread."""

    def __init__(self, clip: Clip, sample: Sample, spool: _Spool | None) -> None:
        self.clip, self.sample = clip, sample
        self.sent: set[int] = set()
        """The positions whose bursts have set off."""
        self._spool = spool
        self._maps: dict[int, Callable[[], FeatureMap]] = {}
        self._is_closed = False
        self._lock = threading.Lock()

    def fill(self, position: int, feature_map: FeatureMap) -> Result | None:
        """Record one position. Whichever call completes the clip gets the result."""
        kept = self._spool.keep(feature_map) if self._spool else lambda: feature_map
        with self._lock:
            self._maps[position] = kept
            is_complete = self._is_closed and len(self._maps) == len(self.sent)
        return self._result() if is_complete else None

    def close(self) -> Result | None:
        """Say that no more bursts will set off, and that the sample is final."""
        with self._lock:
            self._is_closed = True
            is_complete = len(self._maps) == len(self.sent)
        return self._result() if is_complete else None

    def can_become(self, sample: Sample) -> bool:
        """Whether the bursts that have set off are still right for this sample."""
        old, sent = self.sample.frames, list(self.sent)
        return old.shape == sample.frames.shape and bool(
            ((old == sample.frames).all(axis=1) | sample.gaps)[sent].all()
        )

    def _result(self) -> Result:
        sample, maps = self.sample, {position: read() for position, read in self._maps.items()}
        self._maps.clear()
        blank = np.zeros_like(next(iter(maps.values())))
        features = np.stack([blank if gap else maps[n] for n, gap in enumerate(sample.gaps)])
        # Infinity and NaN have all exponent bits set. NumPy's own test is slow on float16.
        if (features.view(np.uint16) & 0x7FFF).max() >= 0x7C00:
            return ClipFailure(self.clip, VideoError("its features do not fit in half precision"))
        features[sample.gaps] = np.nan
        return ClipFeatures(self.clip, features, sample.times, sample.footage)


@dataclass(frozen=True)
class Burst:
    """Frames to embed once, and every (clip, position) that they stand at."""

    pictures: list[NDArray[np.uint8]]
    places: list[tuple[OpenClip, int]]


def assemble_bursts(
    clips: Sequence[Clip], messages: Iterator[Samples | Picture]
) -> Iterator[Burst | Result]:
    """Each of one video's clips gets one result, from here or from filling in its bursts.

    The parts of a long clip wait until the video has been read. Only then is it known how much of
    the whole clip is lost to damage, which each of them reports.
    """
    assembler = _Assembler(clips)
    try:
        for message in messages:
            if isinstance(message, Samples):
                yield from assembler.expect(message)
            else:
                yield from assembler.take(message)
    except VideoError as error:
        yield from assembler.fail(clips, error)
    yield from assembler.close(clips)


class _Assembler:
    def __init__(self, clips: Sequence[Clip]) -> None:
        # Only clips that have neither failed nor been closed.
        self._bursts_to_come = dict.fromkeys(clips, 0)
        self._open: dict[Clip, OpenClip] = {}
        self._spool = _Spool() if any(clip.parts > 1 for clip in clips) else None
        self._ending_at: dict[int, dict[tuple[int, ...], list[tuple[OpenClip, int]]]] = {}
        self._recent: dict[int, NDArray[np.uint8]] = {}
        self._longest_burst = 0  # in frames of the video

    def expect(self, samples: Samples) -> Iterator[ClipFailure]:
        self._ending_at = defaultdict(lambda: defaultdict(list))
        self._recent = {}
        for clip in list(self._bursts_to_come):
            if isinstance(sample := samples.of_clips[clip], VideoError):
                yield from self.fail([clip], sample)
                continue
            opened = self._open.get(clip)
            if opened and samples.same_frames and opened.can_become(sample):
                opened.sample = sample
            else:
                spool = self._spool if clip.parts > 1 else None
                opened = self._open[clip] = OpenClip(clip, sample, spool)
            # A part that is all gaps borrows one sound burst, to learn the shape of a feature map.
            needed = set(np.flatnonzero(~sample.gaps).tolist() or [0]) - opened.sent
            self._bursts_to_come[clip] = len(needed)
            self._longest_burst = max(self._longest_burst, int(np.ptp(sample.frames, axis=1).max()))
            for position, frames in enumerate(sample.frames.tolist()):
                if position in needed:
                    self._ending_at[frames[-1]][tuple(frames)].append((opened, position))

    def take(self, picture: Picture) -> Iterator[Burst | Result]:
        self._recent[picture.frame] = picture.pixels
        while (oldest := next(iter(self._recent))) < picture.frame - self._longest_burst:
            del self._recent[oldest]
        for frames, places in self._ending_at.pop(picture.frame, {}).items():
            live = [place for place in places if place[0].clip in self._bursts_to_come]
            for opened, position in live:
                opened.sent.add(position)
                self._bursts_to_come[opened.clip] -= 1
                if opened.clip.parts == 1 and not self._bursts_to_come[opened.clip]:
                    yield from self.close([opened.clip])
            if live:
                yield Burst([self._recent[frame] for frame in frames], live)

    def close(self, clips: Sequence[Clip]) -> Iterator[Result]:
        for clip in clips:
            if self._bursts_to_come.pop(clip, None) is not None and (
                result := self._open.pop(clip).close()
            ):
                yield result

    def fail(self, clips: Sequence[Clip], error: VideoError) -> Iterator[ClipFailure]:
        for clip in clips:
            self._open.pop(clip, None)
            if self._bursts_to_come.pop(clip, None) is not None:
                yield ClipFailure(clip, error)
