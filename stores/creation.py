"""Creating a feature store, or opening one for writing."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec

from stores.errors import SettingsError
from stores.location import Location, Where
from stores.spec import FeatureSpec
from stores.store import FORMAT, FORMAT_VERSION, FeatureStore, open_group
from stores.writer import StoreWriter

LEDGER_CHUNK_ROWS = 1024
MOST_ROW_BYTES = 1 << 30


@contextmanager
def open_writer(
    where: Where, spec: FeatureSpec, map_shape: tuple[int, ...], replace: bool = False
) -> Iterator[StoreWriter]:
    """Lock the store, creating it if need be. `replace` empties one that has another spec."""
    row_shape = (spec.segments, *map_shape)
    if 2 * np.prod(row_shape) > MOST_ROW_BYTES:
        shape = "x".join(map(str, row_shape))
        raise SettingsError(
            f"a row of {shape} is past the limit of 1 GiB; lower --segments or --grid"
        )
    location = Location(where)
    header: dict[str, Any] = {"format": FORMAT, "format_version": FORMAT_VERSION}
    with location.sole_writer():
        if location.is_vacant():
            zarr.create_group(location.for_zarr(), zarr_format=3, attributes=header)
        group = open_group(location, "r+")
        # The spec is written last, so a store without one holds nothing yet.
        found: Any = group.attrs.get("spec")
        if found is None or (replace and FeatureSpec.from_dict(found) != spec):
            group.attrs.put(header)
            _create_arrays(location, row_shape)
            group.attrs.put(header | {"spec": spec.as_dict(), "written_with": []})
        store = FeatureStore(location, "r+")
        store.require_spec(spec, "choose another store, or pass --replace to empty it")
        for name in store.arrays:
            location.delete(name, suffix=".partial")
        yield StoreWriter(store)


def _create_arrays(location: Location, row_shape: tuple[int, ...]) -> None:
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
        location.delete(name)
        zarr.create_array(
            location.for_zarr(name),
            shape=(0, *chunk[1:]),
            chunks=chunk,
            dtype=dtype,
            fill_value=fill,
            compressors=[ZstdCodec(level=3), Crc32cCodec()],
            dimension_names=axes[: len(chunk)],
            chunk_key_encoding={"name": "default", "separator": "."},
        )
