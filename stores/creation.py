"""Creating a feature store, or opening one for writing."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec

from stores.errors import SettingsError, StoreError
from stores.location import Location, Where
from stores.spec import FeatureSpec
from stores.store import FORMAT, FORMAT_VERSION, FeatureStore, open_group, stored_spec
from stores.writer import StoreWriter

LEDGER_CHUNK_ROWS = 1024
MAX_ROW_BYTES = 1 << 30
AXES = ("clip", "segment", "y", "x", "channel")
OTHER_SETTINGS_ADVICE = "leave those options out to add to it, or name a new store"

log = logging.getLogger("longact")


@contextmanager
def open_writer(
    where: Where,
    spec: FeatureSpec,
    map_shape: tuple[int, ...],
    replace: bool = False,
    before_emptying: Callable[[], object] = lambda: None,
) -> Iterator[StoreWriter]:
    """Lock the store, creating it if need be.

    With `replace`, a store that has another spec is emptied, unless `before_emptying` raises.
    """
    row_shape = (spec.segments, *map_shape)
    if 2 * np.prod(row_shape) > MAX_ROW_BYTES:
        shape = "x".join(map(str, row_shape))
        raise SettingsError(
            f"a row of {shape} is past the limit of 1 GiB; lower --segments or --grid"
        )
    # The caller's own Location is the one locked, so that its copies on workers carry the lease.
    location = where if isinstance(where, Location) else Location(where)
    with location.sole_writer():
        found = stored_spec(location)
        if found is None:
            _create(location, spec, row_shape)
        elif replace and found != spec:
            before_emptying()
            with suppress(StoreError):  # a damaged store can be replaced too
                rows = sum(row.done for row in FeatureStore(location).ledger.rows)
                log.warning("Replacing the %d finished rows of %s", rows, location)
            _create(location, spec, row_shape)
        FeatureStore(location).require_spec(spec, OTHER_SETTINGS_ADVICE)
        yield writer_of(location)


def writer_of(location: Location) -> StoreWriter:
    """Open a writer, upgrading a store of format 1 first. The caller must hold the lock."""
    store = FeatureStore(location, "r+")
    if store.attributes["format_version"] == 1:
        length = store.arrays["done"].shape[0]
        _create_array(location, "details", (LEDGER_CHUNK_ROWS,), str, "", length)
        open_group(location, "r+").attrs["format_version"] = FORMAT_VERSION
        store = FeatureStore(location, "r+")
    for name in store.arrays:
        location.delete(name, suffix=".partial")
    return StoreWriter(store)


def _create(location: Location, spec: FeatureSpec, row_shape: tuple[int, ...]) -> None:
    """The spec is written last, so a store without one holds nothing yet."""
    header: dict[str, Any] = {"format": FORMAT, "format_version": FORMAT_VERSION}
    if location.is_vacant():
        zarr.create_group(location.for_zarr(), zarr_format=3, attributes=header)
    group = open_group(location, "r+")
    group.attrs.put(header)
    _create_array(location, "features", (1, *row_shape), "float16", np.nan)
    _create_array(location, "times", (1, row_shape[0]), "float64", np.nan)
    for name in ("ids", "fingerprints", "details", "errors"):
        _create_array(location, name, (LEDGER_CHUNK_ROWS,), str, "")
    _create_array(location, "done", (LEDGER_CHUNK_ROWS,), "bool", False)
    group.attrs.put(header | {"spec": spec.as_dict(), "written_with": []})


def _create_array(
    location: Location, name: str, chunk: tuple[int, ...], dtype: Any, fill: Any, length: int = 0
) -> None:
    location.delete(name)
    zarr.create_array(
        location.for_zarr(name),
        shape=(length, *chunk[1:]),
        chunks=chunk,
        dtype=dtype,
        fill_value=fill,
        compressors=[ZstdCodec(level=3), Crc32cCodec()],
        dimension_names=AXES[: len(chunk)],
        chunk_key_encoding={"name": "default", "separator": "."},
    )
