"""The linear path: logistic regression on each clip's features, averaged over time and space."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from heads.base import Tensors
from heads.tasks import Task

MAX_ITERATIONS = 200


@dataclass(frozen=True)
class LinearPath:
    weight: Tensor  # channels x the classes of all the outputs
    bias: Tensor

    @classmethod
    def fit(
        cls, task: Task, means: Tensor, targets: Tensors, class_weights: Tensors, penalty: float
    ) -> Self:
        """Fit to standardised features. `penalty` is 1 / C, in scikit-learn's terms."""
        centre, scale = standardisation(means)
        standardised = (means - centre) * scale
        width = sum(map(len, task.classes.values()))
        path = cls(means.new_zeros(means.shape[1], width), means.new_zeros(width))

        def objective() -> Tensor:
            losses = task.clip_losses(path.logits(task, standardised), targets, class_weights)
            return (losses.sum() + penalty / 2 * path.weight.square().sum()) / len(means)

        minimise(objective, [path.weight, path.bias])
        weight = path.weight * scale[:, None]
        return cls(weight, path.bias - centre @ weight)

    def logits(self, task: Task, means: Tensor) -> Tensors:
        widths = [len(names) for names in task.classes.values()]
        logits = torch.addmm(self.bias, means, self.weight).split(widths, dim=1)
        return dict(zip(task.classes, logits, strict=True))


def standardisation(vectors: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean, and the factor that gives it unit variance."""
    variance, mean = torch.var_mean(vectors, dim=0, correction=0)
    # The floor keeps a channel that is nearly constant in training from being blown up.
    return mean, (variance + 1e-3 * variance.median() + 1e-6 * mean.square() + 1e-20).rsqrt()


def minimise(objective: Callable[[], Tensor], parameters: Sequence[Tensor]) -> None:
    """Minimise a smooth function with L-BFGS, changing `parameters` in place."""
    optimizer = torch.optim.LBFGS(
        [parameter.requires_grad_() for parameter in parameters],
        max_iter=MAX_ITERATIONS,
        tolerance_change=1e-6,
        history_size=10,
        line_search_fn="strong_wolfe",
    )

    def evaluate() -> Tensor:
        optimizer.zero_grad()
        (value := objective()).backward()
        return value.detach()

    optimizer.step(evaluate)
    for parameter in parameters:
        parameter.requires_grad_(False)
