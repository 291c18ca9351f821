"""Mistakes in labels and splits that would give a wrong score without any error."""

from collections.abc import Iterator
from unicodedata import normalize

from stores.manifest.model import Entry, Manifest
from stores.tables import refuse


def check_labels(manifest: Manifest) -> None:
    problems = [*_misspelt(manifest), *_unassigned(manifest), *_leaks(manifest)]
    refuse(manifest.source, problems)


def _misspelt(manifest: Manifest) -> Iterator[str]:
    first_use: dict[tuple[str, str], Entry] = {}
    for entry in manifest.entries:
        for named in entry.classes:
            first_use.setdefault(named, entry)
    spellings: dict[tuple[str, str], str] = {}
    for (kind, name), entry in first_use.items():
        listed = manifest.classes.tags.get(kind)
        if listed and name not in listed:
            yield f"{entry.where}: the {kind} '{name}' is not in the class list"
        elif (
            other := spellings.setdefault((kind, normalize("NFKC", name).casefold()), name)
        ) != name:
            yield f"{entry.where}: '{name}' and '{other}' differ only in case or encoding"


def _unassigned(manifest: Manifest) -> Iterator[str]:
    if any(entry.split for entry in manifest.entries):
        yield from (f"{entry.where}: has no split" for entry in manifest.split(""))


def _leaks(manifest: Manifest) -> Iterator[str]:
    def identities(entry: Entry) -> list[str]:
        clip = f"the clip {entry.clip.video}{entry.clip.span}"
        return [clip, f"the group '{entry.group}'"] if entry.group else [clip]

    in_test = {name: entry for entry in manifest.split("test") for name in identities(entry)}
    for entry in manifest.split("train") + manifest.split("val"):
        for name in identities(entry):
            if other := in_test.pop(name, None):
                yield f"{entry.where}: {name} is in {entry.split}, and in test at {other.where}"
