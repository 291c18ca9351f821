"""Reading a feature store: a plain Zarr v3 group with a row for each clip."""

import math
from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
import zarr
from numpy.typing import NDArray

from stores.clips import Clip, fingerprints
from stores.errors import StoreError, differences, listing
from stores.spec import FeatureSpec

FORMAT = "longact-features"
FORMAT_VERSION = 1


class FeatureStore:
    """Features and their times, by clip id. Labels live in the manifest."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path)
        self._group = open_group(self.path, "r")
        self.attributes: dict[str, Any] = dict(self._group.attrs)
        if "spec" not in self.attributes:
            raise StoreError(f"{self.path}: its creation was cut short; run `longact extract`")
        self.spec = FeatureSpec.from_dict(self.attributes["spec"])
        self._features = self._array("features")
        self._times = self._array("times")
        # `done` grows last, so its length is safe even after a kill while the store grew.
        self.done: list[bool] = self._read(self._array("done"), slice(None)).tolist()
        self.ids, self.fingerprints, self.errors = (
            self._read(self._array(name), slice(len(self.done))).tolist()
            for name in ("ids", "fingerprints", "errors")
        )

    @property
    def row_shape(self) -> tuple[int, ...]:
        """Segments, height, width and channels."""
        return self._features.shape[1:]

    @cached_property
    def rows(self) -> dict[str, int]:
        """The row of each finished clip."""
        return {id_: row for row, id_ in enumerate(self.ids) if self.done[row]}

    @property
    def failures(self) -> dict[str, str]:
        return {id_: error for id_, error in zip(self.ids, self.errors, strict=True) if error}

    def features(self, clip_id: str) -> NDArray[np.float16]:
        return self._read_row(self._features, clip_id)

    def times(self, clip_id: str) -> NDArray[np.float64]:
        return self._read_row(self._times, clip_id)

    def require(self, clips: Sequence[Clip]) -> None:
        """Refuse unless each clip has current features. The videos need not be at hand."""
        failures = self.failures
        problems = []
        for clip, found in zip(clips, fingerprints(clips), strict=True):
            if clip.id not in self.rows:
                problems.append(f"{clip.id}: {failures.get(clip.id, 'not extracted')}")
                continue
            stored = self.fingerprints[self.rows[clip.id]]
            content = stored.partition("@")[0]
            if stored != (found if isinstance(found, str) else content + clip.span):
                problems.append(f"{clip.id}: its video or span has changed since extraction")
        if problems:
            heading = f"{self.path} lacks {len(problems)} of the clips; run `longact extract`:"
            raise StoreError(listing(heading, problems))

    def require_spec(self, spec: FeatureSpec, advice: str) -> None:
        if differing := differences(self.spec.as_dict(), spec.as_dict()):
            heading = f"{self.path} was made with other settings; {advice}:"
            raise StoreError(listing(heading, differing))

    def describe(self) -> dict[str, Any]:
        failures = self.failures
        clips = sum(map(bool, self.ids))
        return {
            "format_version": self.attributes["format_version"],
            "clips": clips,
            "done": len(self.rows),
            "pending": clips - len(self.rows) - len(failures),
            "failures": failures,
            "shape": list(self._features.shape),
            "dtype": str(self._features.dtype),
            "bytes_on_disk": sum(p.stat().st_size for p in self.path.rglob("*") if p.is_file()),
            "bytes_uncompressed": len(self.rows) * math.prod(self.row_shape) * 2,
            "spec": self.spec.as_dict(),
            "written_with": self.attributes["written_with"],
        }

    def _array(self, name: str) -> zarr.Array[Any]:
        array = self._group.get(name)
        if not isinstance(array, zarr.Array):
            raise StoreError(f"{self.path}: the array '{name}' is missing")
        return array

    def _read_row(self, array: zarr.Array[Any], clip_id: str) -> NDArray[Any]:
        if clip_id not in self.rows:
            raise StoreError(f"{self.path} holds no finished clip '{clip_id}'")
        values = self._read(array, self.rows[clip_id], f"the clip '{clip_id}'")
        # Zarr reads a lost chunk as the fill value, and no finished row starts with NaN.
        if np.isnan(values.flat[0]):
            raise StoreError(f"{self.path}: the clip '{clip_id}' has lost its chunk")
        return values

    def _read(self, array: zarr.Array[Any], rows: int | slice, what: str = "") -> NDArray[Any]:
        try:
            return np.asarray(array[rows])
        except (ValueError, RuntimeError) as error:
            what = what or f"the array '{array.basename}'"
            raise StoreError(f"{self.path}: {what} is damaged ({error})") from error


def open_group(path: Path, mode: Literal["r", "r+"]) -> zarr.Group:
    try:
        group = zarr.open_group(path, mode=mode, zarr_format=3, use_consolidated=False)
    except (FileNotFoundError, FileExistsError, NotADirectoryError, ValueError):
        group = None
    if group is None or group.attrs.get("format") != FORMAT:
        raise StoreError(f"{path}: {'not a feature store' if path.exists() else 'no such store'}")
    if (version := group.attrs["format_version"]) != FORMAT_VERSION:
        raise StoreError(f"{path}: has format version {version}; a newer longact reads it")
    return group
