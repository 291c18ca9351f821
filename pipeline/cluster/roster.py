"""The workers that may be given tasks. Each gets its GPUs and a check first, whenever it joins."""

import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

from distributed import wait

from pipeline.cluster.compute import Share
from pipeline.cluster.connection import Connection
from pipeline.cluster.gpus import deal_gpus
from pipeline.cluster.worker import Worker, WorkerLost
from stores.errors import LongactError, listing

POLL_SECONDS = 1
MAX_DEATHS_AT_THE_CHECK = 3


class Roster:
    def __init__(
        self,
        connection: Connection,
        exclusive: bool,
        check: Callable[[Share], Any],
        accept: Callable[[Any], object],
        work: str,
    ) -> None:
        self.workers: dict[str, Worker] = {}
        self._connection, self._exclusive = connection, exclusive
        self._check, self._accept, self._work = check, accept, work
        self._next_poll = 0.0
        self._deaths = self._most_workers = 0

    def wait_for_the_first(self) -> None:
        """Wait for the first workers to be ready. Waiting for later ones too might never end."""
        first: list[Worker] = []
        while True:
            self.update()
            first = [w for w in first if w.stage != "lost"] or list(self.workers.values())
            if first and all(worker.stage == "ready" for worker in first):
                return
            self.wait()

    def update(self) -> None:
        """Take in what has happened. Raises if a worker fails its check, or none can ever come."""
        if time.monotonic() >= self._next_poll:
            self._poll()
            self._next_poll = time.monotonic() + POLL_SECONDS
        problems = []
        for worker in [worker for worker in self.workers.values() if worker.stage != "ready"]:
            try:
                answers = [worker.result(n) for n in list(worker.busy) if worker.has_finished(n)]
            except WorkerLost:
                self._lose(worker)
            except CancelledError:
                raise
            except Exception as error:  # such as a library that is not installed there
                problems.append(f"{worker.address}: {error}")
            else:
                self._advance(worker, answers)
        if problems:
            raise LongactError(listing(f"some workers cannot do {self._work}:", problems))
        self._start_checks()

    def free_lanes(self) -> list[tuple[Worker, int]]:
        """Every worker's first lane comes before any second one, so that a few tasks spread out."""
        ready = [worker for worker in self.workers.values() if worker.stage == "ready"]
        free = [(w, lane) for w in ready for lane in range(w.lanes) if lane not in w.busy]
        return sorted(free, key=lambda place: place[1])

    def wait(self) -> None:
        """Return when a task has finished, or it is time to look for new workers."""
        if busy := [future for w in self.workers.values() for future in w.busy.values()]:
            with suppress(TimeoutError):
                wait(busy, POLL_SECONDS, "FIRST_COMPLETED")
        else:
            time.sleep(POLL_SECONDS)

    def _poll(self) -> None:
        listed, client = self._connection.workers(), self._connection.client
        self._most_workers = max(self._most_workers, len(listed))
        for address in self.workers.keys() - listed.keys():
            self._lose(self.workers[address])
        for address, about in listed.items():
            if address not in self.workers:
                compute, host, threads = self._connection.compute, about["host"], about["nthreads"]
                worker = Worker(client, address, host, threads, compute, self._exclusive)
                self.workers[address] = worker
                worker.ask_for_gpus()

    def _lose(self, worker: Worker) -> None:
        del self.workers[worker.address]
        self._deaths += worker.stage != "ready"
        worker.stage = "lost"
        # They would be restarted for ever. While others work, that does no harm.
        is_hopeless = self._deaths >= MAX_DEATHS_AT_THE_CHECK * self._most_workers
        if is_hopeless and not any(other.stage == "ready" for other in self.workers.values()):
            raise LongactError(
                f"{self._deaths} workers in a row died while preparing for {self._work}; "
                "they may need more memory"
            )

    def _advance(self, worker: Worker, answers: list[Any]) -> None:
        if answers and worker.stage == "asked":
            (worker.gpus_seen,), worker.stage = answers, "answered"
        elif answers:
            for answer in answers:
                self._accept(answer)
            if not worker.busy:
                worker.stage, self._deaths = "ready", 0

    def _start_checks(self) -> None:
        """A machine's new workers are dealt their GPUs together, or the first would take all."""
        workers = self.workers.values()
        awaited = {worker.host for worker in workers if worker.stage == "asked"}
        new = [
            worker
            for worker in workers
            if worker.stage == "answered" and not (worker.gpus_seen and worker.host in awaited)
        ]
        taken = (gpu for worker in workers for gpu in worker.gpus)
        hands = deal_gpus([(worker.gpus_seen, worker.most_gpus) for worker in new], taken)
        for worker, hand in zip(new, hands, strict=True):
            worker.gpus, worker.stage = hand, "checking"
            for lane in range(max(1, len(hand))):
                worker.start(self._check, lane)
