"""Exporting recordings' features with their events and splits, for MS-TCN or ActionFormer."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from heads.splits import with_splits
from pipeline.annotations import activitynet, ms_tcn
from pipeline.annotations.recordings import Recording, classes_of, recordings_of
from stores.clips import STOP_OVERSHOOT_SECONDS, Clip
from stores.errors import StoreError, TableError, listing
from stores.exchange.exporting import describe_clip, export_clips
from stores.exchange.index import FEATURES, ExportedClip, Layout
from stores.files import PathName, refuse_to_replace, write_new_files
from stores.location import Where
from stores.manifest import Entry, Manifest, read_manifest
from stores.manifest.checks import check_labels
from stores.names import safe_stems
from stores.selection import select
from stores.spec import Pooling
from stores.store import FeatureStore
from stores.tables import refuse


def export_dataset(
    manifest: PathName,
    where: Where,
    folder: PathName,
    layout: Layout = "TxC",
    pooling: Pooling | None = None,
) -> int:
    """Write the features, labels and splits of a manifest's recordings, and return their number.

    Args:
        manifest: The recordings' events. Without splits, a fifth of the recordings become `test`.
        where: A store of the whole recordings, at a fixed stride.
        folder: The folder to write.
        layout: "TxC" for ActionFormer, or "CxT" for MS-TCN.
        pooling: "max" or "mean", over space. By default the store's.
    """
    store, folder = FeatureStore(where), Path(folder)
    if (stride := store.spec.stride) is None:
        raise StoreError(f"{store.location}: has no fixed stride; extract with --timeline")
    listed = read_manifest(manifest)
    refuse(
        listed.source,
        [
            f"{entry.where}: is unannotated, which the other tool would learn as background"
            for entry in listed.entries
            if entry.is_unannotated
        ],
    )
    classes, beside = classes_of(listed), listed.source.parent.resolve()
    recordings = {
        replace(r.clip, id=os.path.relpath(r.clip.video, beside) + r.clip.extent): r
        for r in recordings_of(listed)
    }
    selection = select(store, list(recordings), beside)
    if missing := [f"{id_}: {why}" for id_, why in selection.missing.items()]:
        raise StoreError(listing(f"{store.location} lacks these whole recordings:", missing))
    splits = _splits(listed, recordings, selection.contents)
    stored, described = {}, {}
    for stem, clip in zip(safe_stems([clip.id for clip in recordings]), recordings, strict=True):
        stored[stem] = selection.stored[clip.id]
        exported = ExportedClip.of(describe_clip(store, stored[stem]), stride)
        recording = replace(recordings[clip], split=splits[clip])
        described[stem] = _within(listed, recording, exported.frame_edges()[-1]), exported
    if layout == "CxT":
        try:
            files = dict(ms_tcn.write(described, classes))
        except ValueError as error:
            raise TableError(f"{listed.source}: {error}") from None
    else:
        files = dict(activitynet.write(described, classes, store, folder))
    refuse_to_replace(folder, files)
    export_clips(store, stored, folder / FEATURES, layout, pooling)
    write_new_files(folder, files)
    return len(recordings)


def _splits(
    listed: Manifest, recordings: Mapping[Clip, Recording], hashes: Mapping[str, str]
) -> dict[Clip, str]:
    """Each recording's split, drawn if it has none. Groups and copies must stay on one side."""
    entries = [
        Entry(clip, tuple(sorted({e.label for e in r.events})), split=r.split, group=r.group)
        for clip, r in recordings.items()
    ]
    whole = replace(listed, entries=entries).with_hashes(hashes)
    check_labels(whole)
    if entries[0].split:
        return {entry.clip: entry.split for entry in entries}
    # Neither tool has a use for a third split.
    tested = {entry.clip for entry in with_splits(whole).split("test")}
    if not tested:
        raise TableError(f"{listed.source}: no recording can be held out; add a 'split' column")
    return {clip: "test" if clip in tested else "train" for clip in recordings}


def _within(manifest: Manifest, recording: Recording, length: float) -> Recording:
    """The recording with its events cut off at its end."""
    refuse(
        manifest.source,
        [
            f"'{e.label}' at {e.start:g} s lies outside the {length:g} s of {recording.clip.video}"
            for e in recording.events
            if e.start > length or length + STOP_OVERSHOOT_SECONDS < e.stop < math.inf
        ],
    )
    events = [replace(event, stop=min(event.stop, length)) for event in recording.events]
    return replace(recording, events=events)
