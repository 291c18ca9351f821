"""What both forms of VideoGraph share: constant nodes, from which a layer learns concepts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from heads.base import Head
from heads.recipe import Recipe, number
from heads.tasks import Task
from stores.errors import SettingsError
from stores.manifest import Entry

MAX_KMEANS_VECTORS = 20_000


@dataclass(frozen=True, kw_only=True)
class NodeSettings(Recipe):
    nodes: int = number(128, 2, 4096)
    node_init: Literal["random", "sobol", "kmeans"] = "random"


class NodeHead(Head):
    """A head with nodes. The report plots its `concepts`, `attention` and `activations`."""

    def __init__(self, settings: NodeSettings, task: Task, row_shape: Sequence[int]) -> None:
        super().__init__(settings, task, row_shape)
        # On the meta device the head is only being measured, and Sobol points cannot be drawn.
        if settings.node_init == "sobol" and torch.get_default_device().type != "meta":
            sequence = torch.quasirandom.SobolEngine(row_shape[-1], scramble=True, seed=_seed())
            points = sequence.draw(settings.nodes)
        else:
            points = torch.rand(settings.nodes, row_shape[-1])
        self.nodes = nn.Buffer(_standardised(points))

    def prepare(self, entries: Sequence[Entry], sample: Callable[[], Tensor]) -> None:
        if self.settings.node_init == "kmeans":
            self.nodes.copy_(_standardised(_centroids(sample(), len(self.nodes))))

    def concepts(self) -> Tensor:
        """The learned nodes, the paper's Y-hat: nodes x channels."""
        raise NotImplementedError

    def attention(self, embedded: Tensor) -> Tensor:
        """The paper's alpha: clips x time x height x width x nodes."""
        raise NotImplementedError

    def activations(self, embedded: Tensor) -> Tensor:
        """The last graph layer's unpooled output: clips x cells x time x nodes x channels."""
        raise NotImplementedError

    def observe(self) -> tuple[dict[str, float], Tensor | None]:
        concepts = F.normalize(self.concepts(), dim=1)
        return {"node_distance": F.pdist(concepts).mean().item()}, concepts


def _centroids(features: Tensor, count: int) -> Tensor:
    from sklearn.cluster import KMeans

    vectors = features.flatten(end_dim=-2)
    vectors = vectors[torch.randperm(len(vectors))[:MAX_KMEANS_VECTORS]]
    if len(vectors) < count:
        raise SettingsError(f"k-means cannot find {count} nodes in {len(vectors)} feature vectors")
    return torch.from_numpy(
        KMeans(count, random_state=_seed()).fit(vectors.cpu().numpy()).cluster_centers_
    )


def _standardised(nodes: Tensor) -> Tensor:
    """Centre and scale the nodes. Otherwise they all point one way, and so attend alike."""
    centred = nodes - nodes.mean(dim=0)
    return centred / centred.std().clamp_min(1e-12)


def _seed() -> int:
    return int(torch.randint(2**31, ()))
