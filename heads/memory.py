"""Refusing a head that cannot fit in memory, before the system kills the process for it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import torch
from torch import nn

from stores.errors import SettingsError

# The weights, their gradients, Adam's two moments, the best epoch's weights (twice while they are
# replaced), and room for a step's other tensors.
COPIES_IN_TRAINING = 8


def require_room_for(make_head: Callable[[], nn.Module], device: str) -> None:
    """Refuse a head that is too large to train. It is measured on the meta device."""
    free = free_memory()
    if device != "cpu":
        free = min(free, torch.cuda.get_device_properties(device).total_memory)
    needed = 0

    def count(module: nn.Module, name: str, parameter: nn.Parameter | None) -> None:
        nonlocal needed
        if parameter is not None and not nn.parameter.is_lazy(parameter):
            needed += COPIES_IN_TRAINING * parameter.nbytes
        if needed > free:
            raise SettingsError(
                f"training this head needs over {needed / 1e9:.0f} GB of memory, "
                f"and {free / 1e9:.0f} GB are free; lower its sizes"
            )

    # A head that reads its weights in `__init__` fails on the meta device, which ends the count.
    with (
        nn.modules.module.register_module_parameter_registration_hook(count),
        torch.device("meta"),
        suppress(RuntimeError, TypeError),
    ):
        make_head()


def free_memory() -> int:
    """The available memory in bytes, capped by the limit of a container or batch job."""
    limits = [psutil.virtual_memory().available]
    with suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text().rpartition("::")[2].strip())
        for group in (own, *own.parents):
            with suppress(OSError, ValueError):  # a group without a limit says "max"
                limits.append(int(Path(f"/sys/fs/cgroup/{group}/memory.max").read_text()))
    return min(limits)


@contextmanager
def explaining_no_memory(what: str, advice: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        # On a CPU, torch raises a plain RuntimeError when memory runs out.
        if isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error):
            raise SettingsError(f"there is not enough memory for {what}; {advice}") from error
        raise
