"""Deleting the features that no manifest uses any more."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from stores.creation import writer_of
from stores.errors import StoreError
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
            selection = select(opened, clips, source.parent)
            if not selection.stored:
                raise StoreError(
                    f"{store}: holds none of the clips of {source}; nothing is removed"
                )
            used |= {stored.id for stored in selection.stored.values()}
            # A listed clip that is unfinished keeps its rows and the cause of its failure.
            used |= selection.lacking.keys() - ledger.clips.keys()
        if not dry_run:
            kept = {number: row for number, row in enumerate(ledger.rows) if row.id in used}
            writer_of(location).rewrite(kept)
    return sorted(ledger.ids - used)
