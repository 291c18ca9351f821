"""Each clip has any number of classes, even none."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from torch import Tensor
from torch.nn import functional as F

from heads.intervals import Statistic
from heads.tasks.base import Answer, Metrics, Scores, Task, Thresholds
from stores.manifest import Entry


class MultiLabel(Task):
    kind = "multi-label"
    fewest_classes = 1
    is_exclusive = False
    main_metric_name = "mAP"
    class_metric_name = "average precision"
    class_means = ("map",)

    def targets(self, entries: Sequence[Entry]) -> dict[str, Tensor]:
        return {"label": self.multi_hot(entries, "label")}

    def loss(
        self,
        logits: Mapping[str, Tensor],
        targets: Mapping[str, Tensor],
        weights: Mapping[str, Tensor],
    ) -> Tensor:
        return super().loss(logits, targets, weights) / len(self.classes["label"])

    def clip_losses(
        self,
        logits: Mapping[str, Tensor],
        targets: Mapping[str, Tensor],
        weights: Mapping[str, Tensor],
    ) -> Tensor:
        return F.binary_cross_entropy_with_logits(
            logits["label"], targets["label"], pos_weight=weights.get("label"), reduction="none"
        ).sum(dim=1)

    def _balanced_weights(self, output: str, targets: Tensor) -> Tensor:
        positives = targets.sum(dim=0)
        return (len(targets) - positives).clamp_min(1) / positives.clamp_min(1)

    def _probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def _logits(self, probabilities: Tensor) -> Tensor:
        return probabilities.logit()

    def decisions(
        self, scores: NDArray[np.float64], thresholds: Thresholds | None = None
    ) -> NDArray[np.bool_]:
        """Every class that reaches its threshold or, without one, is more likely than not."""
        if thresholds is None:
            return scores > 0.5
        return np.where(np.isnan(thresholds), scores > 0.5, scores >= thresholds)

    def answer(
        self, output: str, scores: NDArray[np.float64], thresholds: Thresholds | None = None
    ) -> Answer:
        return Answer(self.decide(output, scores, thresholds), self._by_class(output, scores))

    def _measure(self, entries: Sequence[Entry], scores: Scores) -> Metrics:
        truth, values = self.truth(entries, "label"), scores["label"]
        present = np.flatnonzero(truth.any(axis=0)).tolist()
        total = sum((self.class_metric(truth, values, index) for index in present), 0.0)
        metrics = {
            "map": total / max(1, len(present)),
            "map_all_classes": total / truth.shape[1],
            "classes_without_positives": truth.shape[1] - len(present),
        }
        if self.listed.tagged("label", "charades"):
            metrics["map_charades"] = _charades_map(truth, values)
        return metrics

    def headline_statistic(self, entries: Sequence[Entry], scores: Scores) -> Statistic:
        columns = zip(self.truth(entries, "label").T, scores["label"].T, strict=True)
        rankings = [_Ranking(*column) for column in columns]

        def statistic(counts: NDArray[np.float32]) -> dict[str, NDArray[np.floating]]:
            by_clip = np.ascontiguousarray(counts.T)
            each = np.array([ranking.average_precisions(by_clip) for ranking in rankings])
            return {"map": np.nansum(each, axis=0) / np.isfinite(each).sum(axis=0).clip(1)}

        return statistic

    def baseline(self, entries: Sequence[Entry]) -> dict[str, float]:
        """The expected mAP of a random ranking, which exceeds a rare class's frequency."""
        count, positives = len(entries), self.truth(entries, "label").sum(axis=0)
        # The chance that any one clip that ranks above a positive is a positive too.
        others = (positives[positives > 0] - 1) / max(1, count - 1)
        expected = others + (1 - others) * np.mean(1 / np.arange(1, count + 1))
        return {"map": float(expected.sum() / max(1, len(expected)))}

    def main_metric(self, metrics: Metrics) -> float:
        return metrics["map"]

    def truth(self, entries: Sequence[Entry], output: str) -> NDArray[np.bool_]:
        return self.multi_hot(entries, output).bool().numpy()

    def class_metric(
        self, truth: NDArray[np.bool_], scores: NDArray[np.float64], number: int
    ) -> float:
        each_once = np.ones((len(truth), 1), np.float32)
        return float(_Ranking(truth[:, number], scores[:, number]).average_precisions(each_once)[0])

    def confusions(self, truth: NDArray[np.bool_], scores: NDArray[np.float64]) -> None:
        return None


class _Ranking:
    """One class's clips, by the first threshold that each meets. Positives' scores set those."""

    def __init__(self, truth: NDArray[np.bool_], scores: NDArray[np.float64]) -> None:
        negated = -scores
        thresholds = np.unique(negated[truth])

        def table(is_kept: NDArray[np.bool_]) -> coo_array:
            clips = np.flatnonzero(is_kept).astype(np.int32)
            first_met = np.searchsorted(thresholds, negated[clips]).astype(np.int32)
            ones = np.ones(len(clips), np.float32)
            return coo_array((ones, (first_met, clips)), (len(thresholds), len(scores)))

        # A clip that ranks below every positive changes no precision.
        self._tables = table(negated <= thresholds.max(initial=-np.inf)), table(truth)

    def average_precisions(self, counts: NDArray[np.float32]) -> NDArray[np.floating]:
        """One for each column of `counts`, which has a row for each clip. NaN without positives."""
        # SciPy drops the first axis of a product that has one row.
        drawn, hits = ((table @ counts).reshape(-1, counts.shape[1]) for table in self._tables)
        precision = hits.cumsum(axis=0, dtype=float) / drawn.cumsum(axis=0).clip(1)
        with np.errstate(invalid="ignore"):
            return (precision * hits).sum(axis=0) / hits.sum(axis=0)


def _charades_map(truth: NDArray[np.bool_], scores: NDArray[np.float64]) -> float:
    """Charades' official mAP: videos with no action rank last, and ties are not grouped."""
    ranking = np.argsort(
        np.where(truth.any(axis=1, keepdims=True), -scores, np.inf), axis=0, kind="stable"
    )
    hits = np.take_along_axis(truth, ranking, axis=0)[:, truth.any(axis=0)].astype(float)
    precision = hits.cumsum(axis=0) / np.arange(1, len(hits) + 1)[:, None]
    return float(((precision * hits).sum(axis=0) / hits.sum(axis=0)).mean()) if hits.size else 0.0
