"""Training one network on a second core while the first trains another.

The networks are too small for torch's own threads, which would meet after every operation.
"""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import joblib
import torch
from torch import Tensor, nn


def start(network: nn.Module, x: Tensor) -> Callable[[], Tensor]:
    """Begin `network(x)`, and return a function that waits for it. `x` gets no gradient.

    In the backward pass, it runs beside whatever was computed between the two calls.
    """
    if not (network.training and x.is_cpu and torch.get_num_threads() == 1 < joblib.cpu_count()):
        return partial(network, x)
    forward = _in_a_thread(partial(network, x))
    backward: list[Future[None]] = []
    # Autograd takes the newest steps first, so it reaches this one after all that follow here.
    last = torch.zeros((), requires_grad=True).clone()
    last.register_hook(lambda _: backward.pop().result())

    def finish() -> Tensor:
        output = forward.result()
        stand_in = output.detach() + last
        stand_in.register_hook(lambda g: backward.append(_in_a_thread(partial(output.backward, g))))
        return stand_in

    return finish


def _in_a_thread[T](work: Callable[[], T]) -> Future[T]:
    thread = ThreadPoolExecutor(1, initializer=torch.init_num_threads)
    future = thread.submit(work)
    thread.shutdown(wait=False)
    return future
