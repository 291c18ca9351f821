"""Reading a whole store, and marking what is damaged so that the next extraction redoes it."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tqdm import tqdm

from stores.errors import DamageError
from stores.ledger import LEDGER_ARRAYS
from stores.location import Location, Where
from stores.store import FeatureStore
from stores.writer import StoreWriter


@dataclass(frozen=True)
class Verification:
    rows_read: int
    damage: list[str]


def verify(where: Where, progress: bool = True) -> Verification:
    """An undamaged store is only read, so it may be read-only."""
    store = FeatureStore(where)
    lost = _damaged_ledger_chunks(store)
    if lost:
        with Location(where).sole_writer():
            _forget(FeatureStore(where, "r+"), lost)
    ledger = store.ledger
    finished = [row for row, done in enumerate(ledger.done) if done]

    def is_sound(row: int) -> bool:
        try:
            store.read("features", row), store.read("times", row)
        except DamageError:
            return False
        return bool(ledger.ids[row] and ledger.fingerprints[row])

    with ThreadPoolExecutor() as pool:
        verdicts = tqdm(
            pool.map(is_sound, finished), total=len(finished), unit="row", disable=not progress
        )
        damaged = [row for row, sound in zip(finished, verdicts, strict=True) if not sound]
    if damaged:
        with Location(where).sole_writer():
            writer = StoreWriter(FeatureStore(where, "r+"))
            for row in damaged:
                writer.mark_failed(row, "its stored features are damaged")
    damage = [f"the records of rows {rows.start} to {rows.stop - 1}" for rows in lost]
    return Verification(
        len(finished), damage + [ledger.ids[row] or f"row {row}" for row in damaged]
    )


def _damaged_ledger_chunks(store: FeatureStore) -> list[slice]:
    (length,), (step,) = store.arrays["done"].shape, store.arrays["done"].chunks
    damaged = []
    for rows in (slice(first, min(first + step, length)) for first in range(0, length, step)):
        try:
            for name in LEDGER_ARRAYS:
                store.read(name, rows)
        except DamageError:
            damaged.append(rows)
    return damaged


def _forget(store: FeatureStore, chunks: list[slice]) -> None:
    for rows in chunks:
        for name in reversed(LEDGER_ARRAYS):
            store.location.delete(name, suffix=f"/c.{rows.start // store.arrays[name].chunks[0]}")
