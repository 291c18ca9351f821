"""A small transformer over time. Neither the VideoGraph nor the state paper has this baseline."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from heads.base import Head, Outputs, Tensors
from heads.convolutions import ChannelNorm
from heads.layers import pool_space
from heads.recipe import Recipe, number
from heads.tasks import Task
from stores.errors import SettingsError

ATTENTION_HEADS = 4


@dataclass(frozen=True, kw_only=True)
class TransformerSettings(Recipe):
    channels: int = number(128, ATTENTION_HEADS, 16384)
    layers: int = number(2, 1, 24)
    dropout: float = number(0.1, 0, 0.99)


class TemporalTransformer(Head):
    Settings = TransformerSettings
    summary = "a small transformer over the segments"

    def __init__(self, settings: TransformerSettings, task: Task, row_shape: Sequence[int]) -> None:
        super().__init__(settings, task, row_shape)
        width = settings.channels
        if width % ATTENTION_HEADS:
            raise SettingsError(f"channels must be a multiple of {ATTENTION_HEADS}, not {width}")
        self.tokens = nn.Sequential(ChannelNorm(row_shape[-1]), nn.Linear(row_shape[-1], width))
        # A positional encoding of low frequencies, from which a few videos can teach "early".
        centres = (torch.arange(self.segments) + 0.5) / self.segments
        self.places = nn.Buffer(
            torch.cos(torch.pi * centres[:, None] * (1 + torch.arange(width) % 8))
        )
        block = nn.TransformerEncoderLayer(
            width, ATTENTION_HEADS, 4 * width, settings.dropout, batch_first=True, norm_first=True
        )
        self.encoder = nn.TransformerEncoder(
            block, settings.layers, nn.LayerNorm(width), enable_nested_tensor=False
        )
        self.outputs = Outputs(width, task)

    def reduce(self, features: Tensor) -> Tensor:
        return pool_space(features, 1)

    def classify(self, embedded: Tensor) -> Tensors:
        return self.outputs(
            self.encoder(self.tokens(embedded[:, :, 0, 0]) + self.places).mean(dim=1)
        )
