"""Node attention, graph embedding layers and a classifier."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from heads.base import Tensors
from heads.layers import Classifier, Standardiser, pool_space
from heads.recipe import AUTHORS_RECIPE, WITH_LINEAR_PATH, number
from heads.tasks import Task
from heads.videograph.factorised import FirstGraphEmbedding, embed_attention
from heads.videograph.layers import KERNEL, POOL, GraphEmbedding
from heads.videograph.nodes import NodeHead, NodeSettings
from stores.manifest import Entry


@dataclass(frozen=True, kw_only=True)
class VideoGraphSettings(NodeSettings):
    grid: int = number(1, 1)
    layers: int = number(2, 1, 8)
    channels: int | None = number(None, 1, 16384)  # None: as many as the features have
    max_channels: int | None = number(None, 1, 16384)  # a limit on that automatic choice
    hidden: int = number(512, 1, 65536)
    dropout: float = number(0.25, 0, 0.99)
    # I3D features are large and non-negative: without this the sigmoid saturates.
    normalise_attention: bool = True


class VideoGraph(NodeHead):
    Settings = VideoGraphSettings
    summary = "node attention and graph embedding, as in the VideoGraph paper, and a linear path"
    presets = {
        "default": {**WITH_LINEAR_PATH, "linear_terms": 4, "max_channels": 128},
        "paper": {
            "optimizer": "sgd",
            "learning_rate": 0.1,
            "momentum": 0.9,
            "weight_decay": 1e-5,
            "schedule": "constant",
            "batch_size": 32,
            "epochs": 500,
        },
        "authors": {"head": "videograph-authors", **AUTHORS_RECIPE},
        "plain": {},  # the paper's network alone, with longact's recipe
    }

    def __init__(self, settings: VideoGraphSettings, task: Task, row_shape: Sequence[int]) -> None:
        super().__init__(settings, task, row_shape)
        features = row_shape[-1]
        width = settings.channels or min(features, settings.max_channels or features)
        self.standardise = Standardiser(features)
        self.node_layer = nn.Linear(features, features)
        self.attention_norm = (
            nn.BatchNorm1d(settings.nodes) if settings.normalise_attention else nn.Identity()
        )
        self.first_layer = FirstGraphEmbedding(features, width)
        self.later_layers = nn.Sequential(
            *(GraphEmbedding(width, width) for _ in range(settings.layers - 1))
        )
        nodes_left = settings.nodes
        for _ in range(settings.layers):
            nodes_left //= min(POOL, nodes_left)
        self.classifier = Classifier(
            nodes_left * width, settings.hidden, task, (settings.dropout,) * 2
        )
        if settings.grid > 1:
            self.largest_batch = 8  # each cell of the grid is a graph of its own
        if settings.linear and self.segments < KERNEL:
            self.batches_in_epoch = 4  # for such short clips, a larger batch costs little more
        if settings.linear and self.segments == 1:
            self.fewest_epochs = 1  # with no order to learn, the linear path nearly always wins

    def reduce(self, features: Tensor) -> Tensor:
        return pool_space(features, self.settings.grid)

    def prepare(self, entries: Sequence[Entry], sample: Callable[[], Tensor]) -> None:
        if self.settings.normalise_attention:
            self.standardise.fit(sample())
        super().prepare(entries, lambda: self.embed(sample()))

    def embed(self, features: Tensor) -> Tensor:
        return self.standardise(features)

    def concepts(self) -> Tensor:
        return self.node_layer(self.nodes)

    def attention(self, embedded: Tensor) -> Tensor:
        return self._attend(embedded, self.concepts())

    def activations(self, embedded: Tensor) -> Tensor:
        graphs = self._first_graphs(embedded)
        for layer in self.later_layers[:-1]:
            graphs = layer(graphs)
        if self.later_layers:
            graphs = self.later_layers[-1].normed(graphs).relu()  # type: ignore[operator]
        return graphs.unflatten(0, (len(embedded), -1))

    def classify(self, embedded: Tensor) -> Tensors:
        graphs = self.later_layers(self._first_graphs(embedded)).unflatten(0, (len(embedded), -1))
        # The nodes are not averaged: that would hide which one responded, and slow the learning.
        return self.classifier(graphs.amax(dim=(1, 2)).flatten(1))

    def _attend(self, features: Tensor, concepts: Tensor) -> Tensor:
        logits = features @ concepts.T
        return self.attention_norm(logits.flatten(end_dim=-2)).view_as(logits).sigmoid()

    def _first_graphs(self, features: Tensor) -> Tensor:
        """A graph for each cell of each clip's grid: graphs x time x nodes x channels."""
        # The logits share a large offset, so half precision would lose their differences.
        with torch.autocast(features.device.type, enabled=False):
            concepts = self.concepts()
            alpha = self._attend(features, concepts).movedim(1, 3).flatten(end_dim=2)
        return embed_attention(self.first_layer, alpha, concepts)
