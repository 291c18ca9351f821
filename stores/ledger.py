"""A store's bookkeeping: which clip each row belongs to, and whether it is finished."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

LEDGER_ARRAYS = ("ids", "fingerprints", "errors", "done")


def with_part(fingerprint: str, part: int, parts: int) -> str:
    """A row's fingerprint. A clip that takes several rows numbers them."""
    return fingerprint if parts == 1 else f"{fingerprint}#{part}/{parts}"


def split_part(fingerprint: str) -> tuple[str, int, int]:
    of_clip, _, numbering = fingerprint.partition("#")
    part, _, parts = numbering.partition("/")
    return of_clip, int(part or 0), int(parts or 1)


@dataclass(frozen=True)
class Ledger:
    """One list for each array. A row with an empty id is free."""

    ids: list[str]
    fingerprints: list[str]
    errors: list[str]
    done: list[bool]

    @cached_property
    def rows(self) -> dict[str, list[int]]:
        """The rows, in order, of each clip whose rows are all finished."""
        found = defaultdict(list)
        for row, id_ in enumerate(self.ids):
            if id_ and self.done[row]:
                _, part, parts = split_part(self.fingerprints[row])
                found[id_, parts].append((part, row))
        return {
            id_: [row for _, row in sorted(rows)]
            for (id_, parts), rows in found.items()
            if len(rows) == parts
        }

    @cached_property
    def failures(self) -> dict[str, str]:
        return {id_: error for id_, error in zip(self.ids, self.errors, strict=True) if error}

    def fingerprint(self, clip_id: str) -> str:
        """Of a finished clip."""
        return split_part(self.fingerprints[self.rows[clip_id][0]])[0]
