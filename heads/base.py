"""The base class of heads. A head defines its network, its loss and its default settings."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from heads.recipe import Recipe
from heads.tasks import Batch, Task
from stores.manifest import Entry, TaskKind

Tensors = dict[str, Tensor]


def concatenated(parts: Sequence[Tensors]) -> Tensors:
    return {output: torch.cat([part[output] for part in parts]) for output in parts[0]}


class Head(nn.Module):
    """A network from a clip's features to its logits. A subclass defines `classify`.

    Everything else has a default. `Settings` extends `Recipe` with the head's own fields, and
    `presets` are named sets of settings.

    Args:
        settings: An instance of the head's `Settings`.
        task: The kind of label, and the classes.
        row_shape: The shape of one clip's features: segments, height, width and channels.
    """

    Settings: ClassVar[type[Recipe]] = Recipe
    presets: ClassVar[Mapping[str, Mapping[str, object]]] = {}
    summary: ClassVar[str] = ""
    # The only kind of task that it learns. With None, the manifest's label columns decide.
    task_kind: ClassVar[TaskKind | None] = None
    # A batch size that is chosen automatically gives this many batches, up to a largest size.
    batches_in_epoch, largest_batch = 16, 32
    # The lower limit of the epochs when they are chosen automatically.
    fewest_epochs = 25

    def __init__(self, settings: Any, task: Task, row_shape: Sequence[int]) -> None:
        super().__init__()
        self.settings, self.task = settings, task
        self.segments: int = min(settings.segments, row_shape[0])

    def reduce(self, features: Tensor) -> Tensor:
        """Shrink one clip's stored features, without learning. The result is cached in memory."""
        return features

    def prepare(self, entries: Sequence[Entry], sample: Callable[[], Tensor]) -> None:
        """Look at the training set before the first step. `sample()` gives some of its clips."""

    def embed(self, features: Tensor) -> Tensor:
        """Apply the layers that see each segment alone. Evaluation's draws share the result."""
        return features

    def classify(self, embedded: Tensor) -> Tensors:
        """Logits for each of the task's outputs, and anything else that the loss needs."""
        raise NotImplementedError

    def forward(self, features: Tensor) -> Tensors:
        return self.classify(self.embed(features))

    def forward_batch(self, batch: Batch) -> Tensors:
        """The outputs in a training step. Override it to use the batch's times or mask."""
        return self(batch.features)

    def targets(self, entries: Sequence[Entry]) -> Tensors:
        return self.task.targets(entries)

    def loss(self, outputs: Tensors, batch: Batch, class_weights: Tensors) -> Tensor:
        return self.task.loss(outputs, batch.targets, class_weights)

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": list(self.parameters())}]

    def observe(self) -> tuple[dict[str, float], Tensor | None]:
        """Called after each epoch. Returns values for the history, and a tensor to snapshot."""
        return {}, None


class Outputs(nn.Module):
    """A linear layer that gives the logits of each of the task's outputs.

    Args:
        inputs: The width of its input.
        task: The task whose classes it scores.
    """

    def __init__(self, inputs: int, task: Task) -> None:
        super().__init__()
        self._widths = {output: len(names) for output, names in task.classes.items()}
        self.linear = nn.Linear(inputs, sum(self._widths.values()))

    def forward(self, x: Tensor) -> Tensors:
        logits = self.linear(x).split(list(self._widths.values()), dim=1)
        return dict(zip(self._widths, logits, strict=True))
