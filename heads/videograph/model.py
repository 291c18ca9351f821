"""Node attention, graph embedding layers and a classifier."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from heads.base import Classifier, Head, Tensors, pool_space
from heads.recipe import Recipe, number
from heads.tasks import Task
from heads.videograph.factorised import embed_attention
from heads.videograph.layers import GraphEmbedding
from heads.videograph.nodes import NodeInit, clustered_nodes, drawn_nodes
from stores.manifest import Entry


@dataclass(frozen=True, kw_only=True)
class VideoGraphSettings(Recipe):
    nodes: int = number(128, 1, 4096)
    node_init: NodeInit = "random"
    grid: int = number(1, 1)
    layers: int = number(2, 1, 8)
    channels: int | None = number(None, 1, 16384)  # None: as many as the features have
    hidden: int = number(512, 1, 65536)
    dropout: float = number(0.25, 0, 0.99)
    # I3D features are large and non-negative: without this the sigmoid saturates.
    normalise_attention: bool = True


class VideoGraph(Head):
    Settings = VideoGraphSettings
    summary = "node attention and graph embedding, as in the VideoGraph paper"
    presets: ClassVar[Mapping[str, Mapping[str, object]]] = {
        "paper": {
            "optimizer": "sgd",
            "learning_rate": 0.1,
            "momentum": 0.9,
            "weight_decay": 1e-5,
            "schedule": "constant",
            "batch_size": 32,
            "epochs": 500,
        }
    }

    def __init__(self, settings: VideoGraphSettings, task: Task, row_shape: Sequence[int]) -> None:
        super().__init__(settings, task, row_shape)
        features = row_shape[-1]
        width = settings.channels or features
        self.nodes = nn.Buffer(drawn_nodes(settings.node_init, settings.nodes, features))
        self.node_layer = nn.Linear(features, features)
        self.attention_norm = (
            nn.BatchNorm1d(settings.nodes) if settings.normalise_attention else nn.Identity()
        )
        self.first_layer = GraphEmbedding(features, width)
        self.later_layers = nn.Sequential(
            *(GraphEmbedding(width, width) for _ in range(settings.layers - 1))
        )
        self.classifier = Classifier(width, settings.hidden, task, (settings.dropout,) * 2)
        if settings.grid > 1:
            self.largest_batch = 8  # each cell of the grid is a graph of its own

    def reduce(self, features: Tensor) -> Tensor:
        return pool_space(features, self.settings.grid)

    def prepare(self, entries: Sequence[Entry], sample: Callable[[], Tensor]) -> None:
        if self.settings.node_init == "kmeans":
            self.nodes.copy_(clustered_nodes(sample(), len(self.nodes)))

    def concepts(self) -> Tensor:
        """The learned nodes: the paper's Y-hat."""
        return self.node_layer(self.nodes)

    def attention(self, features: Tensor, concepts: Tensor) -> Tensor:
        """The paper's alpha, as clips x time x height x width x nodes."""
        logits = features @ concepts.T
        return self.attention_norm(logits.flatten(end_dim=-2)).view_as(logits).sigmoid()

    def graphs(self, features: Tensor) -> Tensor:
        """The last layer's output, as clips x cells x time x nodes x channels."""
        # The logits share a large offset, beside which half precision would keep little.
        with torch.autocast(features.device.type, enabled=False):
            concepts = self.concepts()
            alpha = self.attention(features, concepts).movedim(1, 3).flatten(end_dim=2)
        graphs = self.later_layers(embed_attention(self.first_layer, alpha, concepts))
        return graphs.unflatten(0, (len(features), -1))

    def classify(self, embedded: Tensor) -> Tensors:
        return self.classifier(self.graphs(embedded).mean(dim=3).amax(dim=(1, 2)))
