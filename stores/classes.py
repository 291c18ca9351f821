"""A manifest's optional class list, which orders and tags the classes and may add unused ones."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from stores.tables import read_table, refuse, write_table

KINDS = ("label", "verb", "noun", "action")


@dataclass(frozen=True)
class ClassList:
    """`tags[kind][name]` is the class's tag, such as "many-shot", or "". Order is kept."""

    tags: dict[str, dict[str, str]] = field(default_factory=dict)

    def names(self, kind: str) -> list[str]:
        return list(self.tags.get(kind, {}))

    def tagged(self, kind: str, tag: str) -> set[str]:
        return {name for name, found in self.tags.get(kind, {}).items() if found == tag}


def action_name(verb: str, noun: str) -> str:
    return f"{verb}|{noun}"


def read_class_list(manifest: Path) -> ClassList:
    path = class_list_path(manifest)
    if not path.exists():
        return ClassList()
    tags: dict[str, dict[str, str]] = {}
    problems = []
    for row in read_table(path, ["name"], ["kind", "tag"]).rows:
        kind = row["kind"].lower() or "label"
        if kind not in KINDS:
            problems.append(f"line {row.line}: kind '{kind}' is none of {', '.join(KINDS)}")
        elif not row["name"] or row["name"] in tags.setdefault(kind, {}):
            problems.append(f"line {row.line}: the name '{row['name']}' is empty or repeated")
        else:
            tags[kind][row["name"]] = row["tag"].lower()
    refuse(path, problems)
    return ClassList(tags)


def write_class_list(classes: ClassList, manifest: Path, replace: bool) -> None:
    rows = [(kind, *entry) for kind, tags in classes.tags.items() for entry in tags.items()]
    if rows:
        write_table(class_list_path(manifest), ["kind", "name", "tag"], rows, replace)


def class_list_path(manifest: Path) -> Path:
    """The class list lies beside the manifest, or beside the folder of videos."""
    if manifest.is_dir():
        return Path(os.path.normpath(manifest.absolute()) + ".classes.csv")
    return manifest.with_suffix(".classes.csv")
