"""Refusing a head that cannot fit in memory, before the system kills the process for it."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import torch
from torch import nn

from stores.errors import SettingsError

# The weights, their gradients, Adam's two moments, and the best epoch's weights.
COPIES_IN_TRAINING = 5


def require_room_for(make_head: Callable[[], nn.Module], device: str) -> None:
    """Make the head without any storage, and count its parameters."""
    room = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if device != "cpu":
        room = min(room, torch.cuda.get_device_properties(device).total_memory)
    needed = 0

    def count(module: nn.Module, name: str, parameter: nn.Parameter | None) -> None:
        nonlocal needed
        if parameter is not None and not nn.parameter.is_lazy(parameter):
            needed += COPIES_IN_TRAINING * parameter.nbytes
        if needed > room:
            raise SettingsError(
                f"training this head needs over {needed / 1e9:.0f} GB of memory, "
                f"and there is {room / 1e9:.0f} GB; lower its sizes"
            )

    # A head that computes with its weights while it is made cannot be counted to the end.
    with (
        nn.modules.module.register_module_parameter_registration_hook(count),
        torch.device("meta"),
        suppress(RuntimeError, TypeError),
    ):
        make_head()


@contextmanager
def explaining_no_memory(what: str, advice: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        # Only a GPU has an error of its own for this.
        if isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error):
            raise SettingsError(f"there is not enough memory for {what}; {advice}") from error
        raise
