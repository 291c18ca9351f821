"""`train`, which trains a head on a manifest and its store, and saves the result as a run."""

import functools
import logging
import math
import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

import torch
from safetensors.torch import save

from heads import run_files as files
from heads.base import Head
from heads.code import code_version
from heads.feed import MEMORY_GB, Feed
from heads.labelled_clips import load_labelled_clips
from heads.loop import Progress, Trainer
from heads.memory import explaining_no_memory, require_room_for
from heads.recipe import Recipe
from heads.registry import HEADS, register_head
from heads.run import Run
from heads.run_data import data_hash, oldest_fingerprints
from longact_runtime.devices import choose_device
from stores.errors import SettingsError, require_within
from stores.files import PathName, replacing, sole_writer, write_json
from stores.location import Where
from stores.manifest import Manifest, write_manifest
from stores.tables import write_table

log = logging.getLogger("longact")


def train(
    source: PathName | Manifest,
    store: Where,
    run: PathName,
    *,
    head: str | type[Head] = "videograph",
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
    """Train a head on stored features. If the same call was interrupted, it resumes.

    Args:
        source: A manifest, or a folder with a sub-folder of videos for each class.
        store: The store that holds the clips' features.
        run: The folder to write.
        head: A head's name, or a subclass of `Head`.
        preset: One of the head's named sets of settings, such as "paper".
        settings: Settings of the head and its recipe, such as `{"epochs": 50}`.
        seed: The seed of the weights and of the order of training.
        device: "auto", "cpu", "cuda" or "cuda:N".
        memory_gb: How much of the features to keep in memory. The rest is read in each epoch.
        skip_missing: Leave out the clips that the store lacks, instead of refusing.
        replace: Discard another run in `run`, or train a finished one again.
        reuse: Keep a finished run even with `replace`, but only if the same code trained it.
        progress: Show the classes and a progress bar.
    """
    require_within("seed", seed, 0, 2**32 - 1)
    require_within("memory_gb", memory_gb, 0, math.inf)
    name = head if isinstance(head, str) else register_head(head)
    name, recipe = choose_recipe(name, preset, settings or {})
    device = choose_device(device)
    clips = load_labelled_clips(source, store, recipe.split_seed, skip_missing)
    usable, features, shape = clips.usable, clips.features, clips.input_shape(recipe)
    if progress:
        log.info(clips.class_counts())
    if not usable.split("val"):
        log.warning(
            "Too few clips or groups to set any aside for validation: keeping the last epoch"
        )

    make_head = functools.partial(HEADS[name], recipe, clips.task, shape)
    require_room_for(make_head, device)
    torch.manual_seed(seed)
    with explaining_no_memory("this head", "lower its sizes"):
        model = make_head().to(device)
    feed = Feed(features, shape[0], model.reduce, memory_gb)
    trainer = Trainer(model, feed, usable.split("train"), usable.split("val"), seed)
    # These can reject the settings, so they come before an earlier run is deleted.
    model.reduce(torch.zeros(shape))
    trainer.prepare()

    folder, location = Path(run), features.store.location
    prints = oldest_fingerprints(features, usable.entries)
    record = files.RunRecord(
        store=os.path.relpath(location.folder.resolve(), folder.resolve())
        if location.folder
        else str(location),
        trained_in=str(folder.resolve()),
        head=name,
        seed=seed,
        settings=asdict(recipe),
        task=clips.task.as_dict(),
        spec=features.store.spec,
        row_shape=list(shape),
        data_sha256=data_hash(usable.entries, prints, usable.classes),
        skipped_clips=clips.skipped,
        code=code_version(HEADS[name]),
    )
    with sole_writer(folder):
        files.claim_folder(
            folder,
            record,
            replace_other=replace,
            retrain=replace and not reuse,
            compare_code=reuse,
        )
        write_manifest(clips.manifest, folder / files.CLIPS, replace=True)
        identities = {id_: stored.identities[-1] for id_, stored in features.stored.items()}
        write_json(folder / files.FINGERPRINTS, identities)
        if (folder / files.WEIGHTS).exists():
            log.info("%s is already trained with these settings", folder)
        else:
            _save_results(folder, trainer.fit(folder / files.CHECKPOINT, progress), clips.skipped)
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


def _save_results(folder: Path, progress: Progress, skipped: int) -> None:
    history = progress.history
    write_table(folder / files.HISTORY, list(history[0]), (row.values() for row in history))
    left_out = {"skipped_clips": skipped} if skipped else {}
    write_json(folder / files.METRICS, {"split": "val", **progress.best_metrics, **left_out})
    tensor_files = {files.SNAPSHOTS: progress.snapshots, files.WEIGHTS: progress.best_weights}
    for name, tensors in tensor_files.items():
        if tensors:
            with replacing(folder / name) as partial:
                partial.write_bytes(save(tensors))
    (folder / files.CHECKPOINT).unlink(missing_ok=True)
