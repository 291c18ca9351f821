"""The pipeline from clips to features, in which decoding, inference and delivery overlap.

decoder processes -> feeder threads -> bursts -> runner threads -> results -> delivery threads
"""

import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from itertools import islice
from typing import TYPE_CHECKING

import joblib

from extract.bursts import Burst, Result, assemble_bursts
from extract.decoding.decoders import Decoders
from extract.decoding.process import STALL_SECONDS
from extract.pieces import cut_into_pieces
from longact_runtime.cores import torch_threads
from stores.clips import Clip
from stores.spec import FeatureSpec

if TYPE_CHECKING:
    from extract.embedding import Embedder


GPU_RUNNERS = 2
MAX_DECODER_THREADS = 8
# A feeder decodes about this many pixels of bursts before it lets another thread have its core.
TURN_PIXELS = 128 * 224 * 224


def embed_clips(
    clips: Sequence[Clip],
    embedder: "Embedder",
    deliver: Callable[[Result], None],
    cores: int | None = None,
    stall_seconds: float = STALL_SECONDS,
    decoders: Decoders | None = None,
) -> None:
    """Call `deliver` once for each clip, in any order, from background threads.

    `decoders` are those that were given to `read_ahead`.
    """
    if not clips:
        return
    cores, spec = cores or joblib.cpu_count(), embedder.spec
    pieces, feeders, decoder_threads = _share_out(clips, spec, cores)
    decoding = decoders or Decoders(stall_seconds)
    # Single-threaded runners keep every core busy; one parallel runner stalls beside the decoders.
    runners = GPU_RUNNERS if embedder.on_gpu else cores
    deliverers = max(1, cores // 4)
    # Decoders and runners take turns, because time-slicing one core would spoil their caches.
    free_cores = threading.Semaphore(feeders + runners if embedder.on_gpu else cores)
    turn_bursts = max(1, TURN_PIXELS // (spec.burst_frames * spec.size**2))
    abort = threading.Event()
    waiting = iter(pieces)
    bursts: _Channel[Burst] = _Channel(2 * runners * embedder.batch_size, feeders, abort)
    results: _Channel[Result] = _Channel(2 * deliverers, feeders + runners, abort)

    @contextmanager
    def core() -> Iterator[None]:
        with free_cores:
            if abort.is_set():  # otherwise a feeder would restart its killed decoder
                raise _Aborted
            yield

    def feed() -> None:
        with bursts.sender() as send_burst, results.sender() as send_result:
            for piece in waiting:
                messages = decoding.decode(piece, spec, decoder_threads)
                for item in _in_turns(assemble_bursts(piece, messages), turn_bursts, core):
                    if isinstance(item, Burst):
                        send_burst(item)
                    else:
                        send_result(item)

    def run() -> None:
        with results.sender() as send_result:
            while batch := bursts.take(embedder.batch_size):
                with core():
                    completed = list(_completed(batch, embedder))
                for result in completed:
                    send_result(result)

    def hand_over() -> None:
        while taken := results.take(1):
            deliver(taken[0])

    with ExitStack() as stack:
        stack.enter_context(torch_threads(at_most=1))
        stack.enter_context(decoding)
        pool = stack.enter_context(ThreadPoolExecutor(feeders + runners + deliverers))
        try:
            tasks = [pool.submit(feed) for _ in range(feeders)]
            tasks += [pool.submit(run) for _ in range(runners)]
            tasks += [pool.submit(hand_over) for _ in range(deliverers)]
            for task in wait(tasks, return_when=FIRST_EXCEPTION).done:
                task.result()
        finally:
            abort.set()
            decoding.kill()


def read_ahead(
    clips: Sequence[Clip], spec: FeatureSpec, cores: int | None, decoders: Decoders
) -> None:
    """Begin decoding what `embed_clips` will want first."""
    if clips:
        pieces, feeders, threads = _share_out(clips, spec, cores or joblib.cpu_count())
        for piece in pieces[:feeders]:
            decoders.read_ahead(piece, spec, threads)


def _share_out(
    clips: Sequence[Clip], spec: FeatureSpec, cores: int
) -> tuple[list[list[Clip]], int, int]:
    """The pieces to decode, how many of them at once, and with how many threads each."""
    pieces = cut_into_pieces(clips, spec, lambda left: -(-len(clips) // cores))
    feeders = min(cores, len(pieces))
    return pieces, feeders, min(cores // feeders, MAX_DECODER_THREADS)


def _in_turns[T](
    items: Iterator[T], count: int, core: Callable[[], AbstractContextManager[None]]
) -> Iterator[T]:
    """Yield `items`, holding a core while each `count` are produced but not while they are used."""
    while True:
        with core():
            made = list(islice(items, count))
        if not made:
            return
        yield from made


def _completed(batch: Sequence[Burst], embedder: "Embedder") -> Iterator[Result]:
    maps = embedder([burst.pictures for burst in batch])
    for burst, feature_map in zip(batch, maps, strict=True):
        for opened, segment in burst.destinations:
            if finished := opened.fill(segment, feature_map):
                yield finished


class _Aborted(Exception):
    """Unwinds a thread once another has failed, or the user has interrupted."""


class _Channel[T]:
    """A bounded queue that ends when all its senders finish. Waiting raises `_Aborted` on abort."""

    POLL_SECONDS = 0.1

    def __init__(self, capacity: int, senders: int, abort: threading.Event) -> None:
        self._items: queue.Queue[T | None] = queue.Queue(capacity)
        self._senders = senders
        self._abort = abort
        self._taking = threading.Lock()

    @contextmanager
    def sender(self) -> Iterator[Callable[[T], None]]:
        yield self._put
        self._put(None)

    def take(self, count: int) -> list[T]:
        """Wait for `count` items; fewer come only at the end."""
        taken: list[T] = []
        with self._taking:
            while self._senders and len(taken) < count:
                self._check()
                with suppress(queue.Empty):
                    if (item := self._items.get(timeout=self.POLL_SECONDS)) is None:
                        self._senders -= 1
                    else:
                        taken.append(item)
        return taken

    def _put(self, item: T | None) -> None:
        while True:
            self._check()
            with suppress(queue.Full):
                return self._items.put(item, timeout=self.POLL_SECONDS)

    def _check(self) -> None:
        if self._abort.is_set():
            raise _Aborted
