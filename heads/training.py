"""`train`, which trains a head on a manifest and its store, and saves the result as a run."""

import dataclasses
import functools
import logging
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from safetensors.torch import save

from heads import run_files as files
from heads.base import Head, Tensors
from heads.code import code_version
from heads.feed import MEMORY_GB
from heads.fitting import Fitted
from heads.labelled_clips import load_labelled_clips, warn_if_ungrouped
from heads.memory import require_room_for
from heads.model import Model
from heads.recipe import Recipe
from heads.registry import HEADS, register_head
from heads.run import Run
from heads.run_data import data_hash, oldest_fingerprints
from heads.splits import Fold
from heads.workflows import workflow_for
from longact_runtime.cores import obeying_cores
from longact_runtime.devices import choose_device
from stores.errors import SettingsError, require_within
from stores.files import PathName, replacing, sole_writer, write_json
from stores.location import Location, Where
from stores.manifest import Manifest, write_manifest
from stores.manifest.recordings import as_rows
from stores.tables import write_table

log = logging.getLogger("longact")


@obeying_cores
def train(
    source: PathName | Manifest,
    store: Where,
    run: PathName,
    *,
    with_stores: Sequence[Where] = (),
    head: str | type[Head] = "videograph",
    preset: str | None = None,
    settings: Mapping[str, object] | None = None,
    all_clips: bool = False,
    seed: int = 0,
    device: str = "auto",
    cores: int | None = None,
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
        with_stores: Further stores of the same clips, whose channels are joined on.
        head: A head's name, or a subclass of `Head`.
        preset: One of the head's named sets of settings, such as "paper".
        settings: Settings of the head and its recipe, such as `{"epochs": 50}`.
        all_clips: Learn from every labelled clip, and keep none for testing.
        seed: The seed of the weights and of the order of training.
        device: "auto", "cpu", "cuda" or "cuda:N".
        cores: CPU cores to use. By default all.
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
    if all_clips:
        recipe = dataclasses.replace(recipe, refit=True)
    device = choose_device(device)
    stores = [store, *with_stores]
    kind = HEADS[name].task_kind
    workflow = workflow_for(kind)
    clips = load_labelled_clips(source, stores, recipe.split_seed, skip_missing, all_clips, kind)
    usable, features, shape = clips.usable, clips.features, clips.input_shape(recipe)
    if progress:
        log.info(clips.class_counts())
        warn_if_ungrouped(usable)
    if workflow.needs_validation and not usable.split("val"):
        log.warning("Too few clips or groups to set any aside for validation")
    if not (all_clips or usable.split("val") or usable.split("test")):
        log.warning(
            "Nothing is held out, so `evaluate` cannot say how good the run is. That takes a "
            "class in two or more groups or videos, or a `split` column with `test`"
        )

    make_head = functools.partial(HEADS[name], recipe, clips.task, shape)
    require_room_for(make_head, device)

    # This can reject the settings, so it comes before an earlier run is deleted.
    fold = Fold(usable.split("train"), usable.split("val"))
    fitting = workflow.fitting(make_head, features, shape, fold, seed, device, memory_gb)

    folder = Path(run)
    main, *joined = (
        files.StoreRecord(_seen_from(folder, part.store.location), part.store.spec)
        for part in features.parts
    )
    prints = oldest_fingerprints(features, usable.entries)
    record = files.RunRecord(
        store=main.store,
        trained_in=str(folder.resolve()),
        head=name,
        seed=seed,
        settings=dataclasses.asdict(recipe),
        task=clips.task.as_dict(),
        spec=main.spec,
        row_shape=list(shape),
        data_sha256=data_hash(usable.entries, prints, usable.classes),
        skipped_clips=clips.skipped,
        code=code_version(HEADS[name]),
        joined=joined,
    )
    with sole_writer(folder):
        files.claim_folder(
            folder,
            record,
            replace_other=replace,
            retrain=replace and not reuse,
            compare_code=reuse,
        )
        write_manifest(as_rows(clips.manifest), folder / files.CLIPS, replace=True)
        for number, part in enumerate(features.parts):
            identities = {id_: part.stored[id_].identities[-1] for id_ in prints}
            write_json(files.fingerprints_of(folder, number), identities)
        if (folder / files.WEIGHTS).exists():
            log.info("%s is already trained with these settings", folder)
        else:
            fitted = fitting.fit(folder, progress)
            fitted = dataclasses.replace(fitted, model=fitted.model.knowing_blank(features.blank))
            _save_results(folder, fitted, clips.skipped)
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


def _seen_from(folder: Path, location: Location) -> str:
    if location.folder is None:
        return str(location)
    return os.path.relpath(location.folder.resolve(), folder.resolve())


def _save_results(folder: Path, fitted: Fitted, skipped: int) -> None:
    history = fitted.progress.history
    write_table(folder / files.HISTORY, list(history[0]), (row.values() for row in history))
    left_out = {"skipped_clips": skipped} if skipped else {}
    write_json(folder / files.METRICS, {"split": "val", **fitted.metrics, **left_out})
    if fitted.progress.snapshots:
        _save_tensors(folder / files.SNAPSHOTS, fitted.progress.snapshots)
    if fitted.before_refit:
        _save_model(folder / files.BEFORE_REFIT, fitted.before_refit)
    _save_model(folder, fitted.model)
    files.remove(folder, files.CHECKPOINTS)


def _save_model(folder: Path, model: Model) -> None:
    _save_tensors(folder / files.CALIBRATION, model.part_tensors())
    _save_tensors(folder / files.WEIGHTS, model.head.state_dict())


def _save_tensors(path: Path, tensors: Tensors) -> None:
    copies = {name: t.to("cpu", copy=True).contiguous() for name, t in tensors.items()}
    with replacing(path) as partial:
        partial.write_bytes(save(copies))
