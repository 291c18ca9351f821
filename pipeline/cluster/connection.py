"""A client of the cluster that the options describe, and the list of that cluster's workers."""

import logging
import time
from contextlib import ExitStack
from typing import Any

import dask
from distributed import Client
from distributed.client import ClosedClientError

from longact_runtime import tls
from pipeline.cluster.compute import ComputeOptions
from pipeline.cluster.local import require_a_nanny, start_local_cluster
from stores.errors import LongactError

MAX_PAUSE_SECONDS = 60
DASK_SETTINGS = {
    # The nanny would otherwise pin these to 1, in this process's environment too.
    "distributed.nanny.pre-spawn-environ": {},
    # With no dashboard to show them, dask's profiler and monitors only take cores from the work.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.tick.limit": "1h",
}

log = logging.getLogger("longact")


class Connection:
    """What it starts is stopped when `stack` is closed."""

    def __init__(self, compute: ComputeOptions, stack: ExitStack) -> None:
        stack.enter_context(dask.config.set(DASK_SETTINGS))
        tls.dask_setup()
        self.compute = compute
        self._jobs = self._local = None
        self._last_running: dict[str, float] = {}
        self._said = ""
        if compute.queue:
            from pipeline.cluster.batch import BatchJobs

            self._jobs = BatchJobs(compute.queue, compute.workers, stack)
            client = Client(self._jobs.cluster)
        elif compute.scheduler:
            try:
                client = Client(compute.scheduler)
            except (OSError, ValueError) as error:
                raise LongactError(
                    f"{compute.scheduler}: no scheduler answers ({error})"
                ) from error
        else:
            self._local = start_local_cluster(compute, stack)
            client = Client(self._local)
        self.client = stack.enter_context(client)
        client.forward_logging(log.name, logging.WARNING)

    def workers(self) -> dict[str, dict[str, Any]]:
        """What dask knows of each usable worker, by address. Raises if no worker can ever come."""
        listed = self._listed()
        if self._jobs:
            self._jobs.tend(str(worker["name"]) for worker in listed.values())
        if self._local:
            require_a_nanny(self._local)
        usable = self._not_long_paused(listed)
        self._say_if_waiting(usable)
        return usable

    def _listed(self) -> dict[str, dict[str, Any]]:
        """`Client.scheduler_info` would not do, as it gives an old answer when it gets none."""
        if self.client.status != "running":
            raise ClosedClientError
        try:
            return self.client.sync(self.client.scheduler.identity, n_workers=-1)["workers"]
        except OSError as error:
            raise ClosedClientError from error

    def _not_long_paused(self, listed: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        """dask pauses a worker that is near its memory limit, and may never resume it."""
        now = time.monotonic()
        self._last_running = {
            address: now if about["status"] == "running" else self._last_running.get(address, now)
            for address, about in listed.items()
        }
        paused = {a for a, then in self._last_running.items() if now - then > MAX_PAUSE_SECONDS}
        for address in paused:
            log.warning("Leaving out %s, which dask has paused for lack of memory", address)
        return {address: about for address, about in listed.items() if address not in paused}

    def _say_if_waiting(self, workers: dict[str, dict[str, Any]]) -> None:
        if workers or self._local:
            self._said = ""
            return
        message = self._jobs.waiting_for() if self._jobs else "Waiting for a worker to join"
        if message != self._said:
            log.info(message)
        self._said = message
