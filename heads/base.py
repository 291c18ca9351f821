"""What a head is: a module that owns its loss and its default recipe."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from heads.recipe import Recipe
from heads.tasks import Task
from stores.errors import SettingsError
from stores.manifest import Entry

Tensors = dict[str, Tensor]

# How the VideoGraph authors' code trains their model and its baselines.
AUTHORS_RECIPE = {
    "optimizer": "adam",
    "learning_rate": 0.01,
    "adam_epsilon": 1e-4,
    "weight_decay": 0,
    "schedule": "constant",
    "batch_size": 16,
    "epochs": 100,
}


@dataclass(frozen=True)
class Batch:
    features: Tensor  # clips x segments x height x width x channels
    positions: Tensor  # clips x segments: where in its clip each segment lies, from 0 to 1
    targets: Tensors


class Head(nn.Module):
    """A subclass defines `classify`; everything else has a default.

    `Settings` extends `Recipe` with the head's own fields. `presets` are named sets of settings.
    """

    Settings: ClassVar[type[Recipe]] = Recipe
    presets: ClassVar[Mapping[str, Mapping[str, object]]] = {}
    summary: ClassVar[str] = ""
    # The most clips that an automatic batch size may come to.
    largest_batch = 32

    def __init__(self, settings: Any, task: Task, row_shape: Sequence[int]) -> None:
        """`row_shape` is the store's: segments, height, width and channels."""
        super().__init__()
        self.settings, self.task = settings, task
        self.segments: int = min(settings.segments, row_shape[0])

    def reduce(self, features: Tensor) -> Tensor:
        """Fixed work on one clip's stored features. Its result is what is kept in memory."""
        return features

    def prepare(self, entries: Sequence[Entry], sample: Callable[[], Tensor]) -> None:
        """Look at the training set before the first step. `sample()` gives some of its clips."""

    def embed(self, features: Tensor) -> Tensor:
        """Learned work on each segment alone. Evaluation does it once for all its draws."""
        return features

    def classify(self, embedded: Tensor) -> Tensors:
        """Logits for each of the task's outputs, and anything else that the loss needs."""
        raise NotImplementedError

    def forward(self, features: Tensor) -> Tensors:
        return self.classify(self.embed(features))

    def targets(self, entries: Sequence[Entry]) -> Tensors:
        return self.task.targets(entries)

    def loss(self, outputs: Tensors, batch: Batch, class_weights: Tensors) -> Tensor:
        return self.task.loss(outputs, batch.targets, class_weights)

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": list(self.parameters())}]

    def observe(self) -> tuple[dict[str, float], Tensor | None]:
        """After each epoch: figures for the history, and a tensor whose course is worth keeping."""
        return {}, None


class Standardiser(nn.Module):
    """Centres and scales each channel by the training set's statistics, once it is fitted."""

    # A share of the mean variance, added so that a rarely active channel is not blown up.
    VARIANCE_FLOOR = 0.1

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.mean, self.scale = nn.Buffer(torch.zeros(channels)), nn.Buffer(torch.ones(channels))

    def fit(self, sample: Tensor) -> None:
        variance, mean = torch.var_mean(sample.flatten(end_dim=-2), dim=0)
        self.mean.copy_(mean)
        self.scale.copy_((variance + self.VARIANCE_FLOOR * variance.mean() + 1e-12).rsqrt())

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) * self.scale


class Outputs(nn.Module):
    """A linear layer that gives the logits of each of the task's outputs."""

    def __init__(self, inputs: int, task: Task) -> None:
        super().__init__()
        self._widths = {output: len(names) for output, names in task.classes.items()}
        self.linear = nn.Linear(inputs, sum(self._widths.values()))

    def forward(self, x: Tensor) -> Tensors:
        logits = self.linear(x).split(list(self._widths.values()), dim=1)
        return dict(zip(self._widths, logits, strict=True))


class Classifier(nn.Sequential):
    """Two layers with a batch norm between them."""

    def __init__(
        self, inputs: int, hidden: int, task: Task, dropout: tuple[float, float], leak: float = 0.0
    ) -> None:
        super().__init__(
            nn.Dropout(dropout[0]),
            nn.Linear(inputs, hidden),
            nn.BatchNorm1d(hidden),
            nn.LeakyReLU(leak),
            nn.Dropout(dropout[1]),
            Outputs(hidden, task),
        )


def pool_space(features: Tensor, grid: int) -> Tensor:
    """Max-pool segments x height x width x channels as `longact extract --grid` does."""
    if grid > features.shape[1]:
        raise SettingsError(f"grid is {grid}, but the store's maps are {features.shape[1]} wide")
    if grid == features.shape[1]:
        return features
    if grid == 1:
        return features.amax(dim=(1, 2), keepdim=True)
    return F.adaptive_max_pool2d(features.movedim(-1, 1), grid).movedim(1, -1).contiguous()
