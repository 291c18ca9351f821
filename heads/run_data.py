"""Finding, in a store, the exact features that a run was trained and tested on."""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations, islice

from heads.run import Run
from stores.classes import ClassList
from stores.errors import LongactError, RunError, listing
from stores.fingerprints import fingerprints, split_fingerprint
from stores.joining import JoinedSelection
from stores.ledger import Identity, sampled_by_id
from stores.manifest import Entry
from stores.manifest.model import shares_footage
from stores.sampled_fingerprints import is_fully_hashed, is_sampled, sampled_fingerprints
from stores.selection import Selection, select
from stores.store import FeatureStore

# Bounds the search for the clips that a run of format 1 skipped: about a second's hashing.
MAX_CLIPS_HASHED = 500_000
CHANGED_ADVICE = "train it again, or score the new clips with --manifest"


def data_hash(entries: Sequence[Entry], prints: Mapping[str, str], classes: ClassList) -> str:
    """Hash the fingerprints, labels and splits of the entries whose ids are in `prints`."""
    clips = [
        (entry.clip.id, prints[entry.clip.id], entry.classes, entry.split, entry.subset)
        for entry in entries
        if entry.clip.id in prints
    ]
    return hashlib.sha256(json.dumps([clips, classes.tags]).encode()).hexdigest()


def oldest_fingerprints(features: JoinedSelection, entries: Sequence[Entry]) -> dict[str, str]:
    """Each clip's first fingerprint. A store's upgrade keeps it, so a run's hash is stable."""
    return {
        entry.clip.id: "+".join(
            split_fingerprint(part.stored[entry.clip.id].identities[0].fingerprint)[0]
            for part in features.parts
        )
        + entry.clip.extent
        for entry in entries
    }


def own_features(
    run: Run, stores: Sequence[FeatureStore], entries: Sequence[Entry]
) -> tuple[JoinedSelection, set[str]]:
    """The features of some of the run's own entries, and the ids of those that training skipped.

    A store in which any of the run's clips has been replaced by another is refused.
    """
    parts, skipped = zip(
        *(_own_selection(run, run.identities(n), store, entries) for n, store in enumerate(stores)),
        strict=True,
    )
    return JoinedSelection(parts), set().union(*skipped)


def _own_selection(
    run: Run, recorded: dict[str, Identity], store: FeatureStore, entries: Sequence[Entry]
) -> tuple[Selection, set[str]]:
    identities, ledger = recorded or _recover_identities(run, store), store.ledger
    found = {
        entry.clip: ledger.by_identity(identities[entry.clip.id])
        for entry in run.manifest.entries
        if entry.clip.id in identities
    }
    # Clips that training skipped, and those known only by a hash that the store no longer has.
    skipped = [entry.clip for entry in entries if entry.clip not in found]
    unmatched = [c for c in found if not found[c] and is_sampled(identities[c.id].fingerprint)]
    selection = select(store, skipped, run.folder)
    by_video, sampled = select(store, unmatched, run.folder), sampled_fingerprints(unmatched)
    began_in_format_1 = bool(unmatched and _format_1_fingerprints(store))
    for clip, fingerprint in sampled.items():
        stored = by_video.stored.get(clip.id)
        if stored and fingerprint == identities[clip.id].fingerprint:
            kept = any(former.fingerprint == fingerprint for former in stored.identities)
            if kept or is_fully_hashed(clip.video) or not began_in_format_1:
                found[clip] = stored
    changed, wanted = [], {entry.clip.id for entry in entries}
    for clip, stored in found.items():
        name = identities[clip.id].id
        if not stored and (ledger.by_id(name) or ledger.by_id(clip.id)):
            changed.append(clip.id)
        elif stored and clip.id in wanted:
            # A run of format 1 read imported recordings whole, whatever their spans.
            uncut = replace(clip, start_seconds=0, stop_seconds=None)
            selection.add(clip if recorded else uncut, stored)
        elif clip.id in wanted:
            selection.missing[clip.id] = ledger.failures.get(name, "not in the store")
    if changed:
        heading = f"{store.location}: these clips have changed since {run.folder} was trained"
        raise RunError(listing(f"{heading}; {CHANGED_ADVICE}:", changed))
    return selection, {clip.id for clip in skipped}


def used_in_training(run: Run, selection: Selection, entries: Sequence[Entry]) -> int:
    """How many of the entries share footage with what the run learned from, under any name."""
    prints = {id_: identity.fingerprint for id_, identity in _best_known_identities(run).items()}
    learned: dict[str, list[Entry]] = {}
    for entry in run.manifest.entries:
        if entry.split != "test" and entry.clip.id in prints:
            content = split_fingerprint(prints[entry.clip.id])[0]
            learned.setdefault(content, []).append(replace(entry, content_hash=content))
    sampled = {}
    if any(map(is_sampled, learned)):
        sampled = sampled_fingerprints([entry.clip for entry in entries])

    def was_used(entry: Entry) -> bool:
        known = [identity.fingerprint for identity in selection.stored[entry.clip.id].identities]
        known += [selection.contents[entry.clip.id], sampled.get(entry.clip, "")]
        return any(
            shares_footage(other, replace(entry, content_hash=content))
            for content, _ in map(split_fingerprint, known)
            for other in learned.get(content, [])
        )

    return sum(map(was_used, entries))


def _best_known_identities(run: Run) -> dict[str, Identity]:
    """The clips' identities. If a run of format 1 has lost its store, its videos are hashed."""
    with suppress(LongactError):
        return run.identities() or _recover_identities(run, run.open_stores()[0])
    clips = [entry.clip for entry in run.manifest.entries]
    found = zip(clips, fingerprints(clips), strict=True)
    return {clip.id: Identity(clip.id, f) for clip, f in found if isinstance(f, str)}


def _recover_identities(run: Run, store: FeatureStore) -> dict[str, Identity]:
    """Guess the clips' fingerprints until they match the one hash that a run of format 1 has."""
    entries, stored = run.manifest.entries, _format_1_fingerprints(store)
    in_store = {e.clip.id: stored[e.clip.id] for e in entries if e.clip.id in stored}
    others = sampled_fingerprints([e.clip for e in entries if e.clip.id not in in_store])
    for known in (in_store, in_store | {clip.id: found for clip, found in others.items()}):
        surplus = len(known) - (len(entries) - run.record.skipped_clips)
        guesses = combinations(reversed(known), surplus) if surplus >= 0 else []
        for skipped in map(set, islice(guesses, math.ceil(MAX_CLIPS_HASHED / len(entries)))):
            prints = {id_: found for id_, found in known.items() if id_ not in skipped}
            if data_hash(entries, prints, run.task.listed) == run.record.data_sha256:
                return {id_: Identity(id_, found) for id_, found in prints.items()}
    raise RunError(
        f"{run.folder}: some of the features that it was trained on have changed, or are gone; "
        + CHANGED_ADVICE
    )


def _format_1_fingerprints(store: FeatureStore) -> dict[str, str]:
    """The format 1 fingerprint, by id, of each clip that has not been replaced since then."""
    return store.attributes.get("pruned", {}) | sampled_by_id(store.ledger.clips.values())
