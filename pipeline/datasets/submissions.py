"""The files that the benchmarks' evaluation servers and scripts take."""

import json
import logging
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heads.evaluation import Evaluation, assess
from heads.run import Run
from heads.tasks import Task
from heads.tasks.verb_noun import EPIC_100_CLASSES
from stores.errors import RunError, SettingsError
from stores.files import PathName, refuse_foreign_file, replacing
from stores.location import Where
from stores.spec import FeatureSpec

CHALLENGES = ("epic55", "epic100", "charades")
ACTIONS_KEPT = 100
# A line of 157 scores, or a zip file that starts with one of the challenges' files.
SIGNATURE = rb"\w+( [\d.e-]+){157}\n|PK\x03\x04.{26}(seen|test)\.json"

log = logging.getLogger("longact")


def write_submission(
    run: PathName,
    out: PathName,
    challenge: str,
    *,
    supervision: Mapping[str, int] | None = None,
    store: Where | None = None,
    with_stores: Sequence[Where] = (),
    device: str = "auto",
) -> int:
    """Write a run's test scores in a benchmark's official form, and give the number of clips.

    Args:
        run: The folder of a run that was trained on the benchmark's manifest.
        out: The file to write.
        challenge: "epic55", "epic100" or "charades".
        supervision: Any of EPIC-100's levels "sls_pt", "sls_tl" and "sls_td".
        store: The store of the features, instead of the run's own.
        with_stores: The stores to join to it, instead of the run's own.
        device: "auto", "cpu", "cuda" or "cuda:N".
    """
    if challenge not in CHALLENGES:
        choices = ", ".join(CHALLENGES)
        raise SettingsError(f"no challenge is named '{challenge}'; choose from: {choices}")
    opened = Run(run)
    (evaluation,) = assess(opened, store=store, with_stores=with_stores, device=device)
    write_scores(challenge, evaluation, opened.spec, Path(out), supervision)
    return len(evaluation.entries)


def write_scores(
    challenge: str,
    evaluation: Evaluation,
    spec: FeatureSpec,
    path: Path,
    supervision: Mapping[str, int] | None = None,
) -> None:
    if supervision and challenge != "epic100":
        raise SettingsError("only epic100 has supervision levels")
    if skipped := evaluation.metrics.get("skipped_clips"):
        raise RunError(f"a submission needs every test clip, and the store lacks {skipped}")
    refuse_foreign_file(path, "a submission", SIGNATURE)
    with replacing(path) as partial:
        if challenge == "charades":
            _charades(evaluation, partial)
        elif challenge == "epic55":
            _epic55(evaluation, partial)
        else:
            _epic100(evaluation, spec, supervision or {}, partial)


def _charades(evaluation: Evaluation, path: Path) -> None:
    _require_classes(evaluation.task, "charades", {"label": 157})
    rows = zip(evaluation.entries, evaluation.scores["label"].tolist(), strict=True)
    lines = (" ".join([entry.clip.id, *map(repr, scores)]) for entry, scores in rows)
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def _epic55(evaluation: Evaluation, path: Path) -> None:
    task = evaluation.task
    _require_classes(task, "epic55", {"verb": 125, "noun": 352})
    results = _verbs_and_nouns(evaluation)
    # Without these, the server multiplies the verb and noun probabilities instead.
    if len(task.classes["action"]) >= ACTIONS_KEPT:
        pairs = (name.split("|") for name in task.classes["action"])
        keys = [
            f"{task.class_indices['verb'][v]},{task.class_indices['noun'][n]}" for v, n in pairs
        ]
        for result, logits in zip(results.values(), _logits(evaluation, "action"), strict=True):
            result["action"] = {keys[a]: logits[a] for a in np.argsort(-logits)[:ACTIONS_KEPT]}
    files = {
        f"{subset}.json": {
            e.clip.id: results[e.clip.id] for e in evaluation.entries if e.subset == subset
        }
        for subset in ("seen", "unseen")
    }
    if not all(files.values()):
        raise RunError("an epic55 submission needs clips of both subsets, seen and unseen")
    _zip(path, {"version": "0.1"}, files)


def _epic100(
    evaluation: Evaluation, spec: FeatureSpec, given: Mapping[str, int], path: Path
) -> None:
    _require_classes(evaluation.task, "epic100", EPIC_100_CLASSES)
    saw_video = spec.burst_frames > 1 and not spec.backbone.endswith("imagenet")
    # The defaults declare pre-training on public images (1) or video (2), labels with start and
    # stop times (3), and training on the train split (3).
    levels = {"sls_pt": 2 if saw_video else 1, "sls_tl": 3, "sls_td": 3, **given}
    for name in sorted(levels.keys() - given.keys()):
        log.warning(
            "Declaring %s as %d; set it with --%s", name, levels[name], name.replace("_", "-")
        )
    _zip(path, {"version": "0.2", **levels}, {"test.json": _verbs_and_nouns(evaluation)})


def _require_classes(task: Task, dataset: str, counts: Mapping[str, int]) -> None:
    if any(len(task.listed.names(kind)) != count for kind, count in counts.items()):
        raise RunError(f"the run was not trained on a manifest made with --dataset {dataset}")


def _logits(evaluation: Evaluation, output: str) -> NDArray[np.float64]:
    """Log-probabilities, which the server's softmax turns back into the probabilities."""
    return np.log(evaluation.scores[output].clip(1e-300)).round(5)


def _verbs_and_nouns(evaluation: Evaluation) -> dict[str, dict[str, Any]]:
    results: dict[str, dict[str, Any]] = {entry.clip.id: {} for entry in evaluation.entries}
    for output in ("verb", "noun"):
        for result, row in zip(results.values(), _logits(evaluation, output).tolist(), strict=True):
            result[output] = dict(enumerate(row))
    return results


def _zip(path: Path, header: Mapping[str, object], files: Mapping[str, object]) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, results in files.items():
            content = {**header, "challenge": "action_recognition", "results": results}
            archive.writestr(name, json.dumps(content))
