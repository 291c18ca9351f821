"""One worker as the pool sees it: its GPUs, the tasks that it has, and what each may use."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal
from uuid import uuid4

import joblib
import torch
from distributed import Client, Future, KilledWorker

from longact_runtime.devices import choose_device
from pipeline.cluster.compute import ComputeOptions, Share
from pipeline.cluster.gpus import visible_gpus
from pipeline.cluster.own_process import in_own_process

FETCH_SECONDS = 60

_alone = threading.Lock()


class WorkerLost(Exception):
    """The worker died before it gave its task's result."""


@dataclass(eq=False)
class Worker:
    """A worker is asked which GPUs it sees, is dealt some, is checked, and is then ready.

    It has a lane for each task that it can run at once, and is given no task that would wait.
    """

    client: Client
    address: str
    host: str
    threads: int
    compute: ComputeOptions
    exclusive: bool
    stage: Literal["asked", "answered", "checking", "ready", "lost"] = "asked"
    gpus_seen: list[str] = field(default_factory=list)
    gpus: list[str] = field(default_factory=list)
    busy: dict[int, Future[Any]] = field(default_factory=dict)

    @property
    def is_local(self) -> bool:
        return not (self.compute.scheduler or self.compute.queue)

    @property
    def most_gpus(self) -> int:
        return 1 if self.is_local else self.threads

    @property
    def lanes(self) -> int:
        return max(1, len(self.gpus)) if self.exclusive else self.threads

    def ask_for_gpus(self) -> None:
        self._submit(partial(visible_gpus, self.compute.device), 0)

    def start(self, task: Callable[[Share], object], lane: int) -> None:
        """Run `task` with the lane's share of the worker."""
        gpu = self.gpus_seen.index(self.gpus[lane % len(self.gpus)]) if self.gpus else 0
        # A worker of a queue or a scheduler has a thread for each of its cores.
        cores = joblib.cpu_count() // self.compute.workers if self.is_local else self.threads
        on_a_cpu = max(1, cores // self.lanes)
        # On a GPU, a local worker's second task only fills the gap between two others.
        on_a_gpu = max(1, cores) if self.is_local else on_a_cpu
        run = partial(_run_alone, task) if self.exclusive else task
        call = partial(_with_share, run, self.compute.device, gpu, on_a_cpu, on_a_gpu)
        needs_a_process = self.exclusive and self.lanes > 1
        self._submit(partial(in_own_process, call) if needs_a_process else call, lane)

    def has_finished(self, lane: int) -> bool:
        return self.stage == "lost" or self.busy[lane].done()

    def result(self, lane: int) -> Any:
        """Free a lane that has finished. Raises WorkerLost, or the error that its task raised."""
        future = self.busy.pop(lane)
        try:
            if self.stage == "lost":
                raise WorkerLost
            # If the worker has only just died, dask would wait for it to compute the result again.
            return future.result(FETCH_SECONDS)
        except (KilledWorker, TimeoutError) as error:
            if isinstance(error, TimeoutError) and future.status == "error":
                raise
            raise WorkerLost from error
        finally:
            future.release()

    def _submit(self, call: Callable[[], object], lane: int) -> None:
        self.busy[lane] = self.client.submit(call, key=f"longact-{uuid4()}", workers=[self.address])


def _with_share[R](
    task: Callable[[Share], R], device: str, gpu: int, cores_on_a_cpu: int, cores_on_a_gpu: int
) -> R:
    device = choose_device(device, first_gpu=gpu)
    return task(Share(device, cores_on_a_cpu if device == "cpu" else cores_on_a_gpu))


def _run_alone[R](task: Callable[[Share], R], share: Share) -> R:
    with _alone:  # two commands may share a scheduler's workers
        torch.set_num_threads(share.cores)
        return task(share)
