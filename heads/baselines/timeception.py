"""Timeception (Hussein, Gavves and Smeulders, 2019), as the VideoGraph authors' baseline."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from heads.base import Head, Tensors
from heads.convolutions import ChannelNorm, Depthwise, Pointwise
from heads.layers import Classifier
from heads.recipe import AUTHORS_RECIPE, Recipe, number
from heads.tasks import Task
from stores.errors import SettingsError

GROUPS = 8
DILATIONS = (1, 2, 3)
BRANCHES = len(DILATIONS) + 2
GROWTH = 1.25


@dataclass(frozen=True, kw_only=True)
class TimeceptionSettings(Recipe):
    layers: int = number(3, 1, 8)


class TimeceptionLayer(nn.Module):
    """Takes clips x time x grid cells x channels. Halves the time and adds 25% more channels."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.branch_width = int(GROWTH * inputs / (GROUPS * BRANCHES))
        if inputs % GROUPS or not self.branch_width:
            raise SettingsError(
                f"Timeception needs 32 channels or more, in a multiple of 8, not {inputs}"
            )
        # One grouped convolution holds all the 1x1 ones, and each branch covers all the groups.
        across_groups = GROUPS * self.branch_width
        self.outputs = BRANCHES * across_groups
        self.narrow = Pointwise(inputs, self.outputs, groups=GROUPS)
        self.temporal = nn.ModuleList(Depthwise(across_groups, 3, 1, d) for d in DILATIONS)
        self.norm = ChannelNorm(self.outputs)

    def forward(self, x: Tensor) -> Tensor:
        narrowed = self.narrow(x).unflatten(-1, (GROUPS, BRANCHES, -1))
        plain, *convolved, pooled = (branch.flatten(-2) for branch in narrowed.unbind(-2))
        branches = [
            plain,
            *(conv(branch) for conv, branch in zip(self.temporal, convolved, strict=True)),
            torch.maximum(pooled, torch.cat([pooled[:, 1:], pooled[:, -1:]], dim=1)),
        ]
        # Joined with the groups innermost, which is the paper's channel shuffle.
        shuffled = torch.stack([b.unflatten(-1, (GROUPS, -1)).mT for b in branches], dim=-3)
        y = self.norm(shuffled.flatten(-3))
        if (pairs := y.shape[1] // 2) > 0:
            y = torch.maximum(y[:, 0 : 2 * pairs : 2], y[:, 1 : 2 * pairs : 2])
        return y.relu()


class Timeception(Head):
    Settings = TimeceptionSettings
    summary = "grouped, multi-scale temporal convolutions"
    presets = {"authors": AUTHORS_RECIPE}

    def __init__(self, settings: TimeceptionSettings, task: Task, row_shape: Sequence[int]) -> None:
        super().__init__(settings, task, row_shape)
        width, self.layers = row_shape[-1], nn.ModuleList()
        for _ in range(settings.layers):
            self.layers.append(layer := TimeceptionLayer(width))
            width = layer.outputs
        self.classifier = Classifier(width, 512, task, dropout=(0.5, 0.25), leak=0.2)

    def classify(self, embedded: Tensor) -> Tensors:
        x = embedded.flatten(2, 3)
        for layer in self.layers:
            if x.shape[2] > 1:
                x = torch.cat([x, x.amax(dim=2, keepdim=True), x.mean(dim=2, keepdim=True)], dim=2)
            x = layer(x)
        return self.classifier(x.amax(dim=(1, 2)))
