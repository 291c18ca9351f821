"""Bringing stored features to a head: from memory as far as they fit, and else read ahead."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import joblib
import torch
from torch import Tensor

from stores.errors import StoreError, listing
from stores.manifest import Entry
from stores.selection import FeatureSource, Selection

MEMORY_GB = 4.0

log = logging.getLogger("longact")


class Feed:
    def __init__(
        self,
        source: FeatureSource,
        reduce: Callable[[Tensor], Tensor],
        memory_gb: float = MEMORY_GB,
    ) -> None:
        self.source = source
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
        stored = torch.from_numpy(self.source.features(clip_id))
        features = self._reduce(fit_length(stored, self.source.row_shape[0]))
        # Nothing is evicted: with every clip read once an epoch, no other policy hits more often.
        with self._lock:
            if features.nbytes <= self._room_bytes:
                self._room_bytes -= features.nbytes
                self._kept[clip_id] = features
        return features


def fit_length(features: Tensor, length: int) -> Tensor:
    """A clip stored at a fixed stride has any length; a head sees evenly spread positions of it."""
    if len(features) == length:
        return features
    return features[torch.linspace(0, len(features) - 1, length).round().long()]


def available(selection: Selection, entries: Sequence[Entry], skip_missing: bool) -> list[Entry]:
    """The entries that have current features. Unless asked to skip the others, it refuses."""
    lacking = selection.lacking
    problems = [f"{id_}: {cause}" for id_, cause in lacking.items()]
    heading = f"{selection.store.location} lacks {len(lacking)} of the clips"
    if lacking and (not skip_missing or len(lacking) == len(entries)):
        raise StoreError(
            listing(f"{heading}; run `longact extract`, or pass --skip-missing:", problems)
        )
    if lacking:
        log.warning(listing(f"{heading}, which are left out:", problems))
    return [entry for entry in entries if entry.clip.id not in lacking]


def _ready(item: Tensor | Future[Tensor]) -> Tensor:
    return item.result() if isinstance(item, Future) else item
