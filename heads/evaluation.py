"""Scoring a finished run on its own held-out clips, or on new footage."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import torch

from heads.feed import Feed, available
from heads.metrics import Metrics, Scores, measure
from heads.recipe import Order
from heads.run import EVALUATIONS, METRICS, RECORD, Run
from heads.run_data import own_features, used_in_training
from heads.scoring import BATCH_CLIPS, score
from heads.tasks import Task, names_of
from stores.classes import action_name
from stores.devices import choose_device
from stores.errors import SettingsError, TableError
from stores.files import require_ours, write_json
from stores.location import Where
from stores.manifest import Entry, Manifest, read_manifest
from stores.selection import select
from stores.tables import write_table

PREDICTIONS = "predictions.csv"

log = logging.getLogger("longact")


@dataclass(frozen=True)
class Evaluation:
    task: Task
    entries: list[Entry]
    scores: Scores
    """For each output, entries x classes."""
    metrics: Metrics
    name: str
    saved_in: Path | None = None

    def save(self, folder: Path) -> None:
        columns = _prediction_columns(self.task, self.entries, self.scores)
        write_table(folder / PREDICTIONS, list(columns), zip(*columns.values(), strict=True))
        write_json(folder / METRICS, self.metrics)


def evaluate(
    run: str | PathLike[str],
    *,
    split: str = "test",
    order: Order = "natural",
    manifest: str | PathLike[str] | None = None,
    store: Where | None = None,
    out: str | PathLike[str] | None = None,
    device: str = "auto",
    skip_missing: bool = False,
) -> Evaluation:
    """Score `split`, and save metrics and predictions in `out` or else inside the run.

    `manifest` and `store` name new footage; a manifest without splits is scored whole.
    """
    opened = Run(run)
    if out is not None:
        _require_free(Path(out))
    evaluation = assess(opened, split, order, manifest, store, device, skip_missing)
    folder = opened.folder / EVALUATIONS / evaluation.name if out is None else Path(out)
    evaluation.save(folder)
    return replace(evaluation, saved_in=folder)


def assess(
    run: Run,
    split: str = "test",
    order: Order = "natural",
    manifest: str | PathLike[str] | None = None,
    store: Where | None = None,
    device: str = "auto",
    skip_missing: bool = False,
) -> Evaluation:
    """As `evaluate`, without saving anything."""
    table = run.manifest if manifest is None else read_manifest(manifest)
    if not any(entry.split for entry in table.entries):
        split = "all"
    entries = table.entries if split == "all" else table.split(split)
    if not entries:
        raise TableError(f"{table.source}: has no clips in '{split}'; choose another --split")
    if manifest is None:
        features, skipped_in_training = own_features(run, run.open_store(store), entries)
        skip_missing |= features.lacking.keys() <= skipped_in_training
    else:
        _check_new_footage(run, table, entries)
        features = select(run.open_store(store), [e.clip for e in entries], table.source.parent)
    asked_for = len(entries)
    entries = available(features, entries, skip_missing)

    head = run.load_head(choose_device(device, torch))
    ids = [entry.clip.id for entry in entries]
    scores = score(head, ids, Feed(features, head.reduce, 0).stream(ids, BATCH_CLIPS), order)
    rows = [row for row, entry in enumerate(entries) if table.is_labelled(entry)]
    metrics: Metrics = {"split": split, "order": order, "clips": 0}
    if rows:
        labelled = {output: values[rows] for output, values in scores.items()}
        metrics |= measure(run.task, [entries[row] for row in rows], labelled)
    if len(rows) < len(entries):
        metrics["unlabelled_clips"] = len(entries) - len(rows)
    if len(entries) < asked_for:
        metrics["skipped_clips"] = asked_for - len(entries)
    if manifest is not None and (seen := used_in_training(run, features, entries)):
        log.warning("%d of these clips were used in training, which flatters the score", seen)
        metrics["clips_used_in_training"] = seen
    parts = [table.source.resolve().stem] * (manifest is not None) + [split, order]
    return Evaluation(run.task, entries, scores, metrics, "-".join(parts).removesuffix("-natural"))


def _require_free(folder: Path) -> None:
    """Only an earlier evaluation may be replaced."""
    if (folder / RECORD).exists():
        raise SettingsError(f"{folder}: a run's own {METRICS} is there; choose another folder")
    require_ours(folder / METRICS, "an evaluation", rb'\{\s*"split": "\w+",\s*"order"')
    require_ours(folder / PREDICTIONS, "an evaluation", rb"id,(\w+),predicted_\1,")


def _check_new_footage(run: Run, table: Manifest, entries: Sequence[Entry]) -> None:
    if table.task not in (None, run.task.kind):
        raise TableError(f"{table.source}: is {table.task}, but the run is {run.task.kind}")
    run.task.require_known(table, entries)


def _prediction_columns(
    task: Task, entries: Sequence[Entry], scores: Scores
) -> dict[str, Iterable[object]]:
    columns: dict[str, Iterable[object]] = {"id": [entry.clip.id for entry in entries]}
    for output, names in task.classes.items():
        values = scores[output]
        columns[output] = ["|".join(names_of(entry, output)) for entry in entries]
        columns[f"predicted_{output}"] = ["|".join(task.decide(output, row)) for row in values]
        if output == "label":
            columns |= {f"score:{name}": values[:, c].round(6) for c, name in enumerate(names)}
        else:  # thousands of actions would not fit a spreadsheet
            columns[f"{output}_score"] = values.max(axis=1).round(6)
    if task.multiplies_actions:
        verbs, nouns = (map(str, columns[f"predicted_{part}"]) for part in ("verb", "noun"))
        columns["predicted_action"] = list(map(action_name, verbs, nouns))
        columns["action_score"] = (scores["verb"].max(axis=1) * scores["noun"].max(axis=1)).round(6)
    return columns
