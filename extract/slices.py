"""A clip at a fixed stride can be hours long, so it is embedded a slice at a time."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from tempfile import TemporaryFile

import numpy as np
from numpy.typing import NDArray

from extract.bursts import ClipFailure, ClipFeatures, Result
from extract.decoding.sampling import ClipSlice
from extract.embedding import Embedder
from extract.engine import embed_clips
from stores.clips import Clip


def embed_and_join_slices(
    slice_counts: Mapping[Clip, int],
    embedder: Embedder,
    deliver: Callable[[Result], None],
    shrink: Callable[[NDArray[np.float16]], NDArray[np.float16]] | None = None,
) -> None:
    """Like `embed_clips`, but embeds slices and joins them. `count_rows` gives `slice_counts`.

    `shrink` is applied to each slice's features before they are kept.
    """
    size = embedder.spec.segments
    clip_of_slice = {
        ClipSlice.of(clip, index, count, size): clip
        for clip, count in slice_counts.items()
        for index in range(count)
    }
    joiners = {clip: _Joiner(clip, count, size) for clip, count in slice_counts.items()}
    lock = threading.Lock()

    def collect(result: Result) -> None:
        assert isinstance(result.clip, ClipSlice)
        clip, first = clip_of_slice[result.clip], result.clip.bursts.start
        if shrink and isinstance(result, ClipFeatures):
            result = replace(result, features=shrink(result.features))
        with lock:
            if clip not in joiners:  # another of its slices has failed
                return
            if isinstance(result, ClipFailure):
                finished: Result | None = replace(result, clip=clip)
            else:
                finished = joiners[clip].add(first, result)
            if finished:
                del joiners[clip]
                deliver(finished)

    embed_clips(list(clip_of_slice), embedder, collect)


class _Joiner:
    """Gathers one clip's slices in a temporary file, so that a long clip needs little memory."""

    def __init__(self, clip: Clip, count: int, size: int) -> None:
        self._clip, self._count, self._size = clip, count, size
        self._slices: dict[int, ClipFeatures] = {}

    def add(self, first: int, result: ClipFeatures) -> ClipFeatures | None:
        """Add the slice that starts at segment `first`. Returns the clip once it is complete."""
        if self._count == 1:
            return replace(result, clip=self._clip)
        if not self._slices:
            shape = (self._count * self._size, *result.features.shape[1:])
            with TemporaryFile() as file:
                self._features = np.memmap(file, np.float16, "w+", shape=shape)
        end = first + len(result.times)
        self._features[first:end] = result.features
        self._slices[first] = replace(result, features=self._features[first:end])
        if len(self._slices) < self._count:
            return None
        slices = [self._slices[start] for start in sorted(self._slices)]
        times = np.concatenate([part.times for part in slices])
        footage = max((part.footage for part in slices), key=lambda found: found.lost_seconds)
        return ClipFeatures(self._clip, self._features[: len(times)], times, footage)
