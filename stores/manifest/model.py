"""What a manifest holds, whatever it was read from."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from stores.classes import ClassList
from stores.clips import Clip

SPLITS = ("train", "val", "test")

TaskKind = Literal["single-label", "multi-label", "verb-noun"]


@dataclass(frozen=True, slots=True)
class Entry:
    """One row. `nouns` starts with the main noun."""

    clip: Clip
    labels: tuple[str, ...] = ()
    verb: str = ""
    nouns: tuple[str, ...] = ()
    split: str = ""
    subset: str = ""
    group: str = ""
    line: int = field(default=0, compare=False)

    @property
    def where(self) -> str:
        """How a message points the user to this row."""
        return f"line {self.line}" if self.line else self.clip.id

    @property
    def classes(self) -> list[tuple[str, str]]:
        """Each class that the row names, as (kind, name)."""
        verbs = [self.verb] if self.verb else []
        named = {"label": self.labels, "verb": verbs, "noun": self.nouns}
        return [(kind, name) for kind, names in named.items() for name in names]


@dataclass(frozen=True)
class Manifest:
    """`task` follows from the label columns, and is None without any."""

    source: Path
    entries: list[Entry]
    task: TaskKind | None
    classes: ClassList = field(default_factory=ClassList)

    def split(self, name: str) -> list[Entry]:
        return [entry for entry in self.entries if entry.split == name]

    def is_labelled(self, entry: Entry) -> bool:
        # In a multi-label task, "none of these" is an answer.
        return self.task == "multi-label" or bool(entry.labels or entry.verb)
