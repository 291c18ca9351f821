"""Each clip has exactly one class."""

from collections.abc import Sequence

import numpy as np

from heads.tasks.base import Metrics, Scores, Task
from stores.manifest import Entry


class SingleLabel(Task):
    kind = "single-label"
    main_metric_name = "balanced accuracy"

    def _measure(self, entries: Sequence[Entry], scores: Scores) -> Metrics:
        truth = self.targets(entries)["label"].numpy()
        is_right = scores["label"].argmax(axis=1) == truth
        recalls = [is_right[truth == index].mean() for index in np.unique(truth)]
        return {"accuracy": float(is_right.mean()), "balanced_accuracy": float(np.mean(recalls))}

    def main_metric(self, metrics: Metrics) -> float:
        return metrics["balanced_accuracy"]
