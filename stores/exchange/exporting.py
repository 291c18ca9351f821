"""Exporting a store to a folder of .npy files."""

import logging
import os
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from stores.clips import Footage
from stores.errors import SettingsError, StoreError, listing
from stores.exchange.index import INDEX, Layout, nearest_bursts, read_index
from stores.files import PathName, is_vacant, replacing, sha256_of, write_json
from stores.fingerprints import content_hashes
from stores.ledger import StoredClip
from stores.location import Where
from stores.names import safe_stems
from stores.spec import FeatureSpec, Pooling
from stores.store import FeatureStore

# Each clip is loaded into memory, and an hour at a fixed stride takes most of a gigabyte.
EXPORTED_AT_ONCE = 4

log = logging.getLogger("longact")


def export_features(
    where: Where,
    folder: PathName,
    layout: Layout = "TxC",
    pooling: Pooling | None = None,
) -> int:
    """Write a float32 .npy for each clip, pooled over space, and return the number of clips.

    Args:
        where: The store to read.
        folder: The folder to write. It gets an index.json with the ids and times.
        layout: "TxC", or "CxT" for MS-TCN, which at a fixed stride has a column for each frame.
        pooling: "max" or "mean", over space. By default the store's.
    """
    store = FeatureStore(where)
    if unfinished := sorted(store.ledger.ids - set(store.ids)):
        # Some tools, such as ActionFormer, silently skip a missing file.
        raise StoreError(
            listing(f"{store.location} has unfinished clips; extract them:", unfinished)
        )
    by_stem = dict(zip(safe_stems(store.ids), store.ledger.clips.values(), strict=True))
    return export_clips(store, by_stem, Path(folder), layout, pooling)


def export_clips(
    store: FeatureStore,
    by_stem: Mapping[str, StoredClip],
    folder: Path,
    layout: Layout,
    pooling: Pooling | None,
) -> int:
    """Export some of a store's clips, under the given stems."""
    if layout not in get_args(Layout) or pooling not in (None, *get_args(Pooling)):
        raise SettingsError("layout must be TxC or CxT, and pooling max or mean")
    spec = _pooled_spec(store, pooling)
    stored = {f"{stem}.npy": clip for stem, clip in by_stem.items()}
    earlier = _earlier_files(folder, stored)
    by_frame = layout == "CxT" and spec.varies_in_length
    if layout == "CxT":
        _note_limits_for_ms_tcn(store)
    clips = {name: describe_clip(store, clip) for name, clip in stored.items()}
    if gapped := [clip.id for clip in stored.values() if clip.gaps]:
        heading = f"Each gap in these clips repeats the nearest intact segment (see {INDEX}):"
        log.warning(listing(heading, gapped))
    rates = {clip["fps"] for clip in clips.values()}
    fps = rates.pop() if len(rates) == 1 else None
    index = {
        "layout": layout,
        "column_for_each_frame": by_frame,
        "stride": spec.stride,
        "window": spec.burst_span(fps) if fps or not spec.burst_seconds else None,
        "fps": fps,
        "spec": spec.as_dict(),
        # The cells of a grid overlap, so their mean is not quite the mean of the whole map.
        "spec_is_exact": spec.pooling == "max" or store.spec.grid in (None, 1),
    }
    # The index is written first, so that an interrupted export can be repeated but not imported.
    write_json(folder / INDEX, {**index, "unfinished": True, "clips": earlier | clips})
    for name in earlier.keys() - clips.keys():
        (folder / name).unlink()

    def write(name: str) -> None:
        vectors = _pool_space(store.features_of(stored[name]), spec.pooling)
        if gaps := stored[name].gaps:  # other tools need a value for each segment
            intact = np.setdiff1d(np.arange(len(vectors)), gaps)
            vectors[list(gaps)] = vectors[
                intact[np.searchsorted((intact[:-1] + intact[1:]) / 2, gaps)]
            ]
        if by_frame:
            sampling = len(vectors), spec.stride or 1, clips[name]["window"]
            vectors = vectors[nearest_bursts(clips[name]["frames"], *sampling)]
        with replacing(folder / name) as partial, partial.open("wb") as file:
            np.save(file, np.ascontiguousarray(vectors if layout == "TxC" else vectors.T))
        clips[name]["sha256"] = sha256_of(folder / name)

    with ThreadPoolExecutor(EXPORTED_AT_ONCE) as pool:
        list(pool.map(write, clips))
    write_json(folder / INDEX, {**index, "clips": clips})
    return len(clips)


def _pooled_spec(store: FeatureStore, pooling: Pooling | None) -> FeatureSpec:
    spec = store.spec
    if spec.grid is not None and pooling not in (None, spec.pooling):
        raise SettingsError(
            f"{store.location} is already {spec.pooling}-pooled, which cannot be undone; "
            f"extract a new store with --pooling {pooling}"
        )
    if store.row_shape[1:3] == (1, 1):
        return spec
    return replace(spec, grid=1, pooling=pooling or spec.pooling)


def _earlier_files(folder: Path, names: Collection[str]) -> dict[str, Any]:
    """An earlier export's files, which may be replaced. Raises if any other file would be lost."""
    index = read_index(folder)
    listed: Mapping[str, Any] = index.get("clips", {})
    if not listed and not is_vacant(folder):
        raise StoreError(f"{folder}: holds other files; choose a new folder")
    present = {path.name for path in folder.glob("*.npy")}
    earlier = {name: listed[name] for name in listed if name in present}
    hashes = {} if index.get("unfinished") else content_hashes([folder / name for name in earlier])
    problems = [
        f"{path.name} {'has' if 'sha256' in earlier[path.name] else 'may have'} been edited"
        for path, found in hashes.items()
        if found != earlier[path.name].get("sha256")
    ]
    problems += [
        f"{name} is not from an export"
        for name in names
        if name not in listed and os.path.lexists(folder / name)
    ]
    if problems:
        raise StoreError(listing(f"{folder}: these would be lost; choose a new folder:", problems))
    return {name: {} for name in earlier}


def describe_clip(store: FeatureStore, clip: StoredClip) -> dict[str, Any]:
    times, spec = store.times_of(clip), store.spec
    described: dict[str, Any] = {"id": clip.id, "fingerprint": clip.fingerprint, "fps": spec.fps}
    footage = clip.footage
    if footage is None and spec.stride:
        # Without a record of the clip's length, it is taken to end with its last burst.
        strides, seconds = (len(times) - 1) * spec.stride, float(times[-1] - times[0])
        own_rate = round(strides / seconds, 3) if seconds else None
        footage = Footage(strides + spec.burst_frames, spec.fps or own_rate)
    described |= asdict(footage) if footage else {}
    return described | {"window": spec.burst_span(described["fps"]), "times": times.tolist()}


def _note_limits_for_ms_tcn(store: FeatureStore) -> None:
    stride = store.spec.stride
    if stride is None:
        log.warning("The columns are not frames. For MS-TCN, extract with --stride")
    elif stride > 1 and not all(clip.footage for clip in store.ledger.clips.values()):
        message = "Rows of format 1 record no frame count, so files may be up to %d columns short"
        log.warning(message, stride - 1)


def _pool_space(maps: NDArray[np.float16], pooling: Pooling) -> NDArray[np.float32]:
    if pooling == "mean":
        return maps.mean(axis=(1, 2), dtype=np.float32)
    # NumPy is slow on float16. Its bits sort as integers do, but backwards among the negatives.
    bits = maps.view(np.int16)
    most = bits.max(axis=(1, 2))
    return np.where(most >= 0, most, bits.min(axis=(1, 2))).view(np.float16).astype(np.float32)
