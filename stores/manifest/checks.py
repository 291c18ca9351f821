"""Finding mistakes in labels and splits that would give a wrong score without any error."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from unicodedata import normalize

from stores.classes import class_list_path
from stores.manifest.model import Entry, Manifest, shares_footage
from stores.tables import refuse

# A class with `key` clips may be a typo of a similar name that has at least `value` clips.
RARE_BESIDE = {1: 3, 2: 12, 3: 30}
SHORTEST_NAME_WITH_TYPOS = 3


def check_labels(manifest: Manifest, spans_may_coincide: bool = False) -> None:
    """`spans_may_coincide` lets rows give one span different labels, as a timeline's may."""
    problems = [
        *_misspelt(manifest),
        *_unassigned(manifest),
        *_groups_across_splits(manifest),
        *_footage_across_splits(manifest),
        *_contradictions(manifest, spans_may_coincide),
    ]
    refuse(manifest.source, problems)


def check_rare_classes(manifest: Manifest) -> None:
    """Refuse a rare class whose name is one typo away from that of a common one."""
    counts = Counter(named for entry in manifest.entries for named in entry.classes)
    near: dict[tuple[str, str], list[str]] = defaultdict(list)
    for kind, name in counts:
        if len(name) >= SHORTEST_NAME_WITH_TYPOS:
            for shortened in _with_a_letter_less(name):
                near[kind, shortened].append(name)
    problems = []
    for (kind, name), entry in _first_uses(manifest).items():
        if kind in manifest.classes.tags or (count := counts[kind, name]) not in RARE_BESIDE:
            continue
        alike = {other for short in _with_a_letter_less(name) for other in near[kind, short]}
        problems += [
            f"{entry.where}: is '{name}' ({count} of the clips) meant to be '{other}' "
            f"({counts[kind, other]})? If not, list all the classes in "
            f"{class_list_path(manifest.source).name}"
            for other in sorted(alike)
            if counts[kind, other] >= RARE_BESIDE[count] and not _differ_in_number(name, other)
        ][:1]
    refuse(manifest.source, problems)


def _with_a_letter_less(name: str) -> set[str]:
    """Two names share one of these if a letter was left out, added, changed or moved."""
    name = name.casefold()
    return {name, *(name[:index] + name[index + 1 :] for index in range(len(name)))}


def _differ_in_number(name: str, other: str) -> bool:
    return re.sub(r"\d+", "0", name) == re.sub(r"\d+", "0", other)


def _first_uses(manifest: Manifest) -> dict[tuple[str, str], Entry]:
    first_use: dict[tuple[str, str], Entry] = {}
    for entry in (entry for entry in manifest.entries if not entry.is_unannotated):
        for named in entry.classes:
            first_use.setdefault(named, entry)
    return first_use


def _misspelt(manifest: Manifest) -> Iterator[str]:
    spellings: dict[tuple[str, str], str] = {}
    for (kind, name), entry in _first_uses(manifest).items():
        if listed := manifest.classes.tags.get(kind):
            if name not in listed:
                yield f"{entry.where}: the {kind} '{name}' is not in the class list"
        elif (
            other := spellings.setdefault((kind, normalize("NFKC", name).casefold()), name)
        ) != name:
            yield f"{entry.where}: '{name}' and '{other}' differ only in case or encoding"


def _unassigned(manifest: Manifest) -> Iterator[str]:
    if any(entry.split for entry in manifest.entries):
        yield from (f"{entry.where}: has no split" for entry in manifest.split(""))


def _groups_across_splits(manifest: Manifest) -> Iterator[str]:
    sides: dict[str, dict[str, Entry]] = defaultdict(dict)
    for entry in manifest.entries:
        if entry.group and entry.split:
            sides[entry.group].setdefault(entry.split, entry)
    for group, by_split in sides.items():
        first, *others = by_split.values()
        for other in others:
            yield (
                f"{first.where}: the group '{group}' is in {first.split}, "
                f"and in {other.split} at {other.where}"
            )


def _footage_across_splits(manifest: Manifest) -> Iterator[str]:
    # For each video's content, the clip that ends latest in each split and region.
    furthest: dict[str, dict[object, Entry]] = defaultdict(dict)
    for entry in sorted(manifest.entries, key=lambda entry: entry.clip.start_seconds):
        if not entry.split:
            continue
        earlier, key = furthest[entry.content], (entry.split, entry.clip.region)
        for other in earlier.values():
            if (split := other.split) != entry.split and shares_footage(other, entry):
                yield (
                    f"{other.where}: the clip {other.clip.video}{other.clip.extent} is in {split}, "
                    f"and in {entry.split} at {entry.where}{_how_alike(other, entry)}"
                )
        earlier[key] = max(earlier.get(key, entry), entry, key=_stop)


def _contradictions(manifest: Manifest, spans_may_coincide: bool) -> Iterator[str]:
    first_use: dict[tuple[str, str], Entry] = {}
    for entry in manifest.entries:
        # EPIC-KITCHENS gives some spans two actions, one for each hand.
        if entry.classes and not ((entry.verb or spans_may_coincide) and entry.clip.span):
            first = first_use.setdefault((entry.content, entry.clip.extent), entry)
            if set(first.classes) != set(entry.classes):
                one, other = ("|".join(name for _, name in e.classes) for e in (first, entry))
                yield (
                    f"{first.where}: the clip {first.clip.video}{first.clip.extent} is '{one}', "
                    f"and '{other}' at {entry.where}{_how_alike(first, entry)}"
                )


def _how_alike(first: Entry, second: Entry) -> str:
    ways = [f"its copy {second.clip.video}"] * (first.clip.video != second.clip.video)
    ways += [f"the overlapping span {second.clip.span[1:] or '0-'}"] * (
        first.clip.span != second.clip.span
    )
    return f", as {' and '.join(ways)}" if ways else ""


def _stop(entry: Entry) -> float:
    return entry.clip.end_seconds
