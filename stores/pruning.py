"""Deleting the features that no manifest uses any more."""

from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path

from stores.clips import Clip
from stores.creation import writer_of
from stores.errors import StoreError, VideoError, listing
from stores.fingerprints import video_files
from stores.location import Where
from stores.manifest import read_clips
from stores.selection import select
from stores.store import FeatureStore


def prune(
    sources: Iterable[str | PathLike[str]], store: Where, *, dry_run: bool = False
) -> list[str]:
    """Keep the clips that `sources` list, and give the ids of those removed.

    `sources` are manifests or folders. With `dry_run`, nothing is removed.
    """
    listed = {Path(source): read_clips(source) for source in sources}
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
    """Refuses a listed clip that is not found: it may yet be there under another id."""
    selection = select(store, clips, source.parent)
    failed = {
        clip.id
        for clip in clips
        if clip.id in store.ledger.failures and not isinstance(video_files(clip.video), VideoError)
    }
    if unsure := [f"{id_}: {why}" for id_, why in selection.lacking.items() if id_ not in failed]:
        heading = f"nothing is removed, as {store.location} lacks clips of {source}"
        raise StoreError(listing(f"{heading}; extract these, or take them off the list:", unsure))
    return failed | {stored.id for stored in selection.stored.values()}
