"""Stage two from end to end: a manifest and its store into a run."""

import functools
import logging
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from dataclasses import replace as with_fields
from os import PathLike
from pathlib import Path

import torch
from safetensors.torch import save

from heads import run as layout
from heads.code import code_version
from heads.feed import MEMORY_GB, Feed, available
from heads.loop import Progress, Trainer
from heads.memory import explaining_no_memory, require_room_for
from heads.recipe import Recipe
from heads.registry import HEADS
from heads.run import Run, RunRecord, claim
from heads.run_data import data_hash, oldest_fingerprints
from heads.tasks import Task
from stores.devices import choose_device
from stores.errors import SettingsError, require_within
from stores.files import replacing, sole_writer, write_json
from stores.location import Where
from stores.manifest import SPLITS, Manifest, read_manifest, write_manifest
from stores.manifest.checks import check_labels, check_rare_classes
from stores.manifest.splits import with_splits
from stores.selection import Selection, select
from stores.store import FeatureStore
from stores.tables import write_table

log = logging.getLogger("longact")


def train(
    source: str | PathLike[str] | Manifest,
    store: Where,
    run: str | PathLike[str],
    *,
    head: str = "videograph",
    preset: str | None = None,
    settings: Mapping[str, object] | None = None,
    seed: int = 0,
    device: str = "auto",
    memory_gb: float = MEMORY_GB,
    skip_missing: bool = False,
    replace: bool = False,
    reuse: bool = False,
    progress: bool = True,
) -> Run:
    """Train `head` into the folder `run`, resuming if the same call was interrupted.

    A folder that holds another run is refused, unless `replace` is set. That also trains a
    finished run again, unless `reuse` is set and the same code trained it.
    """
    require_within("seed", seed, 0, 2**32 - 1)
    require_within("memory_gb", memory_gb, 0, math.inf)
    head, recipe = choose_recipe(head, preset, settings or {})
    device = choose_device(device, torch)
    manifest, features = match_features(source, store)
    manifest = with_splits(manifest, recipe.split_seed)
    task = Task.of(manifest)
    # The split comes first, so that it does not depend on which videos failed.
    usable = with_fields(manifest, entries=available(features, manifest.entries, skip_missing))
    if skipped := len(manifest.entries) - len(usable.entries):
        task = Task.of(usable)
    if progress:
        log.info(_class_counts(usable))
    if not usable.split("val"):
        log.warning(
            "Too few clips or groups to set any aside for validation: keeping the last epoch"
        )

    make_head = functools.partial(HEADS[head], recipe, task, features.row_shape)
    require_room_for(make_head, device)
    torch.manual_seed(seed)
    with explaining_no_memory("this head", "lower its sizes"):
        model = make_head().to(device)
    feed = Feed(features, model.reduce, memory_gb)
    trainer = Trainer(model, feed, usable.split("train"), usable.split("val"), seed)
    # Before the folder is touched: a mistake found here must not cost an earlier run.
    trainer.prepare()
    prints = oldest_fingerprints(features, usable.entries)
    record = RunRecord(
        head=head,
        seed=seed,
        settings=asdict(recipe),
        task=asdict(task),
        spec=features.store.spec.as_dict(),
        row_shape=list(features.row_shape),
        data_sha256=data_hash(usable.entries, prints, manifest.classes),
        skipped_clips=skipped,
        code=code_version(HEADS[head]),
    )
    folder = Path(run)
    with sole_writer(folder):
        claim(folder, record, features.store.location, replace, reuse)
        write_manifest(manifest, folder / layout.CLIPS, replace=True)
        identities = {id_: stored.identities[-1] for id_, stored in features.stored.items()}
        write_json(folder / layout.FINGERPRINTS, identities)
        if (folder / layout.WEIGHTS).exists():
            log.info("%s is already trained with these settings", folder)
        else:
            _finish(folder, trainer.fit(folder / layout.CHECKPOINT, progress), skipped)
    return Run(folder)


def match_features(
    source: str | PathLike[str] | Manifest, store: Where
) -> tuple[Manifest, Selection]:
    """The manifest with its videos' hashes, checked for copies and slips; and its features."""
    manifest = source if isinstance(source, Manifest) else read_manifest(source)
    check_rare_classes(manifest)
    clips = [entry.clip for entry in manifest.entries]
    features = select(FeatureStore(store), clips, manifest.source.parent)
    manifest = manifest.with_hashes(features.contents)
    check_labels(manifest)
    return manifest, features


def choose_recipe(
    head: str, preset: str | None, settings: Mapping[str, object]
) -> tuple[str, Recipe]:
    """The head's name, which a preset may change, and its checked settings."""
    presets: Mapping[str, Mapping[str, object]] = {"default": {}, **HEADS[head].presets}
    if (preset := preset or "default") not in presets:
        raise SettingsError(f"no preset is named '{preset}'; choose from: {', '.join(presets)}")
    chosen = dict(presets[preset])
    head = str(chosen.pop("head", head))
    return head, HEADS[head].Settings.parse({**chosen, **settings})


def _class_counts(manifest: Manifest) -> str:
    """A table in which a mistyped class, or folders that are not classes, stand out."""
    counts = Counter((named, e.split) for e in manifest.entries for named in e.classes)
    rows = [
        (name if kind == "label" else f"{kind} {name}", [counts[(kind, name), s] for s in SPLITS])
        for kind, name in sorted({named for named, _ in counts})
    ]
    rows.append(("all clips", [len(manifest.split(split)) for split in SPLITS]))
    width = max(len(name) for name, _ in rows)
    return "\n".join(
        f"{name:{width}}" + "".join(f"{cell:>7}" for cell in cells)
        for name, cells in [("class", SPLITS), *rows]
    )


def _finish(folder: Path, progress: Progress, skipped: int) -> None:
    history = progress.history
    write_table(folder / layout.HISTORY, list(history[0]), (row.values() for row in history))
    left_out = {"skipped_clips": skipped} if skipped else {}
    write_json(folder / layout.METRICS, {"split": "val", **progress.best_metrics, **left_out})
    files = {layout.SNAPSHOTS: progress.snapshots, layout.WEIGHTS: progress.best_weights}
    for name, tensors in files.items():
        if tensors:
            with replacing(folder / name) as partial:
                partial.write_bytes(save(tensors))
    (folder / layout.CHECKPOINT).unlink(missing_ok=True)
