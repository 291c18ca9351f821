"""Planning a store's update for a list of clips: which rows stay, and which are to be filled."""

import itertools
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from stores.clips import Clip
from stores.errors import VideoError
from stores.ledger import Details, Identity, Ledger, Row, StoredClip, split_part, with_part
from stores.sampled_fingerprints import is_fully_hashed, is_sampled, sampled_fingerprints

CountRows = Callable[[Sequence[Clip]], Sequence[int | VideoError]]


@dataclass(frozen=True, slots=True)
class Slot:
    """A row that waits for a clip's features. A long clip has one for each of its parts."""

    clip: Clip
    row: int
    fingerprint: str
    part: int
    parts: int


@dataclass
class Plan:
    todo: list[Slot] = field(default_factory=list)
    up_to_date: int = 0
    unreadable: dict[str, str] = field(default_factory=dict)
    """By clip id, the video and why it cannot be read."""
    replaced_rows: int = 0
    copies: dict[Clip, StoredClip] = field(default_factory=dict)
    """The clips in `todo` whose content the store holds already, under another id."""
    rows: dict[int, Row] = field(default_factory=dict)
    """The new ledger by row index, without its free rows."""


def make_plan(
    ledger: Ledger,
    found: Mapping[Clip, str | VideoError],
    count_rows: CountRows,
    redo: Container[Clip] = (),
) -> Plan:
    """`found` has each clip's fingerprint. Finished clips that are not in it are left alone."""
    fingerprints = {clip: f for clip, f in found.items() if isinstance(f, str)}
    errors = {clip: error for clip, error in found.items() if isinstance(error, VideoError)}
    matches = ledger.matches(list(fingerprints), fingerprints.values())
    # An unreadable video may come back, so no other clip may take over its rows.
    owned = _assign_owners(matches, reserved={clip.id for clip in errors})
    # A clip is redone together with its copies, or it would get its old features back from them.
    redone_fingerprints = {fingerprints[clip] for clip in fingerprints if clip in redo}
    redone = {clip for clip in fingerprints if fingerprints[clip] in redone_fingerprints}

    to_extract: dict[Clip, int] = {}
    needed = [clip for clip in fingerprints if clip in redone or not matches[clip]]
    for clip, count in zip(needed, count_rows(needed), strict=True):
        if isinstance(count, VideoError):
            errors[clip] = count
        else:
            to_extract[clip] = count
    plan = Plan(
        up_to_date=len(found) - len(errors) - len(to_extract),
        unreadable={clip.id: clip.failure_message(error) for clip, error in errors.items()},
        rows=_kept_rows(ledger, fingerprints, owned, redone),
    )
    plan.copies = {
        clip: stored[0]
        for clip, stored in matches.items()
        if stored and not (clip in owned or clip in to_extract or clip in errors)
    }

    former = _former_identities(ledger, to_extract, owned)
    wanted: list[tuple[Clip, Row]] = []
    for clip, fingerprint in fingerprints.items():
        parts = len(plan.copies[clip].rows) if clip in plan.copies else to_extract.get(clip, 0)
        details = Details(former[clip]).as_text() if clip in former else ""
        wanted += [
            (clip, Row(clip.id, with_part(fingerprint, part, parts), details))
            for part in range(parts)
        ]
    finished = {row.id for row in plan.rows.values()}
    failed = (clip for clip in errors if clip.id not in finished)
    wanted += [(clip, Row(clip.id, error=plan.unreadable[clip.id])) for clip in failed]
    _allocate_rows(plan, ledger, wanted, redone)
    plan.replaced_rows = sum(
        not plan.rows.get(row, Row()).done for clip in ledger.clips.values() for row in clip.rows
    )
    return plan


def _assign_owners(
    matches: Mapping[Clip, Sequence[StoredClip]], reserved: Container[str]
) -> dict[Clip, StoredClip]:
    """A clip keeps the rows with its id, or else takes over unclaimed ones with its content."""
    owned = {clip: s for clip, stored in matches.items() for s in stored if s.id == clip.id}
    taken = set(owned.values())
    for clip, stored in matches.items():
        unclaimed = (s for s in stored if s not in taken and s.id not in reserved)
        if clip not in owned and (chosen := next(unclaimed, None)):
            owned[clip] = chosen
            taken.add(chosen)
    return owned


def _kept_rows(
    ledger: Ledger,
    fingerprints: Mapping[Clip, str],
    owned: Mapping[Clip, StoredClip],
    redone: Container[Clip],
) -> dict[int, Row]:
    """The finished rows that stay. Those of listed clips get the current id and fingerprint."""
    listed, taken = {clip.id for clip in fingerprints}, set(owned.values())
    unlisted = (s for s in ledger.clips.values() if s not in taken and s.id not in listed)
    kept = {index: ledger.rows[index] for stored in unlisted for index in stored.rows}
    for clip, stored in owned.items():
        if clip in redone:
            continue
        now = Identity(clip.id, fingerprints[clip])
        for part, index in enumerate(stored.rows):
            kept[index] = ledger.rows[index]
            if now != (stored.id, stored.fingerprint):
                # Runs and users' programs may still ask for it by what it was called before.
                former = tuple(old for old in dict.fromkeys(stored.identities) if old != now)
                details = replace(stored.details[part], former=former).as_text()
                fingerprint = with_part(now.fingerprint, part, len(stored.rows))
                kept[index] = Row(now.id, fingerprint, details, done=True)
    return kept


def _former_identities(
    ledger: Ledger, to_extract: Iterable[Clip], owned: Mapping[Clip, StoredClip]
) -> dict[Clip, tuple[Identity, ...]]:
    """The earlier identities of clips that are extracted again, which keep their runs valid."""
    # A clip whose rows of format 1 were found damaged is being repaired.
    rows = (Identity(r.id, split_part(r.fingerprint)[0]) for r in ledger.rows if not r.done)
    damaged = {identity.id: identity for identity in rows if is_sampled(identity.fingerprint)}
    sampled = sampled_fingerprints([clip for clip in to_extract if clip.id in damaged])
    former: dict[Clip, tuple[Identity, ...]] = {
        clip: (damaged[clip.id],)
        for clip in sampled
        if sampled[clip] == damaged[clip.id].fingerprint
    }
    # A user may redo a clip just because a sampled hash missed a change, so that hash is dropped.
    for clip in filter(owned.__contains__, to_extract):
        known = dict.fromkeys(owned[clip].identities)
        is_certain = is_fully_hashed(clip.video)
        former[clip] = tuple(old for old in known if is_certain or not is_sampled(old.fingerprint))
    return former


def _allocate_rows(
    plan: Plan, ledger: Ledger, wanted: Sequence[tuple[Clip, Row]], redone: Container[Clip]
) -> None:
    """Give each wanted row the index that an interrupted job gave it, or else a free one."""
    unused = {
        (row.id, row.fingerprint): index
        for index, row in enumerate(ledger.rows)
        if index not in plan.rows
    }
    earlier = [unused.get((row.id, row.fingerprint)) for _, row in wanted]
    taken = {*plan.rows, *earlier}
    free = (index for index in itertools.count() if index not in taken)
    for (clip, row), index in zip(wanted, earlier, strict=True):
        if index is None:
            index = next(free)
        elif clip not in redone and not row.error:  # that job may have finished it
            row = ledger.rows[index]._replace(error="")
        plan.rows[index] = row
        if not row.done and not row.error:
            _, part, parts = split_part(row.fingerprint)
            plan.todo.append(Slot(clip, index, row.fingerprint, part, parts))
