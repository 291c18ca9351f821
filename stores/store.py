"""Reading a feature store: a plain Zarr v3 group with a row, or several, for each clip."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
import zarr
from numpy.typing import NDArray

from stores.clips import Clip, fingerprints
from stores.errors import DamageError, StoreError, differences, listing
from stores.ledger import LEDGER_ARRAYS, Ledger
from stores.location import Location, Where
from stores.spec import FeatureSpec

FORMAT = "longact-features"
FORMAT_VERSION = 1


class FeatureStore:
    """Features and their times, by clip id. Labels live in the manifest."""

    def __init__(self, where: Where, mode: Literal["r", "r+"] = "r") -> None:
        self.location = Location(where)
        group = open_group(self.location, mode)
        self.attributes: dict[str, Any] = dict(group.attrs)
        if "spec" not in self.attributes:
            raise StoreError(f"{self.location}: its creation was cut short; run `longact extract`")
        self.spec = FeatureSpec.from_dict(self.attributes["spec"])
        self.arrays: dict[str, zarr.Array[Any]] = {}
        for name in ("features", "times", *LEDGER_ARRAYS):
            if not isinstance(array := group.get(name), zarr.Array):
                raise StoreError(f"{self.location}: the array '{name}' is missing")
            self.arrays[name] = array

    @property
    def row_shape(self) -> tuple[int, ...]:
        """Segments, height, width and channels."""
        return self.arrays["features"].shape[1:]

    @cached_property
    def ledger(self) -> Ledger:
        """As it was when first asked for."""
        # `done` grows last and shrinks first, so its length is safe even after a kill.
        rows = slice(self.arrays["done"].shape[0])
        return Ledger(*(self.read(name, rows).tolist() for name in LEDGER_ARRAYS))

    @property
    def ids(self) -> list[str]:
        """Of the finished clips."""
        return list(self.ledger.rows)

    def features(self, clip_id: str) -> NDArray[np.float16]:
        """Positions x height x width x channels."""
        features = self._read_clip("features", clip_id)
        return features[: len(self.times(clip_id))] if self.spec.varies_in_length else features

    def times(self, clip_id: str) -> NDArray[np.float64]:
        """Of each position's first frame, in seconds from the video's first frame."""
        times = self._read_clip("times", clip_id)
        return times[~np.isnan(times)]

    def lacking(self, clips: Sequence[Clip]) -> dict[str, str]:
        """The clips without current features, and why. The videos need not be at hand."""
        ledger, problems = self.ledger, {}
        for clip, found in zip(clips, fingerprints(clips), strict=True):
            if clip.id not in ledger.rows:
                problems[clip.id] = ledger.failures.get(clip.id, "not extracted")
            elif not self.spec.is_imported:
                stored = ledger.fingerprint(clip.id)
                content = stored.partition("@")[0]
                if stored != (found if isinstance(found, str) else content + clip.span):
                    problems[clip.id] = "its video or span has changed since extraction"
        return problems

    def require_spec(self, spec: FeatureSpec, advice: str) -> None:
        if differing := differences(self.spec.as_dict(), spec.as_dict()):
            heading = f"{self.location} was made with other settings; {advice}:"
            raise StoreError(listing(heading, differing))

    def describe(self) -> dict[str, Any]:
        ledger = self.ledger
        clips = len(set(ledger.ids) - {""})
        return {
            "format_version": self.attributes["format_version"],
            "clips": clips,
            "done": len(ledger.rows),
            "pending": clips - len(ledger.rows) - len(ledger.failures),
            "failures": ledger.failures,
            "shape": list(self.arrays["features"].shape),
            "dtype": str(self.arrays["features"].dtype),
            "bytes_on_disk": sum(self.location.files().values()),
            "bytes_uncompressed": sum(ledger.done) * math.prod(self.row_shape) * 2,
            "spec": self.spec.as_dict(),
            "written_with": self.attributes["written_with"],
        }

    def read(self, name: str, rows: int | slice) -> NDArray[Any]:
        """Raises DamageError where a checksum fails or a finished row's chunk is gone."""
        try:
            values = np.asarray(self.arrays[name][rows])
        except (ValueError, RuntimeError) as error:
            raise self._damage(name, rows) from error
        # Zarr reads a lost chunk as the fill value, and no finished row starts with NaN.
        if name not in LEDGER_ARRAYS and np.isnan(values.flat[0]):
            raise self._damage(name, rows)
        return values

    def _read_clip(self, name: str, clip_id: str) -> NDArray[Any]:
        if clip_id not in self.ledger.rows:
            raise StoreError(f"{self.location} holds no finished clip '{clip_id}'")
        rows = [self.read(name, row) for row in self.ledger.rows[clip_id]]
        return rows[0] if len(rows) == 1 else np.concatenate(rows)

    def _damage(self, name: str, rows: int | slice) -> DamageError:
        what = f"the clip '{self.ledger.ids[rows]}'" if isinstance(rows, int) else f"'{name}'"
        return DamageError(f"{self.location}: {what} is damaged; run `longact verify` on the store")


def open_group(location: Location, mode: Literal["r", "r+"]) -> zarr.Group:
    if not location.exists():
        raise StoreError(f"{location}: no such store")
    try:
        group = zarr.open_group(
            location.for_zarr(), mode=mode, zarr_format=3, use_consolidated=False
        )
    except (FileNotFoundError, FileExistsError, NotADirectoryError, ValueError):
        group = None
    if group is None or group.attrs.get("format") != FORMAT:
        raise StoreError(f"{location}: not a feature store")
    if (version := group.attrs["format_version"]) != FORMAT_VERSION:
        raise StoreError(f"{location}: has format version {version}; a newer longact reads it")
    return group
