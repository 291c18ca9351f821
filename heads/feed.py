"""Bringing stored features to a head: from memory as far as they fit, and else read ahead."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import joblib
import torch
from torch import Tensor

from stores.store import FeatureStore

MEMORY_GB = 4.0


class Feed:
    def __init__(
        self,
        store: FeatureStore,
        reduce: Callable[[Tensor], Tensor],
        memory_gb: float = MEMORY_GB,
    ) -> None:
        self.store = store
        self._reduce = reduce
        self._room_bytes = memory_gb * 1e9
        self._kept: dict[str, Tensor] = {}
        self._lock = threading.Lock()

    def stream(self, clip_ids: Iterable[str], ahead: int) -> Iterator[Tensor]:
        """Each clip's reduced features, in order, with up to `ahead` more being read."""
        # Threads suffice: reading, checking and decompressing all release the GIL.
        with ThreadPoolExecutor(min(ahead, joblib.cpu_count())) as pool:
            coming: deque[Tensor | Future[Tensor]] = deque()
            for clip_id in clip_ids:
                kept = self._kept.get(clip_id)
                coming.append(pool.submit(self._read, clip_id) if kept is None else kept)
                if len(coming) > ahead:
                    yield _ready(coming.popleft())
            while coming:
                yield _ready(coming.popleft())

    def _read(self, clip_id: str) -> Tensor:
        features = self._reduce(torch.from_numpy(self.store.features(clip_id)))
        # Nothing is evicted: with every clip read once an epoch, no other policy hits more often.
        with self._lock:
            if features.nbytes <= self._room_bytes:
                self._room_bytes -= features.nbytes
                self._kept[clip_id] = features
        return features


def _ready(item: Tensor | Future[Tensor]) -> Tensor:
    return item.result() if isinstance(item, Future) else item
