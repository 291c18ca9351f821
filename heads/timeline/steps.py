"""A recording's features as a timeline reads them: a vector for each step, kept on disk."""

import os
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from tempfile import TemporaryFile
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stores.clips import Clip
from stores.spec import FeatureSpec

SEGMENTS_AT_ONCE = 256


class StepSource(Protocol):
    """A `FeatureSource` that can be read a part at a time."""

    def features(self, clip_id: str, within: slice = ...) -> NDArray[np.float16]: ...

    def times(self, clip_id: str) -> NDArray[np.float64]: ...


def step_edges(times: NDArray[np.float64], spec: FeatureSpec, clip: Clip) -> NDArray[np.float64]:
    """The times between which the steps lie. Each is centred on its burst, as far as it can be."""
    stride, fps = spec.stride or 1, spec.frame_rate(times)
    burst_seconds = spec.burst_span(fps) / fps
    inner = times[1:] + (burst_seconds - stride / fps) / 2
    edges = np.concatenate([[clip.start_seconds], inner, [times[-1] + burst_seconds]])
    return np.maximum.accumulate(edges.clip(max=clip.end_seconds)).round(4)


class Scratch:
    """A temporary file of float16 rows. Unlike a memory map, it never adds to resident memory."""

    def __init__(self) -> None:
        self._file = TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def add(self, chunks: Iterable[Tensor]) -> "Rows":
        offset, count, width = self._file.tell(), 0, 0
        for chunk in chunks:
            self._file.write(chunk.half().numpy().tobytes())
            count, width = count + len(chunk), chunk.shape[1]
        self._file.flush()
        return Rows(self, offset, count, width)

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self._file.fileno(), size, offset)


@dataclass(frozen=True)
class Rows:
    """A table in a `Scratch`."""

    scratch: Scratch
    offset: int
    count: int
    width: int

    def read(self, first: int, end: int) -> Tensor:
        size = 2 * self.width
        data = self.scratch.read(self.offset + first * size, (min(end, self.count) - first) * size)
        return torch.frombuffer(bytearray(data), dtype=torch.float16).view(-1, self.width).float()


@dataclass(frozen=True)
class Steps:
    """One recording. Where its segments are far shorter than its events, several are pooled.

    Attributes:
        clip: The recording, or a block of it.
        edges: The times between which its segments lie.
        is_lost: For each segment, whether damage left it without features.
        pool: How many segments make one of `vectors`.
        vectors: The features, averaged over space and over each pool. NaN if all were lost.
        is_imported: Whether the features are another tool's, and so of no known video.
    """

    clip: Clip
    edges: NDArray[np.float64]
    is_lost: NDArray[np.bool_]
    pool: int
    vectors: Rows
    is_imported: bool

    @property
    def pooled_edges(self) -> NDArray[np.float64]:
        return np.append(self.edges[: -1 : self.pool], self.edges[-1])

    def unpool(self, values: NDArray[np.float32]) -> NDArray[np.float32]:
        """Interpolate pools x classes to segments x classes, with NaN for the lost segments."""
        wanted, known = ((e[:-1] + e[1:]) / 2 for e in (self.edges, self.pooled_edges))
        result = np.empty((len(wanted), values.shape[1]), np.float32)
        for column in range(values.shape[1]):
            result[:, column] = np.interp(wanted, known, values[:, column])
        result[self.is_lost] = np.nan
        return result


def read_steps(
    source: StepSource, spec: FeatureSpec, clip: Clip, pool_seconds: float, scratch: Scratch
) -> Steps:
    """Read a recording a part at a time. A pool lasts at most `pool_seconds`, or one segment."""
    edges = step_edges(source.times(clip.id), spec, clip)
    pool = int(np.clip(pool_seconds / np.median(np.diff(edges)), 1, SEGMENTS_AT_ONCE))
    is_lost, at_once = np.zeros(len(edges) - 1, bool), SEGMENTS_AT_ONCE // pool * pool

    def pooled() -> Iterator[Tensor]:
        for first in range(0, len(is_lost), at_once):
            within = slice(first, first + at_once)
            vectors = torch.from_numpy(average_over_space(source.features(clip.id, within)))
            is_lost[within] = vectors[:, 0, 0, 0].isnan().numpy()
            padding = (0, 0, 0, -len(vectors) % pool)
            padded = torch.nn.functional.pad(vectors[:, 0, 0].float(), padding, value=torch.nan)
            yield padded.unflatten(0, (-1, pool)).nanmean(dim=1)

    return Steps(clip, edges, is_lost, pool, scratch.add(pooled()), spec.is_imported)


def average_over_space(features: NDArray[np.float16]) -> NDArray[np.float16]:
    """Segments x height x width x channels, as segments x 1 x 1 x channels."""
    return torch.from_numpy(features).mean(dim=(1, 2), keepdim=True).numpy()
