"""Handing tasks to a dask cluster's workers, each of which is checked before its first."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any, Self

from distributed.client import ClosedClientError
from distributed.comm.core import CommClosedError

from pipeline.cluster.compute import ComputeOptions, Share
from pipeline.cluster.connection import Connection
from pipeline.cluster.mailbox import Address, Mailbox
from pipeline.cluster.roster import Roster
from pipeline.cluster.worker import Worker, WorkerLost
from stores.errors import LongactError

# A task that has lost this many workers is taken to be what kills them.
MAX_DEATHS = 4

log = logging.getLogger("longact")


class _OnceEach(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        self._logged: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        is_new = record.getMessage() not in self._logged
        self._logged.add(record.getMessage())
        return is_new or record.levelno < logging.WARNING


class Pool:
    """The cluster starts on first use. With `exclusive`, no two tasks share a process.

    Tasks wait here until a worker has room, so that one that joins late gets its part of them,
    and one that dies takes only running tasks with it. dask would hand them all out at once.
    """

    def __init__(self, compute: ComputeOptions, exclusive: bool = False) -> None:
        self._compute, self._exclusive = compute, exclusive
        self._stack = ExitStack()
        self._read_mail: Callable[[], None] = lambda: None

    def __enter__(self) -> Self:
        # Every worker may send the same warning, such as that it cannot use its GPU.
        log.addFilter(once := _OnceEach())
        self._stack.callback(log.removeFilter, once)
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def admit[R](
        self, check: Callable[[Share], R], accept: Callable[[R], object], work: str
    ) -> None:
        """Wait until the first workers have passed `check`. Call this before `map`.

        Workers that join later get the same check, and each answer goes to `accept`.
        If the check raises an error, so does the pool, saying that `work` cannot be done.
        """
        with _needing_the_scheduler():
            self._roster = Roster(self._connection, self._exclusive, check, accept, work)
            self._roster.wait_for_the_first()

    def threads(self) -> int:
        return max(1, sum(worker.threads for worker in self._roster.workers.values()))

    @contextmanager
    def mailbox(self, read: Callable[[list[Any]], None]) -> Iterator[Address]:
        """Let running tasks post news. `read` gets it during `map`, and once more on leaving."""
        with _needing_the_scheduler():
            mailbox = Mailbox(self._connection.client)
        self._read_mail = lambda: read(mailbox.take())
        try:
            yield mailbox.address
        finally:
            self._read_mail = lambda: None
            read(mailbox.take())

    def map[T, R](
        self, task: Callable[[T, Share], R], items: Iterable[T]
    ) -> Iterator[tuple[T, R | None]]:
        """Yield each item and its result when done, or None if every worker that tried it died."""
        # Each item goes with the number of workers that have died while running it.
        waiting = deque((item, 0) for item in items)
        running: dict[tuple[Worker, int], tuple[T, int]] = {}
        with _needing_the_scheduler():
            while waiting or running:
                self._roster.update()
                self._read_mail()
                finished: list[tuple[T, R | None]] = []
                for worker, lane in [(w, lane) for w, lane in running if w.has_finished(lane)]:
                    item, deaths = running.pop((worker, lane))
                    try:
                        finished.append((item, worker.result(lane)))
                    except WorkerLost:
                        if deaths + 1 < MAX_DEATHS:
                            waiting.appendleft((item, deaths + 1))
                        else:
                            finished.append((item, None))
                for worker, lane in self._roster.free_lanes()[: len(waiting)]:
                    item, _ = running[worker, lane] = waiting.popleft()
                    worker.start(partial(task, item), lane)
                yield from finished
                if not finished:
                    self._roster.wait()

    @cached_property
    def _connection(self) -> Connection:
        return Connection(self._compute, self._stack)


@contextmanager
def _needing_the_scheduler() -> Iterator[None]:
    try:
        yield
    except (CancelledError, ClosedClientError, CommClosedError) as error:
        raise LongactError("the scheduler was lost; repeat the command to resume") from error
