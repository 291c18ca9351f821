"""Importing a folder of .npy files into a store."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from stores.clips import Clip, Footage
from stores.creation import open_writer
from stores.errors import SettingsError, StoreError, VideoError, listing, require_within
from stores.exchange.index import INDEX, Layout, middle_frames, read_index
from stores.files import PathName
from stores.fingerprints import content_hashes, split_fingerprint
from stores.location import Where
from stores.manifest.folder import visible_files
from stores.records import read_record
from stores.spec import FeatureSpec, imported_spec
from stores.store import FeatureStore, stored_spec
from stores.tables import printable

ROW_SEGMENTS = 64
UNNAMED = "unnamed-"


@dataclass(frozen=True)
class _File:
    clip: Clip
    fingerprint: str
    transposed: bool
    times: NDArray[np.float64]
    segment_indices: slice | NDArray[np.intp]
    footage: Footage | None = None

    def vectors(self) -> NDArray[np.float16]:
        array = _load(self.clip.video)
        vectors = (array.T if self.transposed else array)[self.segment_indices]
        if not (np.abs(vectors) <= np.finfo(np.float16).max).all():
            raise StoreError(
                f"{self.clip.video}: holds NaN, or values too large for half precision"
            )
        vectors = vectors.astype(np.float16)
        vectors[list(self.footage.gaps if self.footage else ())] = np.nan
        return vectors


def import_features(
    folder: PathName,
    where: Where,
    layout: Layout | None = None,
    step_seconds: float | None = None,
    replace_store: bool = False,
    source: str | None = None,
) -> int:
    """Make a store from .npy files, and return the number of clips.

    An unedited export gets its ids, times and spec back.

    Args:
        folder: A folder with a .npy file for each clip.
        where: The store to write.
        layout: "TxC" or "CxT". By default it is inferred from the shapes.
        step_seconds: The time from one feature vector to the next. By default 1.
        replace_store: Empty the store first if it holds features of another kind.
        source: A name for what made the features. Imports are compatible only if it is equal.
    """
    if layout not in (None, *get_args(Layout)):
        raise SettingsError(f"layout must be TxC or CxT, not '{layout}'")
    require_within("step_seconds", step_seconds, 1e-6, 1e6)
    folder = Path(folder)
    index = read_index(folder)
    listed: dict[str, Any] = index.get("clips", {})
    hashes = _hash_files(folder, index)
    untouched = hashes == {name: clip.get("sha256") for name, clip in listed.items()}
    shapes = {name: _load(folder / name).shape for name in hashes}
    if untouched and layout not in (None, index["layout"]):
        raise SettingsError(f"{folder}: was exported as {index['layout']}, not as {layout}")
    transposed = (layout or index.get("layout") or _layout_of(folder, shapes.values())) == "CxT"
    shapes = {name: shape[::-1] if transposed else shape for name, shape in shapes.items()}
    ((channels, _),) = Counter(shape[1] for shape in shapes.values()).most_common(1)
    if odd := [f"{name}: {c} channels" for name, (_, c) in shapes.items() if c != channels]:
        raise StoreError(listing(f"{folder}: most files have {channels} channels, but:", odd))

    if untouched and index["spec_is_exact"] and step_seconds is None and source is None:
        spec = read_record(FeatureSpec, index["spec"], folder / INDEX, StoreError)
        files = [_as_exported(folder / name, listed[name], index) for name in hashes]
    else:
        step = step_seconds or _step_of(index)
        files = [
            _as_foreign(folder, name, hashes[name], length, transposed, step, listed.get(name, {}))
            for name, (length, _) in shapes.items()
        ]
        row_segments = index["spec"]["segments"] if index else ROW_SEGMENTS
        digest = (
            UNNAMED + hashlib.sha256("".join(sorted(hashes.values())).encode()).hexdigest()[:12]
        )
        spec = imported_spec(row_segments, channels, step, digest if source is None else source)
        if source is None:
            spec, replace_store = _relate_to_store(where, spec, files, replace_store)
    if twice := [id_ for id_, n in Counter(file.clip.id for file in files).items() if n > 1]:
        raise StoreError(listing(f"{folder}: several files stand for each of these clips:", twice))
    _write(where, spec, channels, {file.clip.id: file for file in files}, replace_store)
    return len(files)


def _hash_files(folder: Path, index: Mapping[str, Any]) -> dict[str, str]:
    """The hash of each .npy file by its name, in the order of index.json."""
    listed = index.get("clips", {})
    present = [
        p.relative_to(folder).as_posix() for p in visible_files(folder) if p.suffix == ".npy"
    ]
    if index.get("unfinished"):
        raise StoreError(f"{folder}: its export was cut short; repeat `longact export`")
    if missing := sorted(listed.keys() - present):
        raise StoreError(listing(f"{folder}: lacks files that its {INDEX} lists:", missing))
    if not present:
        raise StoreError(f"{folder}: holds no .npy files")
    names = list(dict.fromkeys([*listed, *present]))
    found, hashes = content_hashes([folder / name for name in names]), {}
    for name in names:
        if isinstance(content := found[folder / name], VideoError):
            raise StoreError(f"{folder / name}: {content}")
        hashes[name] = content
    return hashes


def _as_exported(path: Path, listed: Mapping[str, Any], index: Mapping[str, Any]) -> _File:
    times = np.array(listed["times"])
    indices: slice | NDArray[np.intp] = slice(None)
    if index["column_for_each_frame"]:
        window = listed.get("window", index["window"])
        indices = middle_frames(listed["frames"], len(times), index["stride"], window)
    clip, transposed = Clip(listed["id"], path), index["layout"] == "CxT"
    return _File(clip, listed["fingerprint"], transposed, times, indices, _footage_of(listed))


def _as_foreign(
    folder: Path,
    name: str,
    content: str,
    length: int,
    transposed: bool,
    step: float,
    listed: Mapping[str, Any],
) -> _File:
    """Describe another tool's file. An edited export keeps its id, span and any times that fit."""
    clip = Clip(listed.get("id") or printable(name).removesuffix(".npy"), folder / name)
    span = split_fingerprint(listed.get("fingerprint", ""))[1]
    times = np.array(listed.get("times", [0.0]), float)
    if len(times) == length:
        return _File(clip, content + span, transposed, times, slice(None), _footage_of(listed))
    times = times[0] + step * np.arange(length)
    return _File(clip, content + span, transposed, times, slice(None))


