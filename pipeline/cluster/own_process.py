"""Running a task in a child of its worker, when it must not share a process with other tasks."""

import logging
import multiprocessing
import os
import threading
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from logging.handlers import BufferingHandler

from stores.errors import LongactError

MAX_WARNINGS = 10_000

log = logging.getLogger("longact")


def in_own_process[R](task: Callable[[], R]) -> R:
    # A fork of the worker could not use CUDA. The server's forks can, and skip the slow imports.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "distributed", "zarr"])
    # dask's workers are daemons, which may have no children lest these outlive them. Ours do not.
    multiprocessing.current_process().daemon = False
    try:
        with ProcessPoolExecutor(1, context) as child:
            result, warnings = child.submit(_as_child, task).result()
    except BrokenProcessPool as error:
        raise LongactError("a worker's process was killed; repeat the command to resume") from error
    for message in warnings:
        log.warning(message)
    return result


def _as_child[R](task: Callable[[], R]) -> tuple[R, list[str]]:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    log.addHandler(warnings := BufferingHandler(MAX_WARNINGS))
    return task(), [record.getMessage() for record in warnings.buffer]


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
