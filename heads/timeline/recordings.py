"""Annotated recordings made ready for a timeline: checked against their features, and split."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from heads.timeline.spans import joined, seconds_before
from heads.timeline.steps import step_edges
from stores.clips import STOP_OVERSHOOT_SECONDS
from stores.errors import StoreError
from stores.events import Event
from stores.joining import JoinedSelection, select_joined
from stores.manifest import UNANNOTATED, Entry, Manifest
from stores.selection import NOT_EXTRACTED
from stores.store import FeatureStore
from stores.tables import refuse

# With no more recordings than this, each is cut into blocks of time, and some blocks are held out.
FEW_RECORDINGS = 2
BLOCKS = 5
# Neighbouring moments look alike, so this share of a recording is left out between two blocks.
MARGIN_SHARE, LONGEST_MARGIN_SECONDS = 0.02, 30.0
NOT_WHOLE = "not extracted whole. Without --whole or --timeline, `extract` takes a table's spans"


def select_recordings(
    stores: Sequence[FeatureStore], manifest: Manifest
) -> tuple[Manifest, JoinedSelection]:
    """The recordings' features. An event without a stop gets its recording's."""
    for store in stores:
        if not store.spec.varies_in_length:
            raise StoreError(
                f"{store.location}: has a fixed number of segments for each clip, but a timeline "
                "needs them at a fixed stride. Make a new store with `longact extract --timeline`"
            )
    features = _select(stores, manifest)
    entries, problems = [], []
    for entry in manifest.entries:
        if features.holds(entry.clip.id):
            edges = _edges(features, entry)
            end = float(edges[-1])
            latest = end + np.median(np.diff(edges)) + STOP_OVERSHOOT_SECONDS
            problems += [
                f"{entry.clip.id}: '{event.label}' from {event.start:g} to {event.stop:g} s lies "
                f"outside its {end:.1f} seconds. Times must be in seconds, not in frames"
                for event in entry.events
                if event.label != UNANNOTATED
                and (event.start > latest or latest < event.stop < np.inf)
            ]
            closed = (
                replace(e, stop=max(e.start, end)) if np.isinf(e.stop) else e for e in entry.events
            )
            entry = replace(entry, events=tuple(closed))
        entries.append(entry)
    refuse(manifest.source, problems)
    return replace(manifest, entries=entries), features


def in_blocks_if_few(
    manifest: Manifest, features: JoinedSelection
) -> tuple[Manifest, JoinedSelection]:
    """With too few recordings to hold one out, and no splits, cut each into blocks of time."""
    entries = manifest.entries
    is_divided = any(entry.split or entry.clip.span for entry in entries)
    if is_divided or len({entry.content for entry in entries}) > FEW_RECORDINGS:
        return manifest, features
    blocks = [
        block
        for entry in entries
        for block in (
            _blocks(entry, _edges(features, entry)) if features.holds(entry.clip.id) else [entry]
        )
    ]
    manifest = replace(manifest, entries=blocks)
    return manifest, _select([part.store for part in features.parts], manifest)


def _select(stores: Sequence[FeatureStore], manifest: Manifest) -> JoinedSelection:
    features = select_joined(stores, manifest, manifest.entries)
    for part in (part for part in features.parts if not part.store.spec.is_imported):
        absent = [id_ for id_, cause in part.missing.items() if cause == NOT_EXTRACTED]
        part.missing |= dict.fromkeys(absent, NOT_WHOLE)
    return features


def _edges(features: JoinedSelection, entry: Entry) -> NDArray[np.float64]:
    return step_edges(features.times(entry.clip.id), features.lead_spec, entry.clip)


def _blocks(entry: Entry, edges: NDArray[np.float64]) -> list[Entry]:
    """Blocks of about equal annotated time, cut between events where that is possible."""
    unannotated = [event for event in entry.events if event.label == UNANNOTATED]
    annotated = edges - seconds_before(unannotated, edges)
    # The first and last steps together are longer than a burst, so no frame is in two blocks.
    least = edges[1] - edges[0] + edges[-1] - edges[-2]
    margin = max(least, min(MARGIN_SHARE * annotated[-1], LONGEST_MARGIN_SECONDS))
    length = annotated[-1] / BLOCKS
    if length < 3 * margin:
        return [entry]
    busy = joined(Event(e.start, e.stop, "") for e in entry.events if e.label != UNANNOTATED)
    boundaries = np.array([t for e in entry.events for t in (e.start, e.stop)])
    cuts = []
    for cut in np.interp(length * np.arange(1, BLOCKS), annotated, edges):
        if any(span.start < cut < span.stop for span in busy):
            nearest = boundaries[np.abs(boundaries - cut).argmin()]
            cut = nearest if abs(nearest - cut) < length / 4 else cut
        cuts.append(float(cut))
    starts = [0.0, *(round(cut + margin / 2, 3) for cut in cuts)]
    stops = [*(round(cut - margin / 2, 3) for cut in cuts), None]
    blocks = []
    for start, stop in zip(starts, stops, strict=True):
        clip = replace(entry.clip, start_seconds=start, stop_seconds=stop)
        events = tuple(
            replace(e, start=max(e.start, start), stop=min(e.stop, clip.end_seconds))
            for e in entry.events
            if e.start < clip.end_seconds and (e.stop > start or e.start == start)
        )
        clip = replace(clip, id=clip.id + clip.span)
        blocks.append(replace(entry, clip=clip, events=events, group=""))
    return blocks
