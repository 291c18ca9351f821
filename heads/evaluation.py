"""Scoring a finished run on its own held-out clips, or on new footage."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

from heads.labelled_clips import available
from heads.model import Scored
from heads.recipe import Order
from heads.run import Run
from heads.run_data import own_features, used_in_training
from heads.run_files import EVALUATIONS, METRICS, RECORD
from heads.tasks import Metrics, Scores, Task
from heads.workflows import workflow_for
from longact_runtime.cores import obeying_cores
from longact_runtime.devices import choose_device
from stores.errors import RunError, SettingsError, TableError
from stores.events import Timeline
from stores.files import PathName, refuse_foreign_file, write_json
from stores.location import Where
from stores.manifest import Entry, read_manifest
from stores.tables import read_table

log = logging.getLogger("longact")


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` gives.

    Attributes:
        task: The kind of label, and the classes in the order of the scores.
        entries: The clips that were scored.
        scores: For each output, such as "label", the probabilities as entries x classes.
        metrics: The task's metrics, as fractions.
        name: Its folder's name within the run's evaluations.
        saved_in: The folder that holds its metrics.json, and predictions.csv or events.csv.
        timelines: For a timeline run, what it found in each entry. An entry is then a recording,
            or a held-out block of one, and its `events` are the true ones. Those labelled
            "unannotated" mark the stretches that are not scored.
    """

    task: Task
    entries: list[Entry]
    scores: Scores
    metrics: Metrics
    name: str
    saved_in: Path | None = None

    @property
    def timelines(self) -> list[Timeline]:
        return self.task.timelines(self.scores)

    def save(self, folder: Path) -> None:
        self.task.save_predictions(folder, self.entries, self.scores)
        write_json(folder / METRICS, self.metrics)


@obeying_cores
def evaluate(
    run: PathName,
    *,
    split: str = "test",
    order: Order = "natural",
    manifest: PathName | None = None,
    store: Where | None = None,
    with_stores: Sequence[Where] = (),
    out: PathName | None = None,
    device: str = "auto",
    cores: int | None = None,
    skip_missing: bool = False,
) -> Evaluation:
    """Score a run, and save its metrics and each clip's prediction.

    Args:
        run: The folder of a finished run.
        split: "train", "val", "test" or "all". Without splits, every clip is scored.
        order: "natural", "reversed" or "random": the order in which the head sees the segments.
        manifest: A manifest or folder of new footage, instead of the run's own clips.
        store: The store of the features, instead of the run's own.
        with_stores: The stores to join to it, instead of the run's own.
        out: The folder to save in, instead of one inside the run.
        device: "auto", "cpu", "cuda" or "cuda:N".
        cores: CPU cores to use. By default all.
        skip_missing: Leave out the clips that the store lacks, instead of refusing.
    """
    opened = Run(run)
    if out is not None:
        _require_free(Path(out), opened.task)
    (evaluation,) = assess(
        opened, split, [order], manifest, store, with_stores, device, skip_missing
    )
    folder = opened.folder / EVALUATIONS / evaluation.name if out is None else Path(out)
    evaluation.save(folder)
    return replace(evaluation, saved_in=folder)


