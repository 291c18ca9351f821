"""Workers on this machine."""

import logging
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from multiprocessing import resource_tracker

import torch
from distributed import LocalCluster
from distributed.core import Status

from pipeline.cluster.compute import ComputeOptions
from stores.errors import LongactError


def start_local_cluster(compute: ComputeOptions, stack: ExitStack) -> LocalCluster:
    """Start the workers, which stop when `stack` is closed."""
    gpus = torch.cuda.device_count() if compute.device != "cpu" else 0

    def start() -> LocalCluster:
        # Ctrl-C reaches the workers too, but they should stop only when told. dask's threads, and
        # the processes that they start, inherit this mask. The tracker would undo it as it starts.
        resource_tracker.ensure_running()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        cluster = LocalCluster(
            n_workers=compute.workers,
            # A second task keeps a GPU's decoders busy while the first one drains.
            threads_per_worker=2 if gpus else 1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        )
        return stack.enter_context(cluster)

    # In a thread of its own, the start is not cut short by Ctrl-C either.
    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(start).result()
        except RuntimeError as error:
            cause = error.__cause__ or error
            raise LongactError(
                f"the cluster did not start ({cause}); repeat the command"
            ) from error


def require_a_nanny(cluster: LocalCluster) -> None:
    """A nanny restarts its worker when that dies, and closes if it cannot."""
    if not any(nanny.status == Status.running for nanny in list(cluster.workers.values())):
        raise LongactError("every worker has stopped; repeat the command to resume")
