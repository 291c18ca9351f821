"""Keeping a number of batch jobs in a queue, and finding out why one gave no worker."""

import asyncio
import itertools
import logging
import time
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import batched
from typing import Any

import dask
from dask.utils import parse_timedelta

from pipeline.cluster.job_scripts import JobScripts
from pipeline.cluster.queue_listing import Listed, list_jobs
from stores.errors import LongactError, first_line, listing

CANCELLED_AT_ONCE = 32
RETRY_SECONDS = 60
SUBMIT_TIMEOUT_SECONDS = 300
SUBMITTING_SECONDS = 2
MAX_LISTING_INTERVAL_SECONDS = 30

log = logging.getLogger("longact")


@dataclass
class _Job:
    handle: Any
    listed: Listed | None = None
    worker_seen_at: float | None = None


class BatchJobs:
    """A job that had a worker is replaced at once. One that never had any has failed.

    A failed job is tried again only while others work, and the last one to fail ends the command.
    dask's own `adapt` notices no failure, and loses track of jobs with several processes.
    """

    def __init__(self, queue: str, count: int, stack: ExitStack) -> None:
        self._queue, self._count = queue, count
        self._scripts = JobScripts(queue, stack)
        self.cluster = self._scripts.cluster
        self._jobs: dict[str, _Job] = {}
        self._names = (f"job{number}" for number in itertools.count())
        self._failure = ""
        self._next_submission = self._next_listing = self._last_submission = 0.0
        # A worker that has died is restarted within its job, which takes a moment.
        self._grace = parse_timedelta(dask.config.get("distributed.deploy.lost-worker-timeout"))
        stack.callback(lambda: self._cancel(list(self._jobs)))

    def tend(self, workers: Iterable[str]) -> None:
        """Call this often, with the names of the scheduler's workers."""
        now, warned = time.monotonic(), bool(self._failure)
        working = {name.partition("-")[0] for name in workers} & self._jobs.keys()
        for name in working:
            if self._jobs[name].worker_seen_at is None:
                self._failure, warned = "", False
            self._jobs[name].worker_seen_at = now
        if not self._failure or (working and now >= self._next_submission):
            self._submit_missing(now + SUBMITTING_SECONDS)
        if idle := {name: job for name, job in self._jobs.items() if name not in working}:
            self._ask_the_queue(idle.values())
            self._drop_ended(idle, now)
        if self._failure and not self._jobs:
            raise LongactError(self._failure)
        if self._failure and not warned:
            log.warning("Going on with the other jobs, but %s", self._failure)

    def waiting_for(self) -> str:
        """What to tell the user while there is no worker."""
        lines = [job.listed.line for job in self._jobs.values() if job.listed]
        says = f" ({self._queue} lists {lines[0]})" if lines else ""
        return f"Waiting for a worker: the jobs are pending or starting{says}"

    def _ask_the_queue(self, idle: Iterable[_Job]) -> None:
        """A job that is cancelled, or cannot start its script, leaves no other sign."""
        if (now := time.monotonic()) < self._next_listing:
            return
        # The longer jobs have waited, the less often the queue is asked.
        self._next_listing = now + min(now - self._last_submission, MAX_LISTING_INTERVAL_SECONDS)
        if (jobs := list_jobs(self._queue)) is None:
            return
        for job in idle:
            if found := jobs.get(job.handle.job_id.partition(".")[0]):
                job.listed = found
            elif job.listed:  # one that was never listed may have gone to another cluster
                job.listed = Listed("it is no longer listed", has_ended=True)

    def _drop_ended(self, idle: dict[str, _Job], now: float) -> None:
        scripts_ended, dropped = self._scripts.ended(), []
        for name, job in idle.items():
            has_ended = name in scripts_ended or (job.listed and job.listed.has_ended)
            if job.worker_seen_at is None:
                if has_ended:
                    dropped.append(name)
                    self._fail(self._last_words(name, job))
            elif has_ended or now - job.worker_seen_at > self._grace:
                dropped.append(name)
                self._failure = ""  # jobs can work, so this one is replaced whatever else failed
        self._cancel(dropped)

    def _last_words(self, name: str, job: _Job) -> str:
        heading = f"{self._queue} job {job.handle.job_id} ended before its worker joined:"
        lines = self._scripts.log_tail(name) or [
            f"no output: it never ran, or its node cannot reach {self._scripts.folder.parent}"
        ]
        if job.listed and job.listed.has_ended:
            lines.append(f"{self._queue} says: {job.listed.line}")
        return listing(heading, lines)

    def _submit_missing(self, deadline: float) -> None:
        """Stops at the deadline, so that workers get tasks while a long list is submitted."""
        while len(self._jobs) < self._count:
            name = next(self._names)
            self._jobs[name] = job = _Job(self._scripts.job(name))
            try:
                self.cluster.sync(job.handle.start, callback_timeout=SUBMIT_TIMEOUT_SECONDS)
            except (OSError, RuntimeError, ValueError) as error:
                del self._jobs[name]
                self._fail(listing(f"{self._queue} did not take a job:", _answer(error)))
                return
            self._last_submission = self._next_listing = time.monotonic()
            if self._last_submission > deadline:
                return

    def _fail(self, message: str) -> None:
        self._failure, self._next_submission = message, time.monotonic() + RETRY_SECONDS

    def _cancel(self, names: Iterable[str]) -> None:
        handles = [self._jobs.pop(name).handle for name in names]

        async def close_all() -> None:
            for some in batched(handles, CANCELLED_AT_ONCE):
                await asyncio.gather(*(handle.close() for handle in some), return_exceptions=True)

        if handles:
            self.cluster.sync(close_all)


def _answer(error: Exception) -> list[str]:
    """What a queue's command printed, which dask-jobqueue quotes at the end of its own message."""
    printed = str(error).rpartition("stdout:\n")[2].splitlines()
    return [line for line in printed if line not in ("", "stderr:")] or [first_line(error)]
