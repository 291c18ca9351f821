"""Each clip has exactly one class."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from heads.intervals import Statistic
from heads.tasks.base import Metrics, Scores, Task
from stores.manifest import Entry


class SingleLabel(Task):
    kind = "single-label"
    main_metric_name = "balanced accuracy"
    class_means = ("balanced_accuracy",)

    def _measure(self, entries: Sequence[Entry], scores: Scores) -> Metrics:
        truth = self.targets(entries)["label"].numpy()
        is_right = scores["label"].argmax(axis=1) == truth
        recalls = [is_right[truth == index].mean() for index in np.unique(truth)]
        return {"accuracy": float(is_right.mean()), "balanced_accuracy": float(np.mean(recalls))}

    def headline_statistic(self, entries: Sequence[Entry], scores: Scores) -> Statistic:
        truth = self.truth(entries, "label")
        # Sparse, so that a resample's cost does not grow with the number of classes.
        tables = [csr_array(t) for t in (truth & self.decisions(scores["label"]), truth)]

        def statistic(counts: NDArray[np.float32]) -> dict[str, NDArray[np.floating]]:
            right, total = ((counts @ table).astype(float) for table in tables)
            return {
                "accuracy": right.sum(axis=1) / total.sum(axis=1),
                "balanced_accuracy": (right / total.clip(1)).sum(axis=1) / (total > 0).sum(axis=1),
            }

        return statistic

    def main_metric(self, metrics: Metrics) -> float:
        return metrics["balanced_accuracy"]
