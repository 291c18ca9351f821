"""The nodes' starting values, which stay constant; a learned layer turns them into concepts."""

from typing import Literal

import torch
from torch import Tensor

from stores.errors import SettingsError

NodeInit = Literal["random", "sobol", "kmeans"]

MOST_CLUSTERED = 20_000


def drawn_nodes(init: NodeInit, count: int, channels: int) -> Tensor:
    """Points in the unit cube, as in the authors' code."""
    if init == "sobol":
        sequence = torch.quasirandom.SobolEngine(channels, scramble=True, seed=_seed())
        return sequence.draw(count)
    return torch.rand(count, channels)


def clustered_nodes(features: Tensor, count: int) -> Tensor:
    """k-means centroids of feature vectors, given as ... x channels."""
    from sklearn.cluster import KMeans

    vectors = features.flatten(end_dim=-2)
    vectors = vectors[torch.randperm(len(vectors))[:MOST_CLUSTERED]]
    if len(vectors) < count:
        raise SettingsError(f"k-means cannot find {count} nodes in {len(vectors)} feature vectors")
    clusters = KMeans(count, random_state=_seed()).fit(vectors.numpy())
    return torch.from_numpy(clusters.cluster_centers_)


def _seed() -> int:
    return int(torch.randint(2**31, ()))
