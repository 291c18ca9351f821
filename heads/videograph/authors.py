"""VideoGraph as its authors released it, which differs from the paper's description."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from heads.base import Tensors
from heads.convolutions import ChannelNorm, Depthwise, Pointwise
from heads.layers import Classifier
from heads.recipe import number
from heads.tasks import Task
from heads.videograph.layers import KERNEL, pool_graphs
from heads.videograph.nodes import NodeHead, NodeSettings

LEAK = 0.2
MERGED_NODES = 4


@dataclass(frozen=True, kw_only=True)
class AuthorsSettings(NodeSettings):
    nodes: int = number(128, MERGED_NODES, 4096)


def _activated_norm(channels: int) -> nn.Sequential:
    return nn.Sequential(ChannelNorm(channels), nn.LeakyReLU(LEAK))


class AuthorsVideoGraph(NodeHead):
    Settings = AuthorsSettings
    summary = "VideoGraph as its authors released it"

    def __init__(self, settings: AuthorsSettings, task: Task, row_shape: Sequence[int]) -> None:
        super().__init__(settings, task, row_shape)
        width, nodes = row_shape[-1], settings.nodes
        self.per_place = nn.Sequential(Pointwise(width, width), _activated_norm(width))
        self.pooled_norm = ChannelNorm(width)
        self.keys = nn.Sequential(ChannelNorm(width), Pointwise(width, width))
        self.values = ChannelNorm(width)
        self.attention_norms = nn.Sequential(_activated_norm(nodes), ChannelNorm(nodes))
        self.attended_norm = _activated_norm(width)
        self.layers = nn.ModuleList(
            nn.Sequential(
                Pointwise(width, width),
                Depthwise(width, KERNEL, axis=1),
                Depthwise(width, KERNEL, axis=2),
                _activated_norm(width),
            )
            for _ in range(2)
        )
        self.classifier = Classifier(width, 512, task, dropout=(0.25, 0.25), leak=LEAK)

    def embed(self, features: Tensor) -> Tensor:
        return self.pooled_norm(self.per_place(features).amax(dim=(2, 3), keepdim=True))

    def concepts(self) -> Tensor:
        return self.keys(self.nodes)

    def attention(self, embedded: Tensor) -> Tensor:
        return self.attention_norms(embedded @ self.concepts().T)

    def activations(self, embedded: Tensor) -> Tensor:
        alpha = self.attention(embedded)[:, :, 0, 0, :, None]
        z = self.attended_norm(alpha * self.values(self.nodes))
        usable = len(self.nodes) - len(self.nodes) % MERGED_NODES
        z = z[:, :, :usable].unflatten(2, (-1, MERGED_NODES)).mean(dim=3)
        return self.layers[1](pool_graphs(self.layers[0](z)))[:, None]

    def classify(self, embedded: Tensor) -> Tensors:
        graphs = pool_graphs(self.activations(embedded)[:, 0])
        return self.classifier(graphs.mean(dim=2).amax(dim=1))
