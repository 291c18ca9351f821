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
    """A row that awaits a clip, or one part of a long clip."""

    row: int
    fingerprint: str


@dataclass
class Plan:
    todo: dict[Clip, Slot] = field(default_factory=dict)
    up_to_date: int = 0
    unreadable: dict[str, str] = field(default_factory=dict)
    replaced_rows: int = 0
    copies: dict[Clip, StoredClip] = field(default_factory=dict)
    """Those of `todo` whose content the store holds already, for another clip."""
    rows: dict[int, Row] = field(default_factory=dict)
    """The ledger to come, without its free rows."""


def make_plan(
    ledger: Ledger,
    found: Mapping[Clip, str | VideoError],
    count_rows: CountRows,
    redo: Container[Clip] = (),
) -> Plan:
    """`found` has each clip's fingerprint. Finished clips that it does not name are left alone."""
    readable = {clip: f for clip, f in found.items() if isinstance(f, str)}
    errors = {clip: error for clip, error in found.items() if isinstance(error, VideoError)}
    matches = ledger.matches(list(readable), readable.values())
    # Finished features outlive a video that is only out of reach.
    owned = _assign_owners(matches, reserved={clip.id for clip in errors})
    # A copy of a clip that is done again must not hand it the old features.
    redone = {readable[clip] for clip in readable if clip in redo}
    to_count = [clip for clip, f in readable.items() if not matches[clip] or f in redone]
    parts = {clip: len(matches[clip][0].rows) for clip in readable if matches[clip]}
    for clip, count in zip(to_count, count_rows(to_count), strict=True):
        if isinstance(count, VideoError):
            errors[clip] = count
        else:
            parts[clip] = count
    to_extract = {clip for clip in to_count if clip not in errors}

    plan = Plan(unreadable={clip.id: clip.blame(error) for clip, error in errors.items()})
    plan.up_to_date = len(found) - len(errors) - len(to_extract)
    listed, taken = {clip.id for clip in readable}, set(owned.values())
    for stored in ledger.clips.values():
        if stored not in taken and stored.id not in listed:
            plan.rows |= {row: ledger.rows[row] for row in stored.rows}
    wanted: dict[Clip, Row] = {}
    repaired = _unfinished_in_format_1(ledger, to_extract)
    for clip, fingerprint in readable.items():
        details = _renamed(owned[clip], clip.id, fingerprint) if clip in owned else [""]
        if clip in owned and clip not in to_extract:
            for part, number in enumerate(rows := owned[clip].rows):
                row_print = with_part(fingerprint, part, len(rows))
                plan.rows[number] = Row(clip.id, row_print, details[part], done=True)
        elif clip not in errors:
            if fingerprint in redone and not covers_whole(clip.video):
                details = [""]  # a sampled hash cannot vouch that the video is still the same
            elif clip in repaired:
                details = [Details((repaired[clip],)).as_text()]
            for part in range(parts[clip]):
                of_part = replace(clip, part=part, parts=parts[clip])
                wanted[of_part] = Row(
                    clip.id, with_part(fingerprint, part, parts[clip]), details[0]
                )
                if clip not in to_extract:
                    plan.copies[of_part] = matches[clip][0]
    finished = {row.id for row in plan.rows.values()}
    for clip in errors:
        if clip.id not in finished:
            wanted[clip] = Row(clip.id, error=plan.unreadable[clip.id])
    _place(plan, ledger, wanted, restart={c.id for c, f in readable.items() if f in redone})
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


def _unfinished_in_format_1(ledger: Ledger, clips: Iterable[Clip]) -> dict[Clip, Identity]:
    """What these clips were known as, in rows that `verify` has found damaged, say."""
    rows = (Identity(r.id, split_part(r.fingerprint)[0]) for r in ledger.rows if not r.done)
    known = {identity.id: identity for identity in rows if is_sampled(identity.fingerprint)}
    sampled = sampled_fingerprints([clip for clip in clips if clip.id in known])
    return {c: known[c.id] for c, found in sampled.items() if found == known[c.id].fingerprint}


def _renamed(stored: StoredClip, clip_id: str, fingerprint: str) -> list[str]:
    """Its rows' details under a new id or fingerprint. Runs may still use the old ones."""
    if (stored.id, stored.fingerprint) == (clip_id, fingerprint):
        return stored.details_texts
    former = dict.fromkeys(stored.identities)
    former.pop(Identity(clip_id, fingerprint), None)
    return [replace(details, former=tuple(former)).as_text() for details in stored.details]


def _place(plan: Plan, ledger: Ledger, wanted: Mapping[Clip, Row], restart: Container[str]) -> None:
    """Give each wanted row a number: the one that an interrupted job gave it, or a free one."""
    numbers = {
        (row.id, row.fingerprint): number
        for number, row in enumerate(ledger.rows)
        if number not in plan.rows
    }
    resumed = {c: numbers[key] for c, r in wanted.items() if (key := r[:2]) in numbers}
    taken = {*plan.rows, *resumed.values()}
    free = (number for number in itertools.count() if number not in taken)
    for clip, row in wanted.items():
        number = resumed[clip] if clip in resumed else next(free)
        if clip in resumed and clip.id not in restart and not row.error:
            row = ledger.rows[number]._replace(error="")
        plan.rows[number] = row
        if not row.done and not row.error:
            plan.todo[clip] = Slot(number, row.fingerprint)
