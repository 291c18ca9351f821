"""Features as a .npy for each clip, the form that other tools read and publish."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from stores.clips import Clip, fingerprints
from stores.creation import open_writer
from stores.errors import SettingsError, StoreError, listing
from stores.files import is_vacant, replacing, write_json
from stores.location import Where
from stores.manifest.folder import VIDEO_SUFFIXES, visible_files
from stores.spec import FeatureSpec, Pooling, imported_spec
from stores.store import FeatureStore

Layout = Literal["TxC", "CxT"]

INDEX = "index.json"
MOST_NAME_BYTES = 200
ROW_POSITIONS = 64
# Each is held whole, and an hour at a fixed stride takes most of a gigabyte.
EXPORTED_AT_ONCE = 4


def export_features(
    where: Where, folder: Path, layout: Layout = "TxC", pooling: Pooling | None = None
) -> int:
    """Write float32 arrays with space pooled away, and an index with each position's time."""
    store = FeatureStore(where)
    if unfinished := sorted(set(store.ledger.ids) - {"", *store.ids}):
        # ActionFormer, for one, passes over a missing file without a word.
        raise StoreError(
            listing(f"{store.location} has unfinished clips; extract them:", unfinished)
        )
    if not is_vacant(folder) and not (folder / INDEX).exists():
        raise StoreError(f"{folder}: holds other files; choose a new folder")
    spec = store.spec
    if store.row_shape[1] > 1:
        if spec.grid is not None and pooling not in (None, spec.pooling):
            raise SettingsError(f"{store.location} is already {spec.pooling}-pooled in part")
        spec = replace(spec, grid=1, pooling=pooling or spec.pooling)
    index = {"layout": layout, "stride": spec.stride, "window": spec.burst_frames, "fps": spec.fps}
    clips: dict[str, Any] = {
        name: {
            "id": id_,
            "fingerprint": store.ledger.fingerprint(id_),
            "times": store.times(id_).tolist(),
        }
        for id_, name in zip(store.ids, _file_names(store.ids), strict=True)
    }
    # First, so that an interrupted export can be repeated and is never imported as whole.
    write_json(folder / INDEX, {**index, "spec": spec.as_dict(), "clips": clips})

    def write(name: str) -> None:
        vectors = _pool_space(store.features(clips[name]["id"]), spec.pooling)
        with replacing(folder / name) as partial, partial.open("wb") as file:
            np.save(file, np.ascontiguousarray(vectors if layout == "TxC" else vectors.T))

    with ThreadPoolExecutor(EXPORTED_AT_ONCE) as pool:
        list(pool.map(write, clips))
    return len(clips)


def import_features(
    folder: Path,
    where: Where,
    layout: Layout | None = None,
    step_seconds: float = 1.0,
    replace_store: bool = False,
) -> int:
    """Make a store from .npy files. An export's own index restores its ids, times and spec."""
    index = _read_index(folder / INDEX)
    listed: dict[str, Any] = index.get("clips", {})
    present = {
        p.relative_to(folder).as_posix() for p in visible_files(folder) if p.suffix == ".npy"
    }
    if missing := sorted(listed.keys() - present):
        raise StoreError(listing(f"{folder}: lacks files that its {INDEX} lists:", missing))
    if not (names := list(listed) or sorted(present)):
        raise StoreError(f"{folder}: holds no .npy files")
    shapes = {name: _load(folder / name).shape for name in names}
    transposed = (index.get("layout") or layout or _layout_of(folder, shapes.values())) == "CxT"
    shapes = {name: shape[::-1] if transposed else shape for name, shape in shapes.items()}
    ((channels, _),) = Counter(shape[1] for shape in shapes.values()).most_common(1)
    if odd := [f"{name}: {c} channels" for name, (_, c) in shapes.items() if c != channels]:
        raise StoreError(listing(f"{folder}: most files have {channels} channels, but:", odd))

    spec = (
        FeatureSpec.from_dict(index["spec"])
        if index
        else imported_spec(ROW_POSITIONS, channels, step_seconds)
    )
    clips = {listed[n]["id"] if index else n.removesuffix(".npy"): n for n in names}
    wanted = [Clip(id_, folder / name) for id_, name in clips.items()]
    found = [listed[name]["fingerprint"] for name in names] if index else fingerprints(wanted)
    with open_writer(where, spec, (1, 1, channels), replace_store) as writer:
        plan = writer.plan(
            wanted, lambda some: [-(-shapes[clips[c.id]][0] // spec.segments) for c in some], found
        )
        for clip, slot in plan.todo.items():
            name, rows = (
                clips[clip.id],
                slice(clip.part * spec.segments, (clip.part + 1) * spec.segments),
            )
            vectors = (_load(clip.video).T if transposed else _load(clip.video))[rows]
            if not (np.abs(vectors) <= np.finfo(np.float16).max).all():
                raise StoreError(f"{clip.video}: holds NaN, or values too large for half precision")
            times = listed[name]["times"] if index else step_seconds * np.arange(shapes[name][0])
            writer.write(slot, vectors.astype(np.float16)[:, None, None], np.array(times[rows]))
    return len(names)


def _pool_space(maps: NDArray[np.float16], pooling: Pooling) -> NDArray[np.float32]:
    if pooling == "mean":
        return maps.mean(axis=(1, 2), dtype=np.float32)
    # NumPy is slow on float16. Its bits sort as integers do, but backwards among the negatives.
    bits = maps.view(np.int16)
    most = bits.max(axis=(1, 2))
    return np.where(most >= 0, most, bits.min(axis=(1, 2))).view(np.float16).astype(np.float32)


def _file_names(ids: Sequence[str]) -> list[str]:
    """Flat, safe on any file system and without dots, which MS-TCN cuts names at."""
    stems = []
    for id_ in ids:
        path = PurePosixPath(id_)
        stem = id_.removesuffix(path.suffix) if path.suffix.lower() in VIDEO_SUFFIXES else id_
        stems.append(
            re.sub(r"[^\w@-]", "_", stem).encode()[:MOST_NAME_BYTES].decode(errors="ignore")
        )
    uses = Counter(stem.casefold() for stem in stems)
    # No stem holds a "+", so a name made unique cannot meet another.
    return [
        f"{stem}.npy"
        if uses[stem.casefold()] == 1
        else f"{stem}+{hashlib.sha256(id_.encode()).hexdigest()[:12]}.npy"
        for id_, stem in zip(ids, stems, strict=True)
    ]


def _read_index(path: Path) -> dict[str, Any]:
    """Empty for features that another tool made."""
    if not path.exists():
        return {}
    try:
        index = json.loads(path.read_bytes())
    except ValueError as error:
        raise StoreError(f"{path}: is damaged ({error})") from error
    return index if isinstance(index, dict) and {"spec", "clips", "layout"} <= index.keys() else {}


def _load(path: Path) -> NDArray[Any]:
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise StoreError(f"{path}: not a plain NumPy array, or one that is cut short") from error
    if getattr(array, "ndim", 0) != 2 or not array.size or array.dtype.kind not in "fiu":
        raise StoreError(f"{path}: does not hold numbers as T x C or C x T")
    return array


def _layout_of(folder: Path, shapes: Iterable[tuple[int, ...]]) -> Layout:
    """The channels are the axis that all the files agree on, if only one is."""
    first, second = (len(set(sizes)) == 1 for sizes in zip(*shapes, strict=True))
    if first == second:
        raise SettingsError(f"{folder}: the shapes do not tell time from channels; pass --layout")
    return "CxT" if first else "TxC"
