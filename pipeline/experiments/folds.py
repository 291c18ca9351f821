"""Grouped k-fold cross-validation, for data too small to spare a test split."""

from dataclasses import replace

import numpy as np
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold

from heads.splits import group_entries
from stores.classes import ClassList
from stores.errors import SettingsError
from stores.manifest import Manifest


def grouped_folds(manifest: Manifest, count: int) -> list[Manifest]:
    """A manifest for each fold. Each labelled clip is tested in exactly one, with its group."""
    groups = group_entries([entry for entry in manifest.entries if manifest.is_labelled(entry)])
    if len(groups) < count:
        raise SettingsError(
            f"{manifest.source}: has {len(groups)} groups, too few for {count} folds"
        )
    names, entries = zip(
        *((n, entry) for n, group in groups.items() for entry in group), strict=True
    )
    strata = [repr(entry.classes[:1]) for entry in entries]
    can_stratify = np.unique(strata, return_counts=True)[1].min() >= count
    splitter = StratifiedGroupKFold(count) if can_stratify else GroupKFold(count)
    # List every class, so that a fold keeps one whose clips are all in its test split.
    tags: dict[str, dict[str, str]] = {}
    for kind, name in sorted({named for entry in entries for named in entry.classes}):
        tags.setdefault(kind, {})[name] = ""
    folds = []
    for _, test in splitter.split(strata, strata, names):
        tested = set(test.tolist())
        fold_entries = [
            replace(e, split="test" if n in tested else "train") for n, e in enumerate(entries)
        ]
        folds.append(
            replace(manifest, entries=fold_entries, classes=ClassList(tags | manifest.classes.tags))
        )
    return folds
