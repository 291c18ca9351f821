"""How good a set of scores is, by each task's usual measures. All are fractions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import (
    accuracy_score,
    average_precision_score,
    precision_recall_fscore_support,
    recall_score,
)

from heads.tasks import Task, names_of
from stores.classes import action_name
from stores.manifest import Entry

Scores = Mapping[str, NDArray[np.float64]]
Metrics = dict[str, Any]


def measure(task: Task, entries: Sequence[Entry], scores: Scores) -> Metrics:
    """Over all the entries, which must be labelled, and over each subset of them."""
    metrics = _measure(task, entries, scores)
    for subset in sorted({entry.subset for entry in entries} - {""}):
        rows = [row for row, entry in enumerate(entries) if entry.subset == subset]
        part = {output: values[rows] for output, values in scores.items()}
        metrics.setdefault("subsets", {})[subset] = _measure(task, [entries[r] for r in rows], part)
    return metrics


def headline(task: Task, metrics: Metrics) -> float:
    """The one figure that a checkpoint is chosen by."""
    if task.kind == "verb-noun":
        return float(np.mean([metrics[output]["top1"] for output in task.classes]))
    return metrics["map" if task.is_multi_label else "balanced_accuracy"]


def _measure(task: Task, entries: Sequence[Entry], scores: Scores) -> Metrics:
    truth = {output: target.numpy() for output, target in task.targets(entries).items()}
    found: Metrics
    if task.kind == "verb-noun":
        found = {
            output: _ranked(task, entries, output, _best_names(task, output, scores))
            for output in task.classes
        }
    elif task.is_multi_label:
        found = _multi_label(truth["label"], scores["label"])
        if task.listed.tagged("label", "charades"):
            found["map_charades"] = _charades_map(truth["label"], scores["label"])
    else:
        found = _single_label(truth["label"], scores["label"].argmax(axis=1))
    return {"clips": len(entries), **found}


def _single_label(truth: NDArray[np.int64], predicted: NDArray[np.intp]) -> Metrics:
    return {
        "accuracy": accuracy_score(truth, predicted),
        # What balanced_accuracy_score gives, without its warnings about absent classes.
        "balanced_accuracy": recall_score(
            truth, predicted, labels=np.unique(truth), average="macro"
        ),
    }


def _multi_label(truth: NDArray[np.float32], scores: NDArray[np.float64]) -> Metrics:
    present = np.flatnonzero(truth.any(axis=0))
    total = float(sum(average_precision_score(truth[:, c], scores[:, c]) for c in present))
    return {
        "map": total / max(1, len(present)),
        "map_all_classes": total / truth.shape[1],
        "classes_without_positives": truth.shape[1] - len(present),
    }


def _charades_map(truth: NDArray[np.float32], scores: NDArray[np.float64]) -> float:
    """The official rule: videos with no action rank last, and ties are not grouped."""
    ranking = np.argsort(
        np.where(truth.any(axis=1, keepdims=True), -scores, np.inf), axis=0, kind="stable"
    )
    hits = np.take_along_axis(truth, ranking, axis=0)[:, truth.any(axis=0)].astype(float)
    precision = hits.cumsum(axis=0) / np.arange(1, len(hits) + 1)[:, None]
    return float(((precision * hits).sum(axis=0) / hits.sum(axis=0)).mean()) if hits.size else 0.0


def _top(scores: NDArray[np.float64]) -> NDArray[np.intp]:
    return np.argsort(-scores, axis=1, kind="stable")[:, :5]


def _best_names(task: Task, output: str, scores: Scores) -> list[list[str]]:
    """Each clip's five best classes, the best first."""
    if output != "action" or not task.multiplies_actions:
        return [[task.classes[output][number] for number in row] for row in _top(scores[output])]
    # The five best products lie among those of the five best verbs and the five best nouns.
    verbs, nouns = (_best_names(task, part, scores) for part in ("verb", "noun"))
    of_verbs, of_nouns = (np.sort(scores[part])[:, :-6:-1] for part in ("verb", "noun"))
    products = (of_verbs[:, :, None] * of_nouns[:, None]).reshape(len(verbs), -1)
    return [
        [action_name(v[pair // len(n)], n[pair % len(n)]) for pair in pairs]
        for v, n, pairs in zip(verbs, nouns, _top(products), strict=True)
    ]


def _ranked(task: Task, entries: Sequence[Entry], output: str, best: list[list[str]]) -> Metrics:
    """EPIC-KITCHENS' measures for verbs, nouns or actions."""
    # By name, since an action need not be among those that the head was trained on.
    true_names = [names_of(entry, output)[0] for entry in entries]
    hits = np.array(best) == np.array(true_names)[:, None]
    metrics = {"top1": float(hits[:, 0].mean()), "top5": float(hits.any(axis=1).mean())}

    if many_shot := sorted(task.listed.tagged(output, "many-shot").intersection(true_names)):
        predicted = [names[0] for names in best]
        precision, recall, *_ = precision_recall_fscore_support(
            true_names, predicted, labels=many_shot, average="macro", zero_division=0
        )
        metrics |= {"many_shot_precision": precision, "many_shot_recall": recall}

    tails = {p: task.listed.tagged(p, "tail") for p in ("verb", "noun") if output in (p, "action")}
    in_tail = [any(names_of(e, part)[0] in tail for part, tail in tails.items()) for e in entries]
    if any(in_tail):
        metrics["tail_top1"] = float(hits[in_tail, 0].mean())
    return metrics
