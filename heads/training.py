"""Stage two from end to end: a manifest and its store into a run."""

import hashlib
import json
import logging
from collections.abc import Mapping
from dataclasses import asdict
from dataclasses import replace as with_fields
from os import PathLike
from pathlib import Path

import torch
from safetensors.torch import save

from heads import run as layout
from heads.feed import MEMORY_GB, Feed, available
from heads.loop import Progress, Trainer
from heads.recipe import Recipe
from heads.registry import HEADS
from heads.run import Run, RunRecord, claim
from heads.tasks import Task
from stores.devices import choose_device
from stores.errors import SettingsError
from stores.files import replacing, sole_writer, write_json
from stores.location import Where
from stores.manifest import SPLITS, Manifest, read_manifest, write_manifest
from stores.manifest.splits import with_splits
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
    finished run again, unless `reuse` is set.
    """
    head, recipe = choose_recipe(head, preset, settings or {})
    device = choose_device(device, torch)
    manifest = source if isinstance(source, Manifest) else read_manifest(source)
    manifest = with_splits(manifest, recipe.split_seed)
    task = Task.of(manifest)
    features = FeatureStore(store)
    # The split comes first, so that it does not depend on which videos failed.
    usable = with_fields(manifest, entries=available(features, manifest.entries, skip_missing))
    if skipped := len(manifest.entries) - len(usable.entries):
        task = Task.of(usable)
    if progress:
        log.info("Clips: %s", ", ".join(f"{len(usable.split(s))} {s}" for s in SPLITS))
    if not usable.split("val"):
        log.warning(
            "Too few clips or groups to set any aside for validation: keeping the last epoch"
        )

    torch.manual_seed(seed)
    model = HEADS[head](recipe, task, features.row_shape).to(device)
    feed = Feed(features, model.reduce, memory_gb)
    trainer = Trainer(model, feed, usable.split("train"), usable.split("val"), seed)
    # Before the folder is touched: a mistake found here must not cost an earlier run.
    trainer.prepare()
    record = RunRecord(
        head=head,
        seed=seed,
        settings=asdict(recipe),
        task=asdict(task),
        spec=features.spec.as_dict(),
        row_shape=list(features.row_shape),
        data_sha256=_data_hash(usable, features),
        skipped_clips=skipped,
    )
    folder = Path(run)
    with sole_writer(folder):
        claim(folder, record, features.location, replace, reuse)
        write_manifest(manifest, folder / layout.CLIPS, replace=True)
        if (folder / layout.WEIGHTS).exists():
            log.info("%s is already trained with these settings", folder)
        else:
            _finish(folder, trainer.fit(folder / layout.CHECKPOINT, progress), skipped)
    return Run(folder)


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


def _data_hash(manifest: Manifest, store: FeatureStore) -> str:
    clips = [
        (e.clip.id, store.ledger.fingerprint(e.clip.id), e.classes, e.split, e.subset)
        for e in manifest.entries
    ]
    return hashlib.sha256(json.dumps([clips, manifest.classes.tags]).encode()).hexdigest()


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
