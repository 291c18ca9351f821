"""A manifest's clips made ready for learning: checked, split, and matched with their features."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from heads.recipe import Recipe
from heads.splits import with_splits, without_test_split
from heads.tasks import Task, task_of
from stores.errors import StoreError, listing
from stores.files import PathName
from stores.joining import JoinedSelection, select_joined
from stores.location import Where
from stores.manifest import SPLITS, Entry, Manifest, read_manifest
from stores.manifest.checks import check_labels, check_rare_classes
from stores.store import FeatureStore

# How many segments a clip of varying length is resampled to, unless a head reads more.
RESAMPLED_SEGMENTS = 64

log = logging.getLogger("longact")


@dataclass(frozen=True)
class LabelledClips:
    manifest: Manifest
    """Every clip, with its split."""
    usable: Manifest
    """The clips that have features."""
    features: JoinedSelection
    task: Task

    @property
    def skipped(self) -> int:
        return len(self.manifest.entries) - len(self.usable.entries)

    def input_shape(self, recipe: Recipe) -> tuple[int, ...]:
        """The segments, height, width and channels of each clip as a head gets it."""
        stored, *map_shape = self.features.row_shape
        if self.features.varies_in_length:
            return recipe.clip_length or max(RESAMPLED_SEGMENTS, recipe.segments), *map_shape
        return stored, *map_shape

    def class_counts(self) -> str:
        """A table of clips by class and split, in which a mistyped class is easy to spot."""
        counts = Counter((named, e.split) for e in self.usable.entries for named in e.classes)
        rows = [
            (
                name if kind == "label" else f"{kind} {name}",
                [counts[(kind, name), s] for s in SPLITS],
            )
            for kind, name in sorted({named for named, _ in counts})
        ]
        rows.append(("all clips", [len(self.usable.split(split)) for split in SPLITS]))
        width = max(len(name) for name, _ in rows)
        return "\n".join(
            f"{name:{width}}" + "".join(f"{cell:>7}" for cell in cells)
            for name, cells in [("class", SPLITS), *rows]
        )


def load_labelled_clips(
    source: PathName | Manifest,
    stores: Sequence[Where],
    split_seed: int,
    skip_missing: bool,
    all_clips: bool = False,
) -> LabelledClips:
    manifest, features = match_features(source, stores)
    # The split comes first, so that it does not depend on which videos failed.
    manifest = with_splits(without_test_split(manifest) if all_clips else manifest, split_seed)
    task_of(manifest)  # mistakes in the labels are reported before missing features
    usable = replace(manifest, entries=available(features, manifest.entries, skip_missing))
    # An action that only the validation clips show needs an output if they are all to be learned.
    task = task_of(without_test_split(usable, keeps_val=False) if all_clips else usable)
    return LabelledClips(manifest, usable, features, task)


def match_features(
    source: PathName | Manifest, stores: Sequence[Where]
) -> tuple[Manifest, JoinedSelection]:
    """Check the manifest for mistyped classes and leaks between splits, and find its features."""
    manifest = source if isinstance(source, Manifest) else read_manifest(source)
    check_rare_classes(manifest)
    features = select_joined(list(map(FeatureStore, stores)), manifest, manifest.entries)
    manifest = manifest.with_hashes(features.main.contents)
    check_labels(manifest)
    return manifest, features


def available(
    features: JoinedSelection, entries: Sequence[Entry], skip_missing: bool
) -> list[Entry]:
    """The entries that have features. It refuses if any lack them, unless `skip_missing` is set."""
    found = list(entries)
    for part in features.parts:
        found = [entry for entry in found if entry.clip.id not in part.missing]
        problems = [f"{id_}: {cause}" for id_, cause in part.missing.items()]
        heading = f"{part.store.location} lacks {len(problems)} of the clips"
        if problems and not (skip_missing and found):
            raise StoreError(
                listing(f"{heading}; run `longact extract`, or pass --skip-missing:", problems)
            )
        if problems:
            log.warning(listing(f"{heading}, which are left out:", problems))
    return found


def warn_if_ungrouped(manifest: Manifest) -> None:
    if not any(entry.group for entry in manifest.entries):
        log.warning(
            "The clips have no groups. If some show the same person, place or recording, they may "
            "be on both sides of a split and flatter the score. A manifest's `group` column keeps "
            "them together"
        )
