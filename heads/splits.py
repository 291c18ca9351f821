"""Seeded, stratified splits that keep each group of clips in one split."""

import hashlib
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet

from stores.manifest.model import Entry, Manifest, shares_footage

HELD_OUT_SHARE = 0.2
FEWEST_VIDEOS_TO_GROUP_BY = 5


class Fold(NamedTuple):
    train: list[Entry]
    held_out: list[Entry]


def with_splits(manifest: Manifest, seed: int = 0, with_val: bool = True) -> Manifest:
    """Hold out a test split if the manifest has no splits, and a val split if it has none."""
    entries = manifest.entries
    if not any(entry.split for entry in entries):
        entries = _move_to_split([replace(entry, split="train") for entry in entries], "test", seed)
    if with_val and not any(entry.split == "val" for entry in entries):
        entries = _move_to_split(entries, "val", seed)
    return replace(manifest, entries=entries)


def without_test_split(manifest: Manifest, keeps_val: bool = True) -> Manifest:
    """Move the labelled clips into the train split."""
    # A test split that names no class at all has its labels withheld.
    is_withheld = not any(entry.classes for entry in manifest.split("test"))

    def split_of(entry: Entry) -> str:
        if (entry.split == "val" and keeps_val) or (entry.split == "test" and is_withheld):
            return entry.split
        return "train" if manifest.is_labelled(entry) else entry.split or "test"

    return replace(manifest, entries=[replace(e, split=split_of(e)) for e in manifest.entries])


def grouped_folds(entries: Sequence[Entry], count: int) -> list[Fold]:
    """Folds that hold out each clip once, with its group. There must be `count` groups or more."""
    from sklearn.model_selection import GroupKFold, StratifiedGroupKFold  # it takes a second

    strata = [repr(entry.classes[:1]) for entry in entries]
    can_stratify = min(Counter(strata).values()) >= count
    splitter = StratifiedGroupKFold(count) if can_stratify else GroupKFold(count)
    return [
        Fold(*([entries[row] for row in rows] for rows in sides))
        for sides in splitter.split(strata, strata, group_numbers(entries))
    ]


def validation_folds(clips: Fold, wanted: int) -> list[Fold]:
    """The fold `clips`, and if it holds out fewer than `wanted`, further folds of its train split.

    No fold holds out a clip of a class that it cannot learn.
    """
    folds, (train, val) = [clips], clips
    if len(val) < wanted:
        if not group_numbers(train).any():  # all are of one person or recording
            train = [replace(entry, group="") for entry in train]
        count = min(round(1 / HELD_OUT_SHARE) - bool(val), int(group_numbers(train).max()) + 1)
        if count > 1:
            folds += [Fold(rest + val, held) for rest, held in grouped_folds(train, count)]
    usable = []
    for rest, held in folds:
        known = {named for entry in rest for named in entry.classes}
        if len(rest) > 1 and (held := [e for e in held if known.issuperset(e.classes)]):
            usable.append(Fold(rest, held))
    return usable


def _move_to_split(entries: list[Entry], split: str, seed: int) -> list[Entry]:
    chosen = _hold_out([entry for entry in entries if entry.split == "train"], seed)
    return [replace(entry, split=split) if entry.clip.id in chosen else entry for entry in entries]


def _hold_out(entries: Sequence[Entry], seed: int) -> set[str]:
    """The ids of whole groups that hold about a fifth of each class, and never all of one."""
    groups = group_entries(entries)
    # Ordered by a hash of the name, so that adding or reordering rows moves few groups.
    names = sorted(groups, key=lambda name: hashlib.sha256(f"{seed} {name}".encode()).digest())
    counts = {name: _count_classes(groups[name]) for name in names}
    total = _count_classes(entries)
    held: Counter[tuple[str, str]] = Counter()

    def gain(name: str) -> float:
        """How much nearer to its target each class's held-out count comes with this group."""
        closer = 0.0
        for named, count in counts[name].items():
            if held[named] + count == total[named]:
                return -math.inf
            shortfall = max(1, HELD_OUT_SHARE * total[named]) - held[named]
            closer += (shortfall**2 - (shortfall - count) ** 2) / total[named]
        return closer

    chosen = []
    for name in names:
        if gain(name) > 0:
            chosen.append(name)
            held.update(counts[name])
    # Holding out only clips or recordings in which nothing happens would test no class.
    with_classes = [name for name in names if any(entry.classes for entry in groups[name])]
    if not set(chosen) & set(with_classes):
        for candidates in (with_classes, [] if chosen else names):
            if candidates and gain(best := max(candidates, key=gain)) > -math.inf:
                chosen.append(best)
                break
    return {entry.clip.id for name in chosen for entry in groups[name]}


def _count_classes(entries: Sequence[Entry]) -> Counter[tuple[str, str]]:
    return Counter(named for entry in entries for named in entry.classes or [("label", "")])


def group_numbers(
    entries: Sequence[Entry], fewest_videos: int = FEWEST_VIDEOS_TO_GROUP_BY
) -> NDArray[np.intp]:
    """The number of each entry's group, with the groups in the order of their names."""
    groups = group_entries(entries, fewest_videos)
    numbers = {e.clip.id: n for n, name in enumerate(sorted(groups)) for e in groups[name]}
    return np.array([numbers[entry.clip.id] for entry in entries])


def group_entries(
    entries: Sequence[Entry], fewest_videos: int = FEWEST_VIDEOS_TO_GROUP_BY
) -> dict[str, list[Entry]]:
    """Group the clips that must share a split: named groups, overlapping spans, and copies.

    Given `fewest_videos`, a clip without a group also stays with the others of its video.
    """
    by_video = len({entry.content for entry in entries}) >= fewest_videos
    ordered = sorted(entries, key=lambda entry: (entry.clip.video, entry.clip.start_seconds))
    together = DisjointSet(range(len(ordered)))
    first_with: dict[tuple[str, str], int] = {}
    # For each video's content and region: the latest stop time so far, and its clip's index.
    furthest: dict[str, dict[object, tuple[float, int]]] = {}
    for index, entry in sorted(enumerate(ordered), key=lambda item: item[1].clip.start_seconds):
        if entry.group or by_video:
            key = ("group", entry.group) if entry.group else ("video", entry.content)
            together.merge(first_with.setdefault(key, index), index)
        earlier, region = furthest.setdefault(entry.content, {}), entry.clip.region
        for _, other in earlier.values():
            if shares_footage(ordered[other], entry):
                together.merge(other, index)
        end = entry.clip.stop_seconds or math.inf, index
        earlier[region] = max(earlier.get(region, end), end)
    groups = {}
    for indices in sorted(map(sorted, together.subsets())):
        members = [ordered[index] for index in indices]
        named = min((entry.group for entry in members if entry.group), default="")
        groups[f"group {named}" if named else f"clip {members[0].clip.id}"] = members
    return groups
