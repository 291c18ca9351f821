"""ActionVLAD (Girdhar et al., 2017), at the sizes of the VideoGraph authors' baseline."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from heads.base import Head, Tensors
from heads.convolutions import ChannelNorm, Pointwise
from heads.layers import Classifier
from heads.recipe import AUTHORS_RECIPE, Recipe, number
from heads.tasks import Task


@dataclass(frozen=True, kw_only=True)
class ActionVladSettings(Recipe):
    channels: int = number(512, 1, 16384)
    clusters: int = number(32, 1, 4096)


class ActionVlad(Head):
    Settings = ActionVladSettings
    summary = "residuals from learned clusters, summed over time and space; blind to order"
    presets = {"authors": AUTHORS_RECIPE}

    def __init__(self, settings: ActionVladSettings, task: Task, row_shape: Sequence[int]) -> None:
        super().__init__(settings, task, row_shape)
        width, clusters = settings.channels, settings.clusters
        self.narrow = nn.Sequential(Pointwise(row_shape[-1], width), ChannelNorm(width), nn.ReLU())
        self.assign = nn.Linear(width, clusters)
        nn.init.normal_(self.assign.weight, std=width**-0.5)
        self.centres = nn.Parameter(torch.randn(clusters, width) * width**-0.5)
        self.classifier = Classifier(clusters * width, 256, task, dropout=(0.5, 0.25), leak=0.2)

    def embed(self, features: Tensor) -> Tensor:
        return self.narrow(features)

    def classify(self, embedded: Tensor) -> Tensors:
        vectors = embedded.flatten(1, 3)
        assignments = self.assign(vectors).softmax(dim=-1)
        residuals = assignments.mT @ vectors - assignments.sum(dim=1)[..., None] * self.centres
        return self.classifier(F.normalize(F.normalize(residuals, dim=-1).flatten(1), dim=-1))