def assess(
    run: Run,
    split: str = "test",
    orders: Sequence[Order] = ("natural",),
    manifest: PathName | None = None,
    store: Where | None = None,
    with_stores: Sequence[Where] = (),
    device: str = "auto",
    skip_missing: bool = False,
) -> list[Evaluation]:
    """Score a run as `evaluate` does, in each of the orders, without saving anything."""
    for order in set(orders) - set(get_args(Order)):
        raise SettingsError(f"no order is named '{order}'; choose from: natural, reversed, random")
    workflow = workflow_for(run.task.kind)
    clip_list = run.manifest if manifest is None else workflow.entries_of(read_manifest(manifest))
    if not any(entry.split for entry in clip_list.entries):
        split = "all"
    entries = clip_list.entries if split == "all" else clip_list.split(split)
    if not entries:
        advice = "choose another --split, or score new footage with --manifest"
        raise TableError(f"{clip_list.source}: has no clips in '{split}'; {advice}")
    stores = run.open_stores(store, with_stores)
    if manifest is None:
        features, skipped_in_training = own_features(run, stores, entries)
        skip_missing |= all(part.missing.keys() <= skipped_in_training for part in features.parts)
    else:
        run.task.require_known(clip_list, entries)
        chosen, features = workflow.select(stores, replace(clip_list, entries=entries))
        entries = chosen.entries
    asked_for = len(entries)
    entries = available(features, entries, skip_missing)

    is_own_val = manifest is None and split == "val"
    model = run.load_model(choose_device(device), before_refit=is_own_val)
    rows = [row for row, entry in enumerate(entries) if clip_list.is_labelled(entry)]
    seen = 0 if manifest is None else used_in_training(run, features.main, entries)
    if seen:
        log.warning("%d of these clips were used in training, which inflates the score", seen)
    prefix = "" if manifest is None else f"{clip_list.source.resolve().stem}-"

    def evaluation(order: Order, scored: Scored) -> Evaluation:
        metrics: Metrics = {"split": split, "order": order, "clips": 0}
        if rows:
            labelled = {output: values[rows] for output, values in scored.scores.items()}
            metrics |= workflow.measure(run.task, [entries[row] for row in rows], labelled)
        if len(rows) < len(entries):
            metrics["unlabelled_clips"] = len(entries) - len(rows)
        metrics |= model.describe()
        if scored.unfamiliar.any():
            metrics["unfamiliar_clips"] = int(scored.unfamiliar.sum())
        if len(entries) < asked_for:
            metrics["skipped_clips"] = asked_for - len(entries)
        if seen:
            metrics["clips_used_in_training"] = seen
        name = prefix + _folder_name(split, order)
        return Evaluation(run.task, entries, scored.scores, metrics, name)

    by_order = workflow.score(model, features, entries, run.input_length, orders)
    return list(map(evaluation, orders, by_order))


def saved_evaluation(run: Run, split: str, order: Order) -> Evaluation | None:
    """The evaluation of one of the run's own splits that is saved in the run, or None."""
    folder = run.folder / EVALUATIONS / _folder_name(split, order)
    if not (folder / METRICS).exists():
        return None
    by_id = {entry.clip.id: entry for entry in run.manifest.entries}
    rows = read_table(folder / run.task.predictions_file, ["id"]).rows
    try:
        metrics = json.loads((folder / METRICS).read_bytes())
        entries, scores = [by_id[row["id"]] for row in rows], run.task.saved_scores(rows)
    except (ValueError, KeyError) as error:
        raise RunError(f"{folder}: is not as `longact evaluate` wrote it") from error
    return Evaluation(run.task, entries, scores, metrics, folder.name, folder)


def pooled(folds: Sequence[Evaluation]) -> Evaluation:
    """The folds of a cross-validation as one evaluation, in which each clip is scored once."""
    first = folds[0]
    task, scores = first.task.pool([(fold.task, fold.scores) for fold in folds])
    entries = [entry for fold in folds for entry in fold.entries]
    about = {name: first.metrics[name] for name in ("split", "order")}
    metrics = about | workflow_for(task.kind).measure(task, entries, scores)
    return Evaluation(task, entries, scores, metrics, first.name)


def _folder_name(split: str, order: Order) -> str:
    return split if order == "natural" else f"{split}-{order}"


def _require_free(folder: Path, task: Task) -> None:
    """Refuse to overwrite anything but an earlier evaluation."""
    if (folder / RECORD).exists():
        raise SettingsError(f"{folder}: a run's own {METRICS} is there; choose another folder")
    refuse_foreign_file(folder / METRICS, "an evaluation", rb'\{\s*"split": "\w+",\s*"order"')
    path = folder / task.predictions_file
    refuse_foreign_file(path, "an evaluation", task.predictions_signature)
