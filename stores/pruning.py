"""Deleting the features that no manifest uses any more."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from stores.clips import Clip
from stores.creation import writer_of
from stores.errors import StoreError, VideoError, listing
from stores.files import PathName, as_paths
from stores.fingerprints import video_files
from stores.location import Where
from stores.manifest import read_clips
from stores.selection import select
from stores.store import FeatureStore


def prune(
    sources: PathName | Iterable[PathName], store: Where, *, dry_run: bool = False
) -> list[str]:
    """Remove the clips that no manifest lists, and return their ids.

    Args:
        sources: Every manifest or folder whose clips are to be kept.
        store: The store to remove the others from.
        dry_run: Only return the ids, and remove nothing.
    """
    listed = {source: read_clips(source) for source in as_paths(sources)}
    location = FeatureStore(store).location
    with location.sole_writer():
        opened = FeatureStore(location)
        ledger, used = opened.ledger, set[str]()
        for source, clips in listed.items():
            used |= _used_ids(opened, source, clips)
        if not dry_run:
            writer = writer_of(location)
            writer.remember_pruned(clip for clip in ledger.clips.values() if clip.id not in used)
            writer.rewrite({n: row for n, row in enumerate(ledger.rows) if row.id in used})
    return sorted(ledger.ids - used)


def _used_ids(store: FeatureStore, source: Path, clips: Sequence[Clip]) -> set[str]:
    """The stored ids of `clips`. Raises if one is not found, as it may be under another id."""
    # A table of spans may be a timeline's, which needs the whole videos and may hold points.
    wholes = [clip.whole(source.parent) for clip in clips if store.spec.varies_in_length]
    recordings = select(store, list(dict.fromkeys(wholes)), source.parent)
    selection = select(store, [clip for clip in clips if not clip.is_point], source.parent)
    failed = {
        clip.id
        for clip in clips
        if clip.id in store.ledger.failures and not isinstance(video_files(clip.video), VideoError)
    }
    if unsure := [f"{id_}: {why}" for id_, why in selection.missing.items() if id_ not in failed]:
        heading = f"nothing is removed, as {store.location} lacks clips of {source}"
        raise StoreError(listing(f"{heading}; extract these, or take them off the list:", unsure))
    return failed | {
        stored.id for found in (selection, recordings) for stored in found.stored.values()
    }
