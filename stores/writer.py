"""Creating a feature store and filling its rows, in an order that survives a kill at any point."""

import shutil
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.codecs import Crc32cCodec, ZstdCodec

from stores.clips import Clip, fingerprints
from stores.errors import VideoError
from stores.files import is_vacant, sole_writer
from stores.spec import FeatureSpec
from stores.store import FORMAT, FORMAT_VERSION, FeatureStore, open_group

LEDGER_CHUNK_ROWS = 1024
# In the order of growing: a row exists once `done` reaches it.
ARRAYS = ("features", "times", "ids", "fingerprints", "errors", "done")


@dataclass
class Plan:
    """What a list of clips asks of a store."""

    todo: list[Clip] = field(default_factory=list)
    current: list[Clip] = field(default_factory=list)
    unreadable: dict[Clip, str] = field(default_factory=dict)


class StoreWriter:
    """The one owner of a store's bookkeeping. `write` and `fail` may be called from any thread."""

    def __init__(self, path: Path) -> None:
        self._before = FeatureStore(path)
        self._arrays = {name: zarr.open_array(path / name, mode="r+") for name in ARRAYS}
        self._rows: dict[str, int] = {}
        self._ledger_lock = threading.Lock()

    def plan(self, clips: Sequence[Clip]) -> Plan:
        """Give each new, changed or unfinished clip an empty row. Others are left alone."""
        before = self._before
        plan = Plan()
        claims: dict[str, tuple[str, str]] = {}
        for clip, found in zip(clips, fingerprints(clips), strict=True):
            row = before.rows.get(clip.id)
            if isinstance(found, VideoError):
                plan.unreadable[clip] = str(found)
                # Finished features outlive a video that is only out of reach.
                if row is None:
                    claims[clip.id] = ("", f"{clip.video}: {found}")
            elif row is not None and before.fingerprints[row] == found:
                plan.current.append(clip)
            else:
                plan.todo.append(clip)
                claims[clip.id] = (found, "")
        self._claim_rows(claims)

        wanted = {clip.id for clip in clips}
        renamed = {
            before.fingerprints[r]: id_ for id_, r in before.rows.items() if id_ not in wanted
        }
        todo, plan.todo = plan.todo, []
        for clip in todo:
            if old_id := renamed.get(claims[clip.id][0]):
                self.write(clip.id, before.features(old_id), before.times(old_id))
                plan.current.append(clip)
            else:
                plan.todo.append(clip)
        return plan

    def write(
        self, clip_id: str, features: NDArray[np.float16], times: NDArray[np.float64]
    ) -> None:
        row = self._rows[clip_id]
        self._arrays["features"][row] = features
        self._arrays["times"][row] = times
        with self._ledger_lock:
            self._arrays["done"][row] = True

    def fail(self, clip_id: str, cause: str) -> None:
        with self._ledger_lock:
            self._arrays["errors"][self._rows[clip_id]] = _storable(cause)

    def _claim_rows(self, claims: Mapping[str, tuple[str, str]]) -> None:
        """Record each claim's (fingerprint, error), and free the other unfinished rows."""
        before = self._before
        kept = {row: id_ for id_, row in before.rows.items() if id_ not in claims}
        self._rows = {id_: row for row, id_ in enumerate(before.ids) if id_ in claims}
        taken = {*kept, *self._rows.values()}
        free = (row for row in range(len(taken) + len(claims)) if row not in taken)
        self._rows |= {id_: next(free) for id_ in claims if id_ not in self._rows}
        length = max([*kept, *self._rows.values()], default=-1) + 1

        ids, hashes, errors = [""] * length, [""] * length, [""] * length
        for row, id_ in kept.items():
            ids[row], hashes[row] = id_, before.fingerprints[row]
        for id_, (fingerprint, error) in claims.items():
            row = self._rows[id_]
            ids[row], hashes[row], errors[row] = id_, fingerprint, _storable(error)
        done = [row in kept for row in range(length)]

        # Marks come off before a row gets a new meaning, and `done` is never the longer array.
        shrinking = length < len(before.done)
        for name in reversed(ARRAYS) if shrinking else ARRAYS:
            array = self._arrays[name]
            if array.shape[0] != length:
                array.resize((length, *array.shape[1:]))
        if done != before.done:
            self._arrays["done"][:] = np.array(done)
        for id_ in claims.keys() & before.rows.keys():
            self._arrays["features"][self._rows[id_]] = np.nan
            self._arrays["times"][self._rows[id_]] = np.nan
        for name, values in {"ids": ids, "fingerprints": hashes, "errors": errors}.items():
            if values != getattr(before, name):
                self._arrays[name][:] = np.array(values, dtype=np.dtypes.StringDType())


@contextmanager
def open_writer(
    path: Path,
    spec: FeatureSpec,
    map_shape: tuple[int, ...],
    written_with: Mapping[str, str],
    replace: bool = False,
) -> Iterator[StoreWriter]:
    """Open or create the store at `path`. `replace` empties one that has another spec."""
    with sole_writer(path):
        if is_vacant(path):
            header = {"format": FORMAT, "format_version": FORMAT_VERSION}
            zarr.create_group(path, zarr_format=3, attributes=header)
        group = open_group(path, "r+")
        attributes: dict[str, Any] = dict(group.attrs)
        # The spec is written last, so a store without one holds nothing yet.
        if "spec" not in attributes or (
            replace and FeatureSpec.from_dict(attributes["spec"]) != spec
        ):
            attributes = {"format": FORMAT, "format_version": FORMAT_VERSION}
            group.attrs.put(attributes)
            _create_arrays(path, (spec.segments, *map_shape))
            attributes |= {"spec": spec.as_dict(), "written_with": [dict(written_with)]}
            group.attrs.put(attributes)
        FeatureStore(path).require_spec(spec, "choose another store, or pass --replace to empty it")
        if written_with not in attributes["written_with"]:
            group.attrs["written_with"] = [*attributes["written_with"], dict(written_with)]
        for name in ARRAYS:
            for partial in (path / name).glob("*.partial"):
                partial.unlink()
        yield StoreWriter(path)


def _create_arrays(path: Path, row_shape: tuple[int, ...]) -> None:
    axes = ("clip", "segment", "y", "x", "channel")
    layouts: dict[str, tuple[tuple[int, ...], Any, Any]] = {
        "features": ((1, *row_shape), "float16", np.nan),
        "times": ((1, row_shape[0]), "float64", np.nan),
        "ids": ((LEDGER_CHUNK_ROWS,), str, ""),
        "fingerprints": ((LEDGER_CHUNK_ROWS,), str, ""),
        "errors": ((LEDGER_CHUNK_ROWS,), str, ""),
        "done": ((LEDGER_CHUNK_ROWS,), "bool", False),
    }
    for name, (chunk, dtype, fill) in layouts.items():
        if (path / name).exists():
            shutil.rmtree(path / name)
        zarr.create_array(
            path / name,
            shape=(0, *chunk[1:]),
            chunks=chunk,
            dtype=dtype,
            fill_value=fill,
            compressors=[ZstdCodec(level=3), Crc32cCodec()],
            dimension_names=axes[: len(chunk)],
            chunk_key_encoding={"name": "default", "separator": "."},
        )


def _storable(text: str) -> str:
    """A message may quote a file name that is not valid Unicode."""
    return text.encode(errors="backslashreplace").decode()
