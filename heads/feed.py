"""Turns a clip's features into a head's input, alike in training, evaluation and prediction."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, Protocol

import joblib
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

MEMORY_GB = 4.0


class FeatureSource(Protocol):
    """Where a head's features come from: a store, a selection from one, or new videos."""

    def features(self, clip_id: str) -> NDArray[np.float16]:
        """Segments x height x width x channels. A segment that was lost to damage is NaN."""

    def times(self, clip_id: str) -> NDArray[np.float64]:
        """Each segment's time in its video, in seconds."""


class ClipInput(NamedTuple):
    features: Tensor
    times: Tensor
    pooled: Tensor
    """The stored features averaged over space, as segments x channels."""


def profile_of(pooled: Tensor, terms: int) -> Tensor:
    """The first terms of a cosine transform over time: the mean, the trend, and finer changes."""
    moments = (torch.arange(len(pooled)) + 0.5) / len(pooled)
    cosines = torch.cos(torch.pi * torch.arange(terms)[:, None] * moments)
    return cosines @ pooled.float() / len(pooled)


def read_input(
    source: FeatureSource, clip_id: str, length: int, reduce: Callable[[Tensor], Tensor]
) -> ClipInput:
    """Take `length` evenly spread segments of those that have features, and then `reduce` them."""
    features, times = source.features(clip_id), source.times(clip_id)
    valid = np.flatnonzero(~np.isnan(features[:, 0, 0, 0]))
    if not len(features) == len(valid) == length:
        chosen = valid[torch.linspace(0, len(valid) - 1, length).round().long().numpy()]
        features, times = features[chosen], times[chosen]
    stored = torch.from_numpy(features)
    # This is ten times as fast as `mean`, which first copies all to single precision.
    pooled = F.avg_pool2d(stored.movedim(-1, 1), stored.shape[1:3]).flatten(1)
    return ClipInput(reduce(stored), torch.from_numpy(times), pooled)


class Feed:
    """Prefetches clips in threads, and caches as many as fit in `memory_gb`."""

    def __init__(
        self,
        source: FeatureSource,
        length: int,
        reduce: Callable[[Tensor], Tensor],
        memory_gb: float = MEMORY_GB,
        profile_terms: int = 1,
    ) -> None:
        self._source, self.length, self._reduce = source, length, reduce
        self._free_bytes = memory_gb * 1e9
        self._cached: dict[str, ClipInput] = {}
        self._profile_terms = profile_terms
        self._profiles: dict[str, Tensor] = {}
        self._lock = threading.Lock()

    def stream(self, clip_ids: Iterable[str], ahead: int) -> Iterator[ClipInput]:
        """Each clip's input, in order, with up to `ahead` more being read."""
        # Threads suffice: reading, checking and decompressing all release the GIL.
        with ThreadPoolExecutor(min(ahead, joblib.cpu_count())) as pool:
            pending: deque[ClipInput | Future[ClipInput]] = deque()
            for clip_id in clip_ids:
                pending.append(self._cached.get(clip_id) or pool.submit(self._read, clip_id))
                if len(pending) > ahead:
                    yield _ready(pending.popleft())
            while pending:
                yield _ready(pending.popleft())

    def profiles(self, clip_ids: Sequence[str]) -> Tensor:
        """The profiles, as clips x terms x channels. A clip is read for this at most once."""
        unread = [clip_id for clip_id in clip_ids if clip_id not in self._profiles]
        deque(self.stream(unread, joblib.cpu_count()), maxlen=0)
        return torch.stack([self._profiles[clip_id] for clip_id in clip_ids])

    def _read(self, clip_id: str) -> ClipInput:
        clip = read_input(self._source, clip_id, self.length, self._reduce)
        self._profiles[clip_id] = profile_of(clip.pooled, self._profile_terms)
        size = clip.features.nbytes + clip.pooled.nbytes
        # Nothing is evicted: with every clip read once an epoch, no other policy hits more often.
        with self._lock:
            if size <= self._free_bytes:
                self._free_bytes -= size
                self._cached[clip_id] = clip
        return clip


def _ready(item: ClipInput | Future[ClipInput]) -> ClipInput:
    return item.result() if isinstance(item, Future) else item
