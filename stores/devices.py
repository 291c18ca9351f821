"""Choosing a device, by name, for either stage."""

import re

from stores.errors import SettingsError


def choose_device(name: str, gpus: int) -> str:
    """`name` as torch spells it, given how many CUDA devices there are."""
    if name == "auto":
        name = "cuda" if gpus else "cpu"
    match = re.fullmatch(r"cpu|cuda(?::(\d+))?", name)
    if not match:
        raise SettingsError(f"no device is named '{name}'; choose from: auto, cpu, cuda, cuda:N")
    if name == "cpu":
        return name
    if (index := int(match[1] or 0)) >= gpus:
        raise SettingsError(f"cannot use '{name}': torch sees {gpus} CUDA devices")
    return f"cuda:{index}"
