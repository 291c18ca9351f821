"""Filling a store's rows, in an order that keeps it valid if the process is killed at any point."""

import logging
import threading
import uuid
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stores.clips import Clip, Footage
from stores.errors import DamageError, StoreError, VideoError
from stores.fingerprints import fingerprints
from stores.ledger import LEDGER_ARRAYS, Details, Ledger, Row, StoredClip, sampled_by_id
from stores.planning import CountRows, Plan, Slot, make_plan
from stores.store import FeatureStore, open_group

log = logging.getLogger("longact")


def fill_row(
    store: FeatureStore, slot: Slot, features: NDArray[np.float16], times: NDArray[np.float64]
) -> None:
    """Write a row, from any process. It counts once the store's writer has marked it done."""
    # A worker may outlive its job, and a later job may have given the row to another clip.
    if store.read("fingerprints", slice(slot.row, slot.row + 1)).tolist() != [slot.fingerprint]:
        raise StoreError(f"{store.location}: another extraction has taken over")
    # A row that is all gaps equals the fill value, and without a chunk it would look lost.
    array = store.arrays["features"].with_config({"write_empty_chunks": True})
    array[slot.row] = _padded(features, store.spec.segments)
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
        self._rows = list(store.ledger.rows)
        self._lock = threading.Lock()

    @property
    def ledger(self) -> Ledger:
        """A snapshot of the ledger, including this writer's changes."""
        return Ledger(list(self._rows))

    def plan(
        self,
        clips: Sequence[Clip],
        count_rows: CountRows = lambda clips: [1] * len(clips),
        found: Sequence[str | VideoError] | None = None,
        redo: Container[Clip] = (),
        before_changes: Callable[[Plan], object] = lambda plan: None,
    ) -> Plan:
        """Give empty rows to each clip that is new, changed, unfinished or in `redo`.

        `found` has the clips' fingerprints. By default they are computed from the videos.
        If `before_changes` raises, the store is left as it was.
        """
        by_clip = dict(zip(clips, found or fingerprints(clips), strict=True))
        plan = make_plan(self.ledger, by_clip, count_rows, redo)
        before_changes(plan)
        if plan.replaced_rows:
            message = "Replacing %d finished rows of %s, whose clips have changed or are done again"
            log.warning(message, plan.replaced_rows, self.store.location)
        self.rewrite(plan.rows, will_fill=bool(plan.todo))
        self._fill_copies(plan)
        return plan

    def mark_done(self, filled: Mapping[Slot, Footage | None]) -> None:
        with self._lock:
            rows = {}
            for slot, footage in filled.items():
                row = self._rows[slot.row]
                details = replace(Details.parse(row.details), footage=footage)
                rows[slot.row] = row._replace(details=details.as_text(), done=True)
            self._update(rows, ("details", "done"))

    def mark_failed(self, row: int, cause: str) -> None:
        with self._lock:
            failed = self._rows[row]._replace(error=_storable(cause), done=False)
            self._update({row: failed}, ("done", "errors"))

    def write(
        self,
        slot: Slot,
        features: NDArray[np.float16],
        times: NDArray[np.float64],
        footage: Footage | None = None,
    ) -> None:
        fill_row(self.store, slot, features, times)
        self.mark_done({slot: footage})

    def record_versions(self, written_with: Mapping[str, str]) -> None:
        """Record the versions and device that rows are made with. They are never compared."""
        if written_with not in (noted := self.store.attributes["written_with"]):
            noted.append(dict(written_with))
            open_group(self.store.location, "r+").attrs["written_with"] = noted

    def record_blank(self, feature_map: NDArray[np.float16]) -> None:
        """Record a black picture's features, averaged over space, so that runs can tell one."""
        if "blank" not in self.store.attributes:
            means = feature_map.mean(axis=(0, 1), dtype=float)
            open_group(self.store.location, "r+").attrs["blank"] = [
                float(f"{m:.4g}") for m in means
            ]

    def remember_pruned(self, clips: Iterable[StoredClip]) -> None:
        """Keep pruned clips' format 1 fingerprints: checking a run of format 1 needs them all."""
        known = self.store.attributes.get("pruned", {})
        if sampled := sampled_by_id(clips):
            open_group(self.store.location, "r+").attrs["pruned"] = known | sampled

    def rewrite(self, rows: Mapping[int, Row], will_fill: bool = False) -> None:
        """Make `rows` the whole ledger, and delete the features of rows no longer finished."""
        before, length = self._rows, max(rows, default=-1) + 1
        longest = max(length, len(before))
        after = [rows.get(index, Row()) for index in range(longest)]
        after = [row._replace(error=_storable(row.error)) if row.error else row for row in after]
        if after != before or will_fill:
            self._resize(longest)
            # `done` comes first, so that no row counts as finished once it names another clip.
            for field, name in reversed(list(enumerate(LEDGER_ARRAYS))):
                if (values := [row[field] for row in after]) != [row[field] for row in before]:
                    array = self.store.arrays[name]
                    array[:] = np.array(values, array.dtype)
            # This tells readers to look at the ledger again, before any features change.
            open_group(self.store.location, "r+").attrs["revision"] = uuid.uuid4().hex
            for index, (was, now) in enumerate(zip(before, after, strict=False)):
                if was.done and not now.done:
                    for name in ("features", "times"):
                        self.store.arrays[name][index] = np.nan
        self._resize(length)
        self._rows = after[:length]

    def _update(self, rows: Mapping[int, Row], arrays: Sequence[str]) -> None:
        for name in arrays:
            array, field = self.store.arrays[name], LEDGER_ARRAYS.index(name)
            changed = {
                n: row[field] for n, row in rows.items() if row[field] != self._rows[n][field]
            }
            if changed:
                array.oindex[np.array(list(changed))] = np.array(
                    list(changed.values()), array.dtype
                )
        for index, row in rows.items():
            self._rows[index] = row

    def _resize(self, length: int) -> None:
        """`done` is never the longest array, so that its length is safe to read."""
        arrays = list(self.store.arrays.values())
        for array in reversed(arrays) if length < self.store.arrays["done"].shape[0] else arrays:
            if array.shape[0] != length:
                array.resize((length, *array.shape[1:]))

    def _fill_copies(self, plan: Plan) -> None:
        """Fill slots by copying stored rows of equal content. If one is damaged, its slot stays."""
        remaining = []
        for slot in plan.todo:
            if source := plan.copies.get(slot.clip):
                with suppress(DamageError):
                    row = source.rows[slot.part]
                    features, times = (self.store.read(n, row) for n in ("features", "times"))
                    self.write(slot, features, times, source.details[slot.part].footage)
                    continue
            remaining.append(slot)
        plan.todo = remaining
        plan.up_to_date -= len({slot.clip for slot in remaining} & plan.copies.keys())


def _storable(text: str) -> str:
    """A message may quote a file name that is not valid Unicode."""
    return text.encode(errors="backslashreplace").decode()
