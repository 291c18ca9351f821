"""Weighing the logits of a head and of its linear path, so that scores are probabilities."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits
from torch import Tensor

from heads.base import Tensors
from heads.intervals import UPPER_QUANTILE, is_clear_gain
from heads.splits import group_numbers
from heads.tasks import Task
from stores.manifest import Entry

NETWORK, LINEAR = PATHS = "network", "linear"
# The standard deviation of the prior on each factor's logarithm and on the offset. With it, a few
# held-out clips that are all right cannot push the scores to certainty.
PRIOR_SPREAD = 1.0

PathLogits = Mapping[str, Tensors]
"""The logits of each path that takes part."""


@dataclass(frozen=True)
class Calibration:
    """Temperature scaling, with a factor for each path and an offset."""

    factors: Tensor  # outputs x PATHS
    offsets: Tensor  # for each output. It has no effect where exactly one class is right.

    @classmethod
    def neutral(cls, task: Task, paths: Sequence[str]) -> Self:
        """The mean of the paths' logits."""
        factors = torch.tensor([(path in paths) / len(paths) for path in PATHS])
        return cls(factors.repeat(len(task.classes), 1), torch.zeros(len(task.classes)))

    def weight_of(self, path: str) -> float:
        return self.factors[:, PATHS.index(path)].mean().item()

    def apply(self, task: Task, logits: PathLogits) -> Tensors:
        return {
            output: sum((factors[PATHS.index(p)] * logits[p][output] for p in logits), offset)
            for output, factors, offset in zip(
                task.classes, self.factors, self.offsets, strict=True
            )
        }


@dataclass(frozen=True)
class Trial:
    """How some paths fare on held-out clips, once they are calibrated."""

    calibration: Calibration
    main_metric: float
    losses: NDArray[np.floating]  # of each clip
    groups: NDArray[np.intp]

    @property
    def is_flawless(self) -> bool:
        """Whether nothing can improve on it."""
        return self.main_metric >= 1

    def has_clearly_less_loss(self, than: Self, confidence: float = UPPER_QUANTILE) -> bool:
        return is_clear_gain(than.losses - self.losses, self.groups, confidence)

    def improves(self, on: Self, confidence: float = UPPER_QUANTILE) -> bool:
        """Whether the answers are better, and not only surer, by more than chance."""
        return self.main_metric > on.main_metric and self.has_clearly_less_loss(on, confidence)


class HeldOut:
    """Clips with logits from models that did not learn from them."""

    def __init__(self, task: Task, entries: Sequence[Entry], class_weights: Tensors) -> None:
        self._task, self._entries, self._class_weights = task, entries, class_weights
        self._targets, self._groups = task.targets(entries), group_numbers(entries, fewest_videos=2)

    def __len__(self) -> int:
        return len(self._entries)

    def calibrate(self, logits: PathLogits) -> Calibration:
        """The calibration with the least log loss."""
        start = Calibration.neutral(self._task, list(logits))
        count = start.factors.numel()

        def calibration(values: Tensor) -> Calibration:
            log_factors = values[:count].view_as(start.factors)
            return Calibration(start.factors * log_factors.exp(), values[count:])

        def loss_and_gradient(point: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            values = torch.tensor(point, dtype=torch.float32, requires_grad=True)
            prior = values.square().sum() / (2 * PRIOR_SPREAD**2)
            loss = (self._losses(calibration(values), logits).sum() + prior) / len(self)
            return loss.item(), torch.autograd.grad(loss, values)[0].double().numpy()

        # Without bounds, a trial step can overflow where a path's logits are very large.
        zeros = np.zeros(count + len(start.offsets))
        with threadpool_limits(1, "blas"):  # SciPy's idle threads would spin against torch's
            found = minimize(loss_and_gradient, zeros, jac=True, bounds=[(-20, 10)] * len(zeros))
        return calibration(torch.tensor(found.x, dtype=torch.float32))

    def trial(self, logits: PathLogits) -> Trial:
        calibration = self.calibrate(logits)
        scores = self._task.scores(calibration.apply(self._task, logits))
        metrics = self._task.measure(self._entries, {o: s.numpy() for o, s in scores.items()})
        losses = self._losses(calibration, logits).numpy()
        return Trial(calibration, self._task.main_metric(metrics), losses, self._groups)

    def guessing(self) -> Trial:
        """The trial of knowing only how frequent each class is."""
        return self.trial({LINEAR: self._task.logits(self._task.frequencies(self._entries))})

    def _losses(self, calibration: Calibration, logits: PathLogits) -> Tensor:
        calibrated = calibration.apply(self._task, logits)
        return self._task.clip_losses(calibrated, self._targets, self._class_weights)
