"""Exporting recordings' features with their events and splits, for MS-TCN or ActionFormer."""

import math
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
from stores.manifest import Manifest, read_manifest
from stores.manifest.checks import check_labels
from stores.manifest.recordings import by_recording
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
    classes, recordings = classes_of(listed), recordings_of(listed)
    clips = [recording.clip for recording in recordings]
    selection = select(store, clips, listed.source.parent)
    if missing := [f"{id_}: {why}" for id_, why in selection.missing.items()]:
        raise StoreError(listing(f"{store.location} lacks these whole recordings:", missing))
    splits = _splits(by_recording(listed).with_hashes(selection.contents))
    stored, described = {}, {}
    for stem, recording in zip(safe_stems([clip.id for clip in clips]), recordings, strict=True):
        stored[stem] = selection.stored[recording.clip.id]
        exported = ExportedClip.of(describe_clip(store, stored[stem]), stride)
        recording = replace(recording, split=splits[recording.clip])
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


def _splits(recordings: Manifest) -> dict[Clip, str]:
    """Each recording's split, drawn if it has none. Groups and copies must stay on one side."""
    check_labels(recordings)
    if recordings.entries[0].split:
        return {entry.clip: entry.split for entry in recordings.entries}
    drawn = with_splits(recordings)
    if not drawn.split("test"):
        raise TableError(f"{recordings.source}: no recording can be held out; add a 'split' column")
    # Neither tool has a use for a third split.
    return {entry.clip: "test" if entry.split == "test" else "train" for entry in drawn.entries}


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