def _footage_of(listed: Mapping[str, Any]) -> Footage | None:
    if "frames" not in listed:
        return None
    return Footage(listed["frames"], listed["fps"], listed["lost_seconds"], tuple(listed["gaps"]))


def _step_of(index: Mapping[str, Any]) -> float:
    if not (index.get("stride") and index.get("fps")):
        return 1.0
    return (1 if index.get("column_for_each_frame") else index["stride"]) / index["fps"]


def _relate_to_store(
    where: Where, spec: FeatureSpec, files: Sequence[_File], replace_store: bool
) -> tuple[FeatureSpec, bool]:
    """The spec of files from an unnamed source, and whether they may replace the store.

    They are taken to come from the store's own source only if it holds one of them already.
    """
    found = stored_spec(where)
    if found is None or found != replace(spec, source=found.source):
        return spec, replace_store
    ledger = FeatureStore(where).ledger
    matches = ledger.matches([file.clip for file in files], (file.fingerprint for file in files))
    if found == spec or any(matches.values()):
        return found, replace_store
    # Replacing every clip of an unnamed source is safe, as it cannot mix two kinds of feature.
    is_unnamed = not found.source or found.source.startswith(UNNAMED)
    if replace_store or (is_unnamed and ledger.clips.keys() <= {file.clip.id for file in files}):
        return spec, True
    raise StoreError(
        f"{where}: holds none of these files, so they may be features of another kind. "
        f"If they were made the same way, pass --source '{found.source}'; if not, name a new store"
    )


def _write(
    where: Where, spec: FeatureSpec, channels: int, files: Mapping[str, _File], replace_store: bool
) -> None:
    def count_rows(clips: Iterable[Clip]) -> list[int]:
        """This reads each file, so that a bad one is refused before any row is overwritten."""
        return [-(-len(files[clip.id].vectors()) // spec.segments) for clip in clips]

    clips = [file.clip for file in files.values()]
    with open_writer(
        where, spec, (1, 1, channels), replace_store, lambda: count_rows(clips)
    ) as writer:
        plan = writer.plan(clips, count_rows, [file.fingerprint for file in files.values()])
        for id_, slots in groupby(plan.todo, lambda slot: slot.clip.id):
            file = files[id_]
            maps = file.vectors()[:, None, None]
            for slot in slots:
                segments = slice(slot.part * spec.segments, (slot.part + 1) * spec.segments)
                writer.write(slot, maps[segments], file.times[segments], file.footage)


def _load(path: Path) -> NDArray[Any]:
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise StoreError(f"{path}: not a plain NumPy array, or one that is cut short") from error
    if getattr(array, "ndim", 0) != 2 or not array.size or array.dtype.kind not in "fiu":
        raise StoreError(f"{path}: does not hold numbers as T x C or C x T")
    return array


def _layout_of(folder: Path, shapes: Iterable[tuple[int, ...]]) -> Layout:
    """Infer the layout: the channel axis is the only one whose size is equal in all the files."""
    first, second = (len(set(sizes)) == 1 for sizes in zip(*shapes, strict=True))
    if first == second:
        raise SettingsError(f"{folder}: the shapes do not tell time from channels; pass --layout")
    return "CxT" if first else "TxC"
