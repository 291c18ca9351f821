"""Reading a whole store, and marking what is damaged so that the next extraction redoes it."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from stores.creation import writer_of
from stores.errors import DamageError
from stores.ledger import LEDGER_ARRAYS
from stores.location import Where
from stores.progress import progress_bar
from stores.store import FeatureStore


@dataclass(frozen=True)
class Verification:
    rows_read: int
    damage: list[str]


def verify(where: Where, progress: bool = True) -> Verification:
    """Read every row, and mark damaged ones so that the next extraction redoes them.

    An undamaged store is only read, so it may be read-only.

    Args:
        where: The store.
        progress: Show a progress bar.
    """
    store = FeatureStore(where)
    if lost := _damaged_ledger_chunks(store):
        with store.location.sole_writer():
            _require_current(store)
            _delete_ledger_chunks(store, lost)
    rows = store.ledger.rows
    finished = [index for index, row in enumerate(rows) if row.done]

    def is_intact(index: int) -> bool:
        try:
            store.read("features", index), store.read("times", index)
        except DamageError:
            return False
        return bool(rows[index].id and rows[index].fingerprint)

    with ThreadPoolExecutor() as pool:
        verdicts = progress_bar(
            len(finished), "row", progress, iterable=pool.map(is_intact, finished)
        )
        damaged = [index for index, intact in zip(finished, verdicts, strict=True) if not intact]
    if damaged:
        _require_current(store)
        with store.location.sole_writer():
            _require_current(store)
            writer = writer_of(store.location)
            for index in damaged:
                writer.mark_failed(index, "its stored features are damaged")
    damage = [f"the records of rows {chunk.start} to {chunk.stop - 1}" for chunk in lost]
    return Verification(len(finished), damage + [rows[n].id or f"row {n}" for n in damaged])


def _require_current(store: FeatureStore) -> None:
    """Raise if the store has changed: a row that a writer has just emptied would look damaged."""
    if not store.is_current():
        raise store.changed_error()


def _ledger_arrays(store: FeatureStore) -> list[str]:
    return [name for name in LEDGER_ARRAYS if name in store.arrays]


def _damaged_ledger_chunks(store: FeatureStore) -> list[slice]:
    (length,), (step,) = store.arrays["done"].shape, store.arrays["done"].chunks
    damaged = []
    for rows in (slice(first, min(first + step, length)) for first in range(0, length, step)):
        try:
            for name in _ledger_arrays(store):
                store.read(name, rows)
        except DamageError:
            damaged.append(rows)
    return damaged


def _delete_ledger_chunks(store: FeatureStore, chunks: list[slice]) -> None:
    for rows in chunks:
        for name in reversed(_ledger_arrays(store)):
            store.location.delete(name, suffix=f"/c.{rows.start // store.arrays[name].chunks[0]}")
