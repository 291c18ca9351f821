"""An export's index.json, and how its files are laid out."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from stores.errors import StoreError

Layout = Literal["TxC", "CxT"]

INDEX = "index.json"
# Where the .npy files lie in an export that has labels too.
FEATURES = "features"


@dataclass(frozen=True)
class ExportedClip:
    """How the frames of a clip lie in time, at a fixed stride."""

    id: str
    frames: int
    fps: float
    stride: int
    times: list[float]

    @classmethod
    def of(cls, listed: Mapping[str, Any], stride: int) -> Self:
        """`listed` is the clip's entry in an index. A single frame has no rate."""
        fps = listed["fps"] or 1.0
        return cls(listed["id"], listed["frames"], fps, stride, listed["times"])

    def frame_edges(self) -> NDArray[np.float64]:
        """The time of each frame, and then of the end. Only a burst's first frame has its own."""
        firsts, frames = np.arange(len(self.times)) * self.stride, np.arange(self.frames + 1)
        return np.interp(frames, firsts, self.times) + (frames - firsts[-1]).clip(0) / self.fps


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


def read_exported_clips(folder: Path) -> dict[str, ExportedClip]:
    """The clips of a finished export at a fixed stride, by their files' stems. Otherwise none."""
    index = read_index(folder)
    if index.get("unfinished") or not index.get("stride"):
        return {}
    return {
        name.removesuffix(".npy"): ExportedClip.of(listed, index["stride"])
        for name, listed in index["clips"].items()
    }


def nearest_bursts(frames: int, bursts: int, stride: int, window: int) -> NDArray[np.intp]:
    """For each frame, the burst whose middle is nearest to it."""
    nearest = np.floor((np.arange(frames) - (window - 1) / 2) / stride + 0.5)
    return nearest.clip(0, bursts - 1).astype(np.intp)


def middle_frames(frames: int, bursts: int, stride: int, window: int) -> NDArray[np.intp]:
    """For each burst, its middle frame, which `nearest_bursts` maps back to that burst."""
    return np.minimum(np.arange(bursts) * stride + (window - 1) // 2, frames - 1)
