"""What a manifest holds, whatever it was read from."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

from stores.classes import ClassList
from stores.clips import Clip
from stores.events import Event

SPLITS = ("train", "val", "test")
_SPLIT_SPELLINGS = {
    **{split: split for split in SPLITS},
    **{"training": "train", "valid": "val", "validation": "val", "dev": "val", "testing": "test"},
}
# Annotators' neighbouring spans often share the frame at which they meet.
TOUCHING_SECONDS = 0.05
# The label of a stretch that nobody annotated. A timeline neither learns nor scores it.
UNANNOTATED = "unannotated"

TaskKind = Literal["single-label", "multi-label", "verb-noun", "timeline"]
# The column that names each kind of task. An empty cell under "labels" means "none of these".
COLUMN_OF_TASK: dict[TaskKind, str] = {
    "single-label": "label",
    "multi-label": "labels",
    "verb-noun": "verb",
}


def split_named(text: str) -> str | None:
    """The split that a cell or folder such as `Training` or `test_set` names, if any."""
    return _SPLIT_SPELLINGS.get(re.sub(r"[-_ ]?(set|split|data|videos)$", "", text.strip().lower()))


@dataclass(frozen=True, slots=True)
class Entry:
    """A manifest's row: a clip with its labels and split. `nouns` starts with the main noun."""

    clip: Clip
    labels: tuple[str, ...] = ()
    verb: str = ""
    nouns: tuple[str, ...] = ()
    split: str = ""
    subset: str = ""
    group: str = ""
    score: float | None = None  # of a predicted event
    events: tuple[Event, ...] = ()  # what is annotated in it, if it is a timeline's recording
    line: int = field(default=0, compare=False)
    content_hash: str = field(default="", compare=False)

    @property
    def content(self) -> str:
        """A key that is equal for clips of one video and, once hashes are known, of its copies."""
        return self.content_hash or str(self.clip.video)

    @property
    def where(self) -> str:
        """How a message points the user to this row."""
        return f"line {self.line}" if self.line else self.clip.id

    @property
    def classes(self) -> list[tuple[str, str]]:
        """Each class that the row names, as (kind, name)."""
        verbs = [self.verb] if self.verb else []
        in_events = [event.label for event in self.events if event.label != UNANNOTATED]
        named = {"label": [*self.labels, *in_events], "verb": verbs, "noun": self.nouns}
        return [(kind, name) for kind, names in named.items() for name in names]

    @property
    def is_unannotated(self) -> bool:
        return [label.casefold() for label in self.labels] == [UNANNOTATED]


def shares_footage(first: Entry, second: Entry) -> bool:
    """Whether they show the same content, in equal spans or ones that overlap, not just touch."""
    one, other = first.clip, second.clip
    stop = min(one.end_seconds, other.end_seconds)
    shared = stop - max(one.start_seconds, other.start_seconds)
    if one.region and other.region and one.region.is_apart_from(other.region):
        return False
    return first.content == second.content and (shared > TOUCHING_SECONDS or one.span == other.span)


@dataclass(frozen=True)
class Manifest:
    """`task` follows from the label columns, and is None without any. See also `by_recording`."""

    source: Path
    entries: list[Entry]
    task: TaskKind | None
    classes: ClassList = field(default_factory=ClassList)

    def split(self, name: str) -> list[Entry]:
        return [entry for entry in self.entries if entry.split == name]

    def with_hashes(self, hashes: Mapping[str, str]) -> Self:
        """A copy with the videos' hashes, given by clip id. Clips of one video share its hash."""
        known = {e.clip.video: hashes[e.clip.id] for e in self.entries if e.clip.id in hashes}
        entries = [
            replace(e, content_hash=hashes.get(e.clip.id) or known.get(e.clip.video, ""))
            for e in self.entries
        ]
        return replace(self, entries=entries)

    @property
    def label_column(self) -> str:
        return COLUMN_OF_TASK.get(self.task or "single-label", "label")

    def is_labelled(self, entry: Entry) -> bool:
        return self.task in ("multi-label", "timeline") or bool(entry.labels or entry.verb)
