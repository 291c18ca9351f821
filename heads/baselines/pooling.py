"""The backbone alone: a linear classifier over features averaged across time and space."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from heads.base import Head, Outputs, Tensors
from heads.recipe import WITH_LINEAR_PATH, Recipe, number
from heads.tasks import Task


@dataclass(frozen=True, kw_only=True)
class PoolingSettings(Recipe):
    learning_rate: float = number(1e-2, 1e-12)


class AveragePooling(Head):
    Settings = PoolingSettings
    summary = "a linear classifier over averaged features; blind to order"
    presets = {"default": WITH_LINEAR_PATH, "plain": {}}

    def __init__(self, settings: PoolingSettings, task: Task, row_shape: Sequence[int]) -> None:
        super().__init__(settings, task, row_shape)
        self.standardise = nn.BatchNorm1d(row_shape[-1], eps=1e-3, affine=False)
        self.outputs = Outputs(row_shape[-1], task)

    def reduce(self, features: Tensor) -> Tensor:
        return features.mean(dim=(1, 2), keepdim=True, dtype=torch.float32)

    def classify(self, embedded: Tensor) -> Tensors:
        return self.outputs(self.standardise(embedded.mean(dim=(1, 2, 3))))
