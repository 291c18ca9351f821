"""Filling a store's rows, in an order that survives a kill at any point."""

import itertools
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stores.clips import Clip, fingerprints
from stores.errors import DamageError, StoreError, VideoError
from stores.ledger import LEDGER_ARRAYS, Ledger, with_part
from stores.store import FeatureStore, open_group

CountRows = Callable[[Sequence[Clip]], Sequence[int | VideoError]]
_Key = tuple[str, str]  # a row's id and fingerprint


@dataclass(frozen=True, slots=True)
class Slot:
    """A row that awaits a clip, or one part of a long clip."""

    row: int
    fingerprint: str


@dataclass
class Plan:
    """What a list of clips asks of a store."""

    todo: dict[Clip, Slot] = field(default_factory=dict)
    up_to_date: int = 0
    unreadable: dict[str, str] = field(default_factory=dict)


def fill_row(
    store: FeatureStore, slot: Slot, features: NDArray[np.float16], times: NDArray[np.float64]
) -> None:
    """Write a row, from any process. It counts once the store's writer has marked it done."""
    # A worker may outlive its job, whose successor may have given the row to another clip.
    if store.read("fingerprints", slice(slot.row, slot.row + 1)).tolist() != [slot.fingerprint]:
        raise StoreError(f"{store.location}: another extraction has taken over")
    store.arrays["features"][slot.row] = _padded(features, store.spec.segments)
    store.arrays["times"][slot.row] = _padded(times, store.spec.segments)


def _padded(values: NDArray[Any], length: int) -> NDArray[Any]:
    if len(values) == length:
        return values
    return np.concatenate(
        [values, np.full((length - len(values), *values.shape[1:]), np.nan, values.dtype)]
    )


class StoreWriter:
    """The one owner of a store's ledger. Rows may be marked from any thread."""

    def __init__(self, store: FeatureStore) -> None:
        self.store = store
        self._lock = threading.Lock()

    def plan(
        self,
        clips: Sequence[Clip],
        count_rows: CountRows = lambda clips: [1] * len(clips),
        found: Sequence[str | VideoError] | None = None,
    ) -> Plan:
        """Give each new, changed or unfinished clip empty rows. Others are left alone.

        `found` takes the place of the videos' fingerprints.
        """
        before, plan = self.store.ledger, Plan()
        stale: dict[Clip, str] = {}
        errors: dict[Clip, VideoError] = {}
        for clip, fingerprint in zip(clips, found or fingerprints(clips), strict=True):
            if isinstance(fingerprint, VideoError):
                errors[clip] = fingerprint
            elif clip.id in before.rows and before.fingerprint(clip.id) == fingerprint:
                plan.up_to_date += 1
            else:
                stale[clip] = fingerprint
        keys: dict[Clip, _Key] = {}
        for clip, parts in zip(stale, count_rows(list(stale)), strict=True):
            if isinstance(parts, VideoError):
                errors[clip] = parts
                continue
            for part in range(parts):
                key = clip.id, with_part(stale[clip], part, parts)
                keys[replace(clip, part=part, parts=parts)] = key

        claims = dict.fromkeys(keys.values(), "")
        for clip, error in errors.items():
            plan.unreadable[clip.id] = clip.blame(error)
            # Finished features outlive a video that is only out of reach.
            if clip in stale or clip.id not in before.rows:
                claims[clip.id, ""] = plan.unreadable[clip.id]
        rows = self._claim_rows(claims, {clip.id for clip in stale})
        plan.todo = {clip: Slot(rows[key], key[1]) for clip, key in keys.items() if key in rows}
        self._copy_renamed(plan, {clip.id for clip in clips})
        return plan

    def mark_done(self, slots: Sequence[Slot]) -> None:
        with self._lock:
            self.store.arrays["done"].oindex[np.array([slot.row for slot in slots], int)] = True

    def mark_failed(self, row: int, cause: str) -> None:
        with self._lock:
            self.store.arrays["done"][row] = False
            self.store.arrays["errors"][row] = _storable(cause)

    def write(self, slot: Slot, features: NDArray[np.float16], times: NDArray[np.float64]) -> None:
        fill_row(self.store, slot, features, times)
        self.mark_done([slot])

    def note(self, written_with: Mapping[str, str]) -> None:
        """Record the versions and device that rows are made with. They are never compared."""
        if written_with not in (noted := self.store.attributes["written_with"]):
            noted.append(dict(written_with))
            open_group(self.store.location, "r+").attrs["written_with"] = noted

    def _claim_rows(self, claims: Mapping[_Key, str], changing: set[str]) -> dict[_Key, int]:
        """Give each unfinished claim a row, with its error if any, and free outdated rows."""
        before = self.store.ledger
        old_keys = list(zip(before.ids, before.fingerprints, strict=True))
        standing = before.rows.keys() - changing
        finished = {
            key: row
            for row, key in enumerate(old_keys)
            if before.done[row] and (key in claims or key[0] in standing)
        }
        rows = {
            key: row for row, key in enumerate(old_keys) if key in claims and key not in finished
        }
        taken = {*finished.values(), *rows.values()}
        free = (row for row in itertools.count() if row not in taken)
        rows |= {key: next(free) for key in claims if key not in rows and key not in finished}

        length = max([*finished.values(), *rows.values()], default=-1) + 1
        after = Ledger([""] * length, [""] * length, [""] * length, [False] * length)
        for key, row in (finished | rows).items():
            after.ids[row], after.fingerprints[row] = key
            after.errors[row], after.done[row] = _storable(claims.get(key, "")), key in finished
        self._rewrite(before, after)
        return rows

    def _rewrite(self, before: Ledger, after: Ledger) -> None:
        """Marks come off before a row gets a new meaning, and `done` is never the longest array."""
        arrays, length = self.store.arrays, len(after.done)
        for name in reversed(arrays) if length < len(before.done) else arrays:
            if arrays[name].shape[0] != length:
                arrays[name].resize((length, *arrays[name].shape[1:]))
        for name in reversed(LEDGER_ARRAYS):
            if (values := getattr(after, name)) != getattr(before, name):
                arrays[name][:] = np.array(values, arrays[name].dtype)
        for row, (was, still) in enumerate(zip(before.done, after.done, strict=False)):
            if was and not still:
                arrays["features"][row] = arrays["times"][row] = np.nan

    def _copy_renamed(self, plan: Plan, wanted: set[str]) -> None:
        """A video that has only moved, to another class's folder say, is not extracted again."""
        store, before = self.store, self.store.ledger
        left = (row for id_, rows in before.rows.items() if id_ not in wanted for row in rows)
        sources = {before.fingerprints[row]: row for row in left}
        for clip, slot in list(plan.todo.items()):
            if (row := sources.get(slot.fingerprint)) is not None:
                with suppress(DamageError):
                    self.write(slot, store.read("features", row), store.read("times", row))
                    del plan.todo[clip]
                    plan.up_to_date += clip.part == 0


def _storable(text: str) -> str:
    """A message may quote a file name that is not valid Unicode."""
    return text.encode(errors="backslashreplace").decode()
