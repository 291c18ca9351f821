"""Weighing the logits of a head and of its linear path, so that scores are probabilities."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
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
        found = minimize(loss_and_gradient, zeros, jac=True, bounds=[(-20, 10)] * len(zeros))
        return calibration(torch.tensor(found.x, dtype=torch.float32))

    def main_metric(self, logits: PathLogits) -> float:
        scores = self._task.scores(self.calibrate(logits).apply(self._task, logits))
        as_arrays = {output: values.numpy() for output, values in scores.items()}
        return self._task.main_metric(self._task.measure(self._entries, as_arrays))

    def clearly_prefers(
        self, logits: PathLogits, to: PathLogits, confidence: float = UPPER_QUANTILE
    ) -> bool:
        """Whether `logits` have a lower loss by more than chance, once both are calibrated."""
        new, old = (self._losses(self.calibrate(each), each) for each in (logits, to))
        return is_clear_gain((old - new).numpy(), self._groups, confidence)

    def improves(
        self, logits: PathLogits, on: PathLogits, confidence: float = UPPER_QUANTILE
    ) -> bool:
        """Whether `logits` give better answers, and not only surer ones, by more than chance."""
        is_ahead = self.main_metric(logits) > self.main_metric(on)
        return is_ahead and self.clearly_prefers(logits, on, confidence)

    def beats_guessing(self, logits: PathLogits) -> bool:
        """Whether `logits` clearly say more than how frequent each class is."""
        frequencies = self._task.frequencies(self._entries)
        return self.clearly_prefers(logits, to={LINEAR: self._task.logits(frequencies)})

    def _losses(self, calibration: Calibration, logits: PathLogits) -> Tensor:
        calibrated = calibration.apply(self._task, logits)
        return self._task.clip_losses(calibrated, self._targets, self._class_weights)
