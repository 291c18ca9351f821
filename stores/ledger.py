"""A store's ledger records which clip each row belongs to, and whether the row is finished."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

from stores.clips import Clip, Footage
from stores.errors import StoreError, VideoError
from stores.records import read_record
from stores.sampled_fingerprints import is_fully_hashed, is_sampled, sampled_fingerprints

# In the order of the fields of `Row`.
LEDGER_ARRAYS = ("ids", "fingerprints", "details", "errors", "done")


class Identity(NamedTuple):
    """The id and fingerprint under which a clip is, or once was, stored."""

    id: str
    fingerprint: str


class Row(NamedTuple):
    """The ledger's record of one row. A row with an empty id is free."""

    id: str = ""
    fingerprint: str = ""
    details: str = ""
    error: str = ""
    done: bool = False


@dataclass(frozen=True)
class Details:
    """What else is known of a row's clip. It is stored as JSON."""

    former: tuple[Identity, ...] = ()  # the clip's earlier identities, oldest first
    footage: Footage | None = None  # None in a row of format 1, and in another tool's features

    @classmethod
    def parse(cls, text: str) -> Self:
        fields = json.loads(text or "{}")
        footage = None
        if found := fields.get("footage"):
            found |= {"gaps": tuple(found["gaps"])}
            footage = read_record(Footage, found, "a row of the store", StoreError)
        return cls(tuple(map(Identity._make, fields.get("former", ()))), footage)

    def as_text(self) -> str:
        fields = {name: value for name, value in asdict(self).items() if value}
        return json.dumps(fields) if fields else ""


@dataclass(frozen=True, eq=False)
class StoredClip:
    """A clip whose rows are all finished."""

    id: str
    fingerprint: str
    rows: list[int]
    details_texts: list[str]

    @cached_property
    def details(self) -> list[Details]:
        """The details of each of the clip's rows."""
        return list(map(Details.parse, self.details_texts))

    @property
    def footage(self) -> Footage | None:
        """The clip's footage, with the gaps and lost time of all its rows merged."""
        if not (found := [details.footage for details in self.details if details.footage]):
            return None
        gaps = tuple(sorted({gap for footage in found for gap in footage.gaps}))
        return replace(found[0], lost_seconds=max(f.lost_seconds for f in found), gaps=gaps)

    @property
    def gaps(self) -> tuple[int, ...]:
        return self.footage.gaps if self.footage else ()

    @property
    def identities(self) -> list[Identity]:
        """Every identity that the clip has had, from the oldest to the current one."""
        return [*self.details[0].former, Identity(self.id, self.fingerprint)]


def with_part(fingerprint: str, part: int, parts: int) -> str:
    """A row's fingerprint: the clip's, followed by `#part/parts` if the clip has several rows."""
    return fingerprint if parts == 1 else f"{fingerprint}#{part}/{parts}"


def split_part(fingerprint: str) -> tuple[str, int, int]:
    of_clip, _, numbering = fingerprint.partition("#")
    part, _, parts = numbering.partition("/")
    return of_clip, int(part or 0), int(parts or 1)


@dataclass(frozen=True)
class Ledger:
    rows: list[Row]

    @cached_property
    def clips(self) -> dict[str, StoredClip]:
        """The finished clips, by id."""
        found: dict[tuple[str, str, int], dict[int, int]] = defaultdict(dict)
        for index, row in enumerate(self.rows):
            if row.id and row.done:
                fingerprint, part, parts = split_part(row.fingerprint)
                found[row.id, fingerprint, parts][part] = index
        clips = {}
        for (id_, fingerprint, parts), by_part in found.items():
            if len(by_part) == parts:
                rows = [by_part[part] for part in range(parts)]
                clips[id_] = StoredClip(
                    id_, fingerprint, rows, [self.rows[n].details for n in rows]
                )
        return clips

    @cached_property
    def ids(self) -> set[str]:
        """The ids of all the clips, finished or not."""
        return {row.id for row in self.rows} - {""}

    @cached_property
    def failures(self) -> dict[str, str]:
        return {row.id: row.error for row in self.rows if row.error}

    @cached_property
    def lost_seconds(self) -> dict[str, float]:
        """The seconds lost to damage, by id, for each finished clip that lost any."""
        footage = {id_: clip.footage for id_, clip in self.clips.items()}
        return {id_: f.lost_seconds for id_, f in footage.items() if f and f.lost_seconds}

    def by_id(self, clip_id: str) -> StoredClip | None:
        """The clip that has this id or, if none has it now, that had it before."""
        if clip_id in self.ids:
            return self.clips.get(clip_id)
        return self._by_former_id.get(clip_id)

    def by_identity(self, identity: Identity) -> StoredClip | None:
        """The clip with this content, even if its id has changed since."""
        found = next(iter(self._alike(*identity)), None)
        # Two videos can share a sampled hash (store format 1), so the id must match too.
        if is_sampled(identity.fingerprint) and not (found and found.id == identity.id):
            return self._by_former_identity.get(identity)
        return found

    def matches(
        self, clips: Sequence[Clip], found: Iterable[str | VideoError]
    ) -> dict[Clip, list[StoredClip]]:
        """For each clip whose fingerprint was found, the stored clips with the same content.

        If one of them has the clip's own id, only that one is returned.
        """
        readable = {c: f for c, f in zip(clips, found, strict=True) if isinstance(f, str)}
        matches = {clip: self._alike(clip.id, f) for clip, f in readable.items()}
        if any(map(is_sampled, self._by_fingerprint)):
            unmatched = [clip for clip, stored in matches.items() if not stored]
            for clip, sampled in sampled_fingerprints(unmatched).items():
                alike = self._alike(clip.id, sampled)
                matches[clip] = [stored for stored in alike if _is_same_clip(stored, clip)]
        return matches

    def _alike(self, clip_id: str, fingerprint: str) -> list[StoredClip]:
        own = self.clips.get(clip_id)
        if own and own.fingerprint == fingerprint:
            return [own]
        return self._by_fingerprint.get(fingerprint, [])

    @cached_property
    def _by_fingerprint(self) -> dict[str, list[StoredClip]]:
        found: dict[str, list[StoredClip]] = {}
        for clip in self.clips.values():
            found.setdefault(clip.fingerprint, []).append(clip)
        return found

    @cached_property
    def _by_former_identity(self) -> dict[Identity, StoredClip]:
        return {former: clip for clip in self.clips.values() for former in clip.details[0].former}

    @cached_property
    def _by_former_id(self) -> dict[str, StoredClip]:
        """Clips by their earlier ids, leaving out any id that several clips have had."""
        found: dict[str, set[StoredClip]] = defaultdict(set)
        for former, clip in self._by_former_identity.items():
            found[former.id].add(clip)
        return {id_: clips.pop() for id_, clips in found.items() if len(clips) == 1}


def _is_same_clip(stored: StoredClip, clip: Clip) -> bool:
    """An equal sampled hash counts only if it covers the whole file, or if the name agrees too."""
    return (
        stored.id == clip.id
        or f"{clip.video}{clip.span}".endswith(f"/{stored.id}")
        or is_fully_hashed(clip.video)
    )


def sampled_by_id(clips: Iterable[StoredClip]) -> dict[str, str]:
    """The fingerprints that these clips had in format 1, by the ids that they had then."""
    identities = (identity for clip in clips for identity in clip.identities)
    return {id_: fingerprint for id_, fingerprint in identities if is_sampled(fingerprint)}
