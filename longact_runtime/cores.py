"""Keeping a job to a number of CPU cores."""

import functools
import logging
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import joblib
from threadpoolctl import threadpool_limits

from stores.errors import require_within

CORE_LIMIT = "LOKY_MAX_CPU_COUNT"  # it caps `joblib.cpu_count`, which sizes our thread pools

log = logging.getLogger("longact")


def usable_cores(cores: int | None) -> int:
    """As many as were asked for, or all that this process may use."""
    require_within("cores", cores, 1, math.inf)
    available = joblib.cpu_count()
    if cores and cores > available:
        log.warning("Using %d cores, which is all that there are", available)
    return min(cores or available, available)


def obeying_cores[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Keep a function to as many cores as its keyword argument `cores` says."""

    @functools.wraps(function)
    def limited(*arguments: P.args, **options: P.kwargs) -> T:
        cores: Any = options.get("cores")
        with _limited_to(cores):
            return function(*arguments, **options)

    return limited


@contextmanager
def torch_threads(at_most: int) -> Iterator[None]:
    """Threads that start within the block have the same limit. It also serves as a decorator."""
    import torch  # an extraction with nothing to do must not wait for it

    before = torch.get_num_threads()
    torch.set_num_threads(min(at_most, before))
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def _limited_to(asked_for: int | None) -> Iterator[None]:
    cores, earlier_limit = usable_cores(asked_for), os.environ.get(CORE_LIMIT)
    # Torch is limited even unasked, as it does not know of a container's share of the CPU.
    with torch_threads(at_most=cores), threadpool_limits(asked_for and cores, "blas"):
        os.environ[CORE_LIMIT] = str(cores)
        try:
            yield
        finally:
            if earlier_limit is None:
                os.environ.pop(CORE_LIMIT, None)
            else:
                os.environ[CORE_LIMIT] = earlier_limit
