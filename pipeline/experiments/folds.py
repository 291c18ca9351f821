"""Grouped k-fold cross-validation, for data too small to spare a test split."""

from dataclasses import replace

from heads.splits import group_entries, grouped_folds
from stores.classes import ClassList
from stores.errors import SettingsError
from stores.manifest import Manifest


def fold_manifests(manifest: Manifest, count: int) -> list[Manifest]:
    """A manifest for each fold. Each labelled clip is tested in exactly one, with its group."""
    groups = group_entries([entry for entry in manifest.entries if manifest.is_labelled(entry)])
    if len(groups) < count:
        raise SettingsError(
            f"{manifest.source}: has {len(groups)} groups, too few for {count} folds"
        )
    entries = [entry for group in groups.values() for entry in group]
    # List every class, so that a fold keeps one whose clips are all in its test split.
    tags: dict[str, dict[str, str]] = {}
    for kind, name in sorted({named for entry in entries for named in entry.classes}):
        tags.setdefault(kind, {})[name] = ""
    folds = []
    for fold in grouped_folds(entries, count):
        tested = set(fold.held_out)
        fold_entries = [replace(e, split="test" if e in tested else "train") for e in entries]
        folds.append(
            replace(manifest, entries=fold_entries, classes=ClassList(tags | manifest.classes.tags))
        )
    return folds
