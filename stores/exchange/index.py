"""An export's index.json, and how its files are laid out."""

import json
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from stores.errors import StoreError

Layout = Literal["TxC", "CxT"]

INDEX = "index.json"


def read_index(folder: Path) -> dict[str, Any]:
    """The folder's index.json, or an empty dict if it has none that longact wrote."""
    path = folder / INDEX
    if not path.is_file():
        return {}
    try:
        index = json.loads(path.read_bytes())
    except ValueError as error:
        raise StoreError(f"{path}: is not readable JSON ({error})") from error
    is_ours = isinstance(index, dict) and {"spec", "clips", "layout", "window"} <= index.keys()
    return index if is_ours else {}


def nearest_bursts(frames: int, bursts: int, stride: int, window: int) -> NDArray[np.intp]:
    """For each frame, the burst whose middle is nearest to it."""
    nearest = np.floor((np.arange(frames) - (window - 1) / 2) / stride + 0.5)
    return nearest.clip(0, bursts - 1).astype(np.intp)


def middle_frames(frames: int, bursts: int, stride: int, window: int) -> NDArray[np.intp]:
    """For each burst, its middle frame, which `nearest_bursts` maps back to that burst."""
    return np.minimum(np.arange(bursts) * stride + (window - 1) // 2, frames - 1)
