"""Choosing the torch device for extraction or training."""

import logging
import re
import warnings
from functools import cache

from stores.errors import SettingsError, first_line

log = logging.getLogger("longact")


def check_device_name(name: str) -> re.Match[str]:
    """This much can be checked without waiting for torch to load."""
    if not (match := re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", name)):
        raise SettingsError(f"no device is named '{name}'; choose from: auto, cpu, cuda, cuda:N")
    return match


@cache  # so that a process keeps its choice, and explains it once
def choose_device(name: str, first_gpu: int = 0) -> str:
    """The device that `name` stands for, as torch spells it.

    `auto` and `cuda` take the first GPU that works, starting at `first_gpu` and wrapping around.
    """
    import torch

    match = check_device_name(name)
    if name == "cpu":
        return name
    gpus = torch.cuda.device_count()
    if name != "auto" and int(match[1] or 0) >= gpus:
        raise SettingsError(f"cannot use '{name}': torch sees {gpus} CUDA devices")
    indices = [int(match[1])] if match[1] else [(first_gpu + n) % gpus for n in range(gpus)]
    problem = None
    for device in (f"cuda:{index}" for index in indices):
        if not (problem := _why_unusable(device)):
            return device
    if name != "auto":
        raise SettingsError(f"cannot use '{name}': {problem}")
    if problem:
        log.warning("Using the CPU, because %s", problem)
    return "cpu"


def _why_unusable(device: str) -> str | None:
    """Run a kernel as a test, because torch also counts GPUs that it has no driver or code for."""
    import torch

    try:
        with warnings.catch_warnings(action="ignore"):  # torch's warnings repeat the error
            torch.ones(1, device=device).item()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        return f"torch {torch.__version__} cannot run on {device} ({first_line(error)})"
    return None
