"""Reading a feature store: a plain Zarr v3 group with a row, or several, for each clip."""

import math
from functools import cached_property
from typing import Any, Literal

import google_crc32c
import numpy as np
import zarr
from numcodecs import Zstd
from numpy.typing import NDArray

from stores.errors import DamageError, StoreChangedError, StoreError
from stores.ledger import LEDGER_ARRAYS, Ledger, Row, StoredClip
from stores.location import Location, Where
from stores.records import read_record, require_same
from stores.spec import FeatureSpec

FORMAT = "longact-features"
FORMAT_VERSION = 2
METADATA = "zarr.json"


class FeatureStore:
    """Features and their times, by clip id. Labels live in the manifest.

    It lists the clips that were finished when it was first read. If another process is writing,
    a read still returns the right clip's features, or raises an error that says the store changed.

    Args:
        where: The store's folder, or an fsspec URL.
        mode: "r" to read. "r+" is for longact's own writers.

    Attributes:
        spec: How the features were made.
    """

    def __init__(self, where: Where, mode: Literal["r", "r+"] = "r") -> None:
        self.location = Location(where)
        self._open(mode)

    def _open(self, mode: Literal["r", "r+"]) -> None:
        self._mode, self._newest = mode, self
        self._metadata = self.location.read(METADATA)
        group = open_group(self.location, mode)
        self.attributes: dict[str, Any] = dict(group.attrs)
        if "spec" not in self.attributes:
            raise StoreError(f"{self.location}: its creation was cut short; run `longact extract`")
        self.spec = read_record(FeatureSpec, self.attributes["spec"], self.location, StoreError)
        self.arrays: dict[str, zarr.Array[Any]] = {}
        for name in ("features", "times", *LEDGER_ARRAYS):
            if name == "details" and self.attributes["format_version"] == 1:
                continue
            if not isinstance(array := group.get(name), zarr.Array):
                raise StoreError(f"{self.location}: the array '{name}' is missing")
            self.arrays[name] = array

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The shape of one row: segments, height, width and channels."""
        return self.arrays["features"].shape[1:]

    @cached_property
    def ledger(self) -> Ledger:
        """The record of which clip each row holds, read on first use and then cached."""
        while True:
            # `done` grows last and shrinks first, so its length is safe even after a kill.
            length = self.arrays["done"].shape[0]
            columns = [
                self.read(name, slice(length)).tolist() if name in self.arrays else [""] * length
                for name in LEDGER_ARRAYS
            ]
            if self.is_current():
                return Ledger(list(map(Row, *columns)))
            spec = self.spec
            self._open(self._mode)
            if self.spec != spec:
                raise self.changed_error()

    def is_current(self) -> bool:
        """Whether the metadata is unchanged. A writer changes it before it reuses any row."""
        return self.location.read(METADATA) == self._metadata

    @property
    def ids(self) -> list[str]:
        """The ids of the finished clips."""
        return list(self.ledger.clips)

    def features(self, clip_id: str) -> NDArray[np.float16]:
        """The clip's segments x height x width x channels. A segment lost to damage is all NaN."""
        return self.features_of(self._named(clip_id))

    def times(self, clip_id: str) -> NDArray[np.float64]:
        """The time of each segment's first frame, in seconds from the video's first frame."""
        return self.times_of(self._named(clip_id))

    def features_of(self, clip: StoredClip, segments: range | None = None) -> NDArray[np.float16]:
        """The clip's features, or those of some `segments`, whose rows alone are read."""
        if segments is not None:
            size = self.row_shape[0]
            row, first = divmod(segments.start, size)
            rows = slice(row, math.ceil(segments.stop / size))
            return self._read_clip("features", clip, rows)[first : first + len(segments)]
        features = self._read_clip("features", clip)
        return features[: len(self.times_of(clip))] if self.spec.varies_in_length else features

    def times_of(self, clip: StoredClip) -> NDArray[np.float64]:
        times = self._read_clip("times", clip)
        return times[~np.isnan(times)]

    def require_spec(self, spec: FeatureSpec, advice: str) -> None:
        heading = f"{self.location} was made with other settings; {advice}:"
        require_same(self.spec.compared_fields(), spec.compared_fields(), heading, StoreError)

    def describe(self) -> dict[str, Any]:
        """What `longact info` prints: the clips, failures, losses, size and spec."""
        ledger = self.ledger
        finished_rows = sum(row.done for row in ledger.rows)
        return {
            "format_version": self.attributes["format_version"],
            "clips": len(ledger.ids),
            "done": len(ledger.clips),
            "pending": len(ledger.ids) - len(ledger.clips) - len(ledger.failures),
            "failures": ledger.failures,
            "seconds_lost_to_damage": ledger.lost_seconds,
            "shape": list(self.arrays["features"].shape),
            "dtype": str(self.arrays["features"].dtype),
            "bytes_on_disk": sum(self.location.files().values()),
            "bytes_uncompressed": finished_rows * math.prod(self.row_shape) * 2,
            "spec": self.spec.as_dict(),
            "written_with": self.attributes["written_with"],
        }

    def read(self, name: str, rows: int | slice) -> NDArray[Any]:
        """Read rows of an array. Raises DamageError for a bad checksum or a missing data chunk."""
        try:
            if name in LEDGER_ARRAYS or not isinstance(rows, int):
                return np.asarray(self.arrays[name][rows])
            return self._read_chunk(name, rows)
        except (ValueError, RuntimeError) as error:
            raise self._damage(name, rows) from error

    def _read_chunk(self, name: str, row: int) -> NDArray[Any]:
        """A row is one chunk. Zarr takes twice as long over it, and takes a lost one for NaN."""
        array = self.arrays[name]
        content = self.location.read(f"{name}/c.{row}" + ".0" * (array.ndim - 1))
        compressed, checksum = content[:-4], int.from_bytes(content[-4:], "little")
        if not compressed or google_crc32c.value(compressed) != checksum:
            raise ValueError("the chunk is missing, or fails its checksum")
        values = np.empty(array.shape[1:], array.dtype)
        values.flat[-1] = -np.inf  # which stays only if the chunk is of a smaller array
        Zstd().decode(compressed, values)
        if values.flat[-1] == -np.inf:
            raise ValueError("the chunk is too short")
        return values

    def changed_error(self) -> StoreChangedError:
        return StoreChangedError(
            f"{self.location}: changed while it was being read; repeat this once its writer is done"
        )

    def _named(self, clip_id: str) -> StoredClip:
        if (clip := self.ledger.by_id(clip_id)) is None:
            raise StoreError(f"{self.location} holds no finished clip '{clip_id}'")
        return clip

    def _read_clip(self, name: str, clip: StoredClip, parts: slice = slice(None)) -> NDArray[Any]:
        """Read the clip's rows, then check that no writer reused them meanwhile, or else retry."""
        while True:
            store = self._newest
            now = clip if store is self else store.ledger.by_identity(clip.identities[-1])
            try:
                if now is None or store.spec != self.spec:
                    raise self.changed_error()
                rows = [store.read(name, row) for row in now.rows[parts]]
                if store.is_current():
                    return rows[0] if len(rows) == 1 else np.concatenate(rows)
            except (DamageError, StoreChangedError):
                if store.is_current():
                    raise
            try:
                self._newest = FeatureStore(self.location)
            except StoreError as error:
                raise self.changed_error() from error

    def _damage(self, name: str, rows: int | slice) -> DamageError:
        what = f"the clip '{self.ledger.rows[rows].id}'" if isinstance(rows, int) else f"'{name}'"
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
    if (version := group.attrs["format_version"]) not in (1, FORMAT_VERSION):
        raise StoreError(f"{location}: has format version {version}; a newer longact reads it")
    return group


def stored_spec(where: Where) -> FeatureSpec | None:
    """The store's spec, or None if no store has been made there yet."""
    location = Location(where)
    fields: Any = None if location.is_vacant() else open_group(location, "r").attrs.get("spec")
    return fields and read_record(FeatureSpec, fields, location, StoreError)
