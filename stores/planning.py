"""Deciding what a list of clips asks of a store: which rows stay, and which are to be filled."""

import itertools
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from stores.clips import Clip
from stores.errors import VideoError
from stores.ledger import Details, Identity, Ledger, Row, StoredClip, split_part, with_part
from stores.sampled_fingerprints import covers_whole, is_sampled, sampled_fingerprints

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
    """The new ledger by row number, without its free rows."""


def make_plan(
    ledger: Ledger,
    found: Mapping[Clip, str | VideoError],
    count_rows: CountRows,
    redo: Container[Clip] = (),
) -> Plan:
    """`found` has each clip's fingerprint. Finished clips that it does not name are left alone."""
    prints = {clip: f for clip, f in found.items() if isinstance(f, str)}
    errors = {clip: error for clip, error in found.items() if isinstance(error, VideoError)}
    matches = ledger.matches(list(prints), prints.values())
    # The features of a video that is only out of reach are kept for it.
    owned = _assign_owners(matches, reserved={clip.id for clip in errors})
    # A clip is redone together with its copies, or it would get its old features back from them.
    redone_prints = {prints[clip] for clip in prints if clip in redo}
    redone = {clip for clip in prints if prints[clip] in redone_prints}

    to_extract: dict[Clip, int] = {}
    needed = [clip for clip in prints if clip in redone or not matches[clip]]
    for clip, count in zip(needed, count_rows(needed), strict=True):
        if isinstance(count, VideoError):
            errors[clip] = count
        else:
            to_extract[clip] = count
    plan = Plan(
        up_to_date=len(found) - len(errors) - len(to_extract),
        unreadable={clip.id: clip.failure_message(error) for clip, error in errors.items()},
        rows=_kept_rows(ledger, prints, owned, to_extract),
    )
    plan.copies = {
        clip: stored[0]
        for clip, stored in matches.items()
        if stored and not (clip in owned or clip in to_extract or clip in errors)
    }

    former = _former_identities(ledger, to_extract, owned)
    wanted: list[tuple[Clip, Row]] = []
    for clip, fingerprint in prints.items():
        parts = len(plan.copies[clip].rows) if clip in plan.copies else to_extract.get(clip, 0)
        details = Details(former[clip]).as_text() if clip in former else ""
        wanted += [
            (clip, Row(clip.id, with_part(fingerprint, part, parts), details))
            for part in range(parts)
        ]
    finished = {row.id for row in plan.rows.values()}
    failed = (clip for clip in errors if clip.id not in finished)
    wanted += [(clip, Row(clip.id, error=plan.unreadable[clip.id])) for clip in failed]
    _number_rows(plan, ledger, wanted, redone)
    plan.replaced_rows = sum(
        not plan.rows.get(row, Row()).done for clip in ledger.clips.values() for row in clip.rows
    )
    return plan


def _assign_owners(
    matches: Mapping[Clip, Sequence[StoredClip]], reserved: Container[str]
) -> dict[Clip, StoredClip]:
    """A clip keeps the rows that bear its id, or else takes over unclaimed ones of its content."""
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
    prints: Mapping[Clip, str],
    owned: Mapping[Clip, StoredClip],
    to_extract: Container[Clip],
) -> dict[int, Row]:
    """The finished rows that stay: those of unlisted clips, and of listed ones, renamed."""
    listed, taken = {clip.id for clip in prints}, set(owned.values())
    unlisted = (s for s in ledger.clips.values() if s not in taken and s.id not in listed)
    kept = {number: ledger.rows[number] for stored in unlisted for number in stored.rows}
    for clip, stored in owned.items():
        if clip in to_extract:
            continue
        now = Identity(clip.id, prints[clip])
        for part, number in enumerate(stored.rows):
            kept[number] = ledger.rows[number]
            if now != (stored.id, stored.fingerprint):
                # Runs and users' programs may still ask for it by what it was called before.
                former = tuple(old for old in dict.fromkeys(stored.identities) if old != now)
                details = replace(stored.details[part], former=former).as_text()
                fingerprint = with_part(now.fingerprint, part, len(stored.rows))
                kept[number] = Row(now.id, fingerprint, details, done=True)
    return kept


def _former_identities(
    ledger: Ledger, to_extract: Iterable[Clip], owned: Mapping[Clip, StoredClip]
) -> dict[Clip, tuple[Identity, ...]]:
    """What clips that are extracted again were known as, so that their runs stay valid."""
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
        is_certain = covers_whole(clip.video)
        former[clip] = tuple(old for old in known if is_certain or not is_sampled(old.fingerprint))
    return former


def _number_rows(
    plan: Plan, ledger: Ledger, wanted: Sequence[tuple[Clip, Row]], redone: Container[Clip]
) -> None:
    """Add each wanted row to the plan, where an interrupted job put it or else in a free row."""
    unused = {
        (row.id, row.fingerprint): number
        for number, row in enumerate(ledger.rows)
        if number not in plan.rows
    }
    earlier = [unused.get((row.id, row.fingerprint)) for _, row in wanted]
    taken = {*plan.rows, *earlier}
    free = (number for number in itertools.count() if number not in taken)
    for (clip, row), number in zip(wanted, earlier, strict=True):
        if number is None:
            number = next(free)
        elif clip not in redone and not row.error:  # that job may have finished it
            row = ledger.rows[number]._replace(error="")
        plan.rows[number] = row
        if not row.done and not row.error:
            _, part, parts = split_part(row.fingerprint)
            plan.todo.append(Slot(clip, number, row.fingerprint, part, parts))
