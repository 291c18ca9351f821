"""A dask cluster, started on first use, that is given a limited number of tasks at a time."""

import logging
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from itertools import islice
from typing import Any, Self, TypeVar

import dask
import joblib
import torch
from distributed import Client, Future, KilledWorker, LocalCluster, get_worker, wait
from distributed.client import ClosedClientError
from distributed.comm.core import CommClosedError

from longact_runtime.devices import choose_device
from pipeline.cluster.compute import QUEUES, ComputeOptions
from stores.errors import LongactError, SettingsError

T = TypeVar("T")
R = TypeVar("R")

POLL_SECONDS = 2
TASKS_PER_THREAD = 2
DASK_SETTINGS = {
    # A task that kills its worker then takes no queued neighbour down with it.
    "distributed.scheduler.worker-saturation": 1.0,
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


class _OnceEach(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        self._logged: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        is_new = record.getMessage() not in self._logged
        self._logged.add(record.getMessage())
        return is_new or record.levelno < logging.WARNING


class Pool:
    def __init__(self, compute: ComputeOptions) -> None:
        self.compute = compute
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        # Every worker may send the same warning, such as that it cannot use its GPU.
        log.addFilter(once := _OnceEach())
        self._stack.callback(log.removeFilter, once)
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    @cached_property
    def client(self) -> Client:
        self._stack.enter_context(dask.config.set(DASK_SETTINGS))
        if self.compute.scheduler:
            try:
                client = Client(self.compute.scheduler)
            except (OSError, ValueError) as error:
                raise LongactError(
                    f"{self.compute.scheduler}: no scheduler answers ({error})"
                ) from error
        else:
            try:
                cluster = self._batch_cluster() if self.compute.queue else self._local_cluster()
            except RuntimeError as error:
                cause = error.__cause__ or error
                raise LongactError(
                    f"the cluster did not start ({cause}); repeat the command"
                ) from error
            client = Client(self._stack.enter_context(cluster))
        self._stack.enter_context(client)
        client.forward_logging(log.name, logging.WARNING)
        if not client.nthreads():
            log.info("Waiting for the first worker")
            client.wait_for_workers(1)
        return client

    def threads(self) -> int:
        with _needing_the_scheduler():
            return max(1, sum(self.client.nthreads().values()))

    def on_each_worker(self, task: Callable[[], R]) -> dict[str, R]:
        """Run `task` on each current worker, by address. If one dies, another runs its task."""
        submit = partial(self.client.submit, task, allow_other_workers=True, pure=False)
        with _needing_the_scheduler():
            return self.client.gather({w: submit(workers=w) for w in self.client.nthreads()})

    def map(
        self, task: Callable[[T], R], items: Iterable[T]
    ) -> Iterator[tuple[T, R | KilledWorker]]:
        """Yield each item and its result when done, or KilledWorker if dask gave up retrying."""
        client, waiting = self.client, iter(items)
        running: dict[Future[R], T] = {}
        window, next_check = 0, 0.0
        with _needing_the_scheduler():
            while True:
                if time.monotonic() >= next_check:
                    # Workers come and go.
                    window = TASKS_PER_THREAD * self.threads()
                    next_check = time.monotonic() + POLL_SECONDS
                for item in islice(waiting, max(0, window - len(running))):
                    running[client.submit(task, item, pure=False)] = item
                if not running:
                    return
                with suppress(TimeoutError):
                    wait(list(running), POLL_SECONDS, "FIRST_COMPLETED")
                for future in [future for future in running if future.done()]:
                    yield running.pop(future), _outcome(future)

    def _local_cluster(self) -> LocalCluster:
        gpus = torch.cuda.device_count() if self.compute.device != "cpu" else 0
        return LocalCluster(
            n_workers=self.compute.workers,
            # A second task keeps a GPU's decoders busy while the first one drains.
            threads_per_worker=2 if gpus else 1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        )

    def _batch_cluster(self) -> Any:
        import dask_jobqueue

        cluster_class = getattr(dask_jobqueue, QUEUES[self.compute.queue or ""])
        section = f"jobqueue.{self.compute.queue}"
        # Private to the user, and where the jobs can read it.
        shared = dask.config.get(f"{section}.shared-temp-directory", None) or "."
        keys = self._stack.enter_context(
            tempfile.TemporaryDirectory(prefix=".longact-", dir=shared)
        )
        try:
            cluster = cluster_class(
                security=True,
                worker_command="longact._worker",
                shared_temp_directory=keys,
                processes=dask.config.get(f"{section}.processes", None) or 1,
                scheduler_options={
                    "dashboard": False,
                    "dashboard_address": "127.0.0.1:0",
                    **dask.config.get(f"{section}.scheduler-options", {}),
                },
                worker_extra_args=[
                    *("--dashboard-address", "127.0.0.1:0"),
                    *dask.config.get(f"{section}.worker-extra-args", []),
                ],
            )
        except ValueError as error:
            raise SettingsError(
                f"set cores and memory under {section} in dask's configuration"
            ) from error
        # Unlike `scale`, this submits a new job for one that is cancelled or runs out of time.
        cluster.adapt(minimum_jobs=self.compute.workers, maximum_jobs=self.compute.workers)
        return cluster


def task_share(compute: ComputeOptions, alone: bool = False) -> tuple[str, int]:
    """The current task's device and core count. With `alone`, it gets all its worker's cores."""
    worker = get_worker()
    if compute.scheduler or compute.queue:
        # These workers have a thread, and so a task, for each of their cores.
        return compute.device, worker.state.nthreads if alone else 1
    device = choose_device(compute.device, first_gpu=int(str(worker.name)))
    # A worker that was given two threads for a GPU may turn out to have none that works.
    tasks = worker.state.nthreads if device == "cpu" and not alone else 1
    return device, max(1, joblib.cpu_count() // (compute.workers * tasks))


def _outcome(future: Future[R]) -> R | KilledWorker:
    try:
        return future.result()
    except KilledWorker as error:
        return error
    finally:
        future.release()  # dask recomputes a finished task that is still held when its worker dies


@contextmanager
def _needing_the_scheduler() -> Iterator[None]:
    try:
        yield
    except (CancelledError, ClosedClientError, CommClosedError) as error:
        raise LongactError("the scheduler was lost; repeat the command to resume") from error
