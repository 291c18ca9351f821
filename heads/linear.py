"""The linear path: logistic regression on a few numbers for each channel of a clip."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from heads.base import Tensors
from heads.tasks import Task

MAX_ITERATIONS = 200


@dataclass(frozen=True)
class LinearPath:
    """Its inputs are clips' profiles, as clips x terms x channels."""

    weight: Tensor  # terms x channels x the classes of all the outputs
    bias: Tensor

    @classmethod
    def fit(
        cls,
        task: Task,
        profiles: Tensor,
        targets: Tensors,
        class_weights: Tensors,
        penalty: float,
        whitening: Tensor | None = None,
    ) -> Self:
        """Fit to the standardised means or, given `whitening`, to all the terms after it.

        `penalty` is 1 / C, in scikit-learn's terms.
        """
        if whitening is None:
            profiles = profiles[:, :1]
            whitening = standardisation(profiles[:, 0])[1].diag()
        whitening = whitening.to(profiles.device)
        centre = profiles.mean(dim=0)
        inputs = (profiles - centre) @ whitening
        width = sum(map(len, task.classes.values()))
        path = cls(inputs.new_zeros(*centre.shape, width), inputs.new_zeros(width))

        def objective() -> Tensor:
            losses = task.clip_losses(path.logits(task, inputs), targets, class_weights)
            return (losses.sum() + penalty / 2 * path.weight.square().sum()) / len(inputs)

        minimise(objective, [path.weight, path.bias])
        weight = whitening @ path.weight
        return cls(weight.cpu(), (path.bias - torch.tensordot(centre, weight)).cpu())

    def logits(self, task: Task, profiles: Tensor) -> Tensors:
        logits = torch.tensordot(profiles[:, : len(self.weight)], self.weight) + self.bias
        widths = [len(names) for names in task.classes.values()]
        return dict(zip(task.classes, logits.split(widths, dim=1), strict=True))


def slow_whitening(sequences: Iterable[Tensor], profiles: Tensor) -> Tensor:
    """A channels x channels matrix that damps what changes from one segment to the next.

    Such flicker says little about an activity, and a model that leans on it fails on new footage.
    `sequences` are some clips' segments x channels. The matrix gives `profiles` as much variance
    as standardised means have, so that one penalty suits both.
    """
    scale = standardisation(profiles[:, 0])[1]
    changes = torch.cat([sequence.float().diff(dim=0) for sequence in sequences]) * scale
    covariance = changes.T @ changes
    # Adding the mean variance keeps the directions that hardly change from being blown up.
    shrunk = covariance / (covariance.diag().mean() + 1e-20) + torch.eye(len(scale))
    whitening = scale[:, None] * torch.linalg.cholesky(shrunk, upper=True).inverse()
    spread = (profiles @ whitening).var(dim=0).sum() / len(scale)
    return whitening * (spread + 1e-20).rsqrt()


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
