"""Keeping a job to a number of CPU cores."""

import functools
import logging
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

import joblib
from threadpoolctl import threadpool_limits

from stores.errors import require_within

P = ParamSpec("P")
T = TypeVar("T")
CORE_LIMIT = "LOKY_MAX_CPU_COUNT"  # it caps `joblib.cpu_count`, which sizes our thread pools

log = logging.getLogger("longact")


def usable_cores(cores: int | None) -> int:
    """As many as were asked for, or all that this process may use."""
    require_within("cores", cores, 1, math.inf)
    available = joblib.cpu_count()
    if cores and cores > available:
        log.warning("Using %d cores, which is all that there are", available)
    return min(cores or available, available)


def obeying_cores(function: Callable[P, T]) -> Callable[P, T]:
    """Keep a function to as many cores as its keyword argument `cores` says."""

    @functools.wraps(function)
    def limited(*arguments: P.args, **options: P.kwargs) -> T:
        cores: Any = options.get("cores")
        with _limited_to(cores):
            return function(*arguments, **options)

    return limited


@contextmanager
def _limited_to(asked_for: int | None) -> Iterator[None]:
    import torch  # checking a number of cores must not wait for it

    cores, threads = usable_cores(asked_for), torch.get_num_threads()
    earlier_limit = os.environ.get(CORE_LIMIT)
    with threadpool_limits(asked_for and cores):
        # Unasked, torch keeps a lower setting. It does not know of a container's share of the CPU.
        torch.set_num_threads(cores if asked_for else min(cores, threads))
        os.environ[CORE_LIMIT] = str(cores)
        try:
            yield
        finally:
            torch.set_num_threads(threads)
            if earlier_limit is None:
                os.environ.pop(CORE_LIMIT, None)
            else:
                os.environ[CORE_LIMIT] = earlier_limit
