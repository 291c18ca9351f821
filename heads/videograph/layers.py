"""The graph embedding layer. Tensors are graphs x time x nodes x channels."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from heads.convolutions import depthwise, pointwise

KERNEL = 7
POOL = 3


def pool_window(steps: int, nodes: int) -> tuple[int, int]:
    """3x3, or less along an axis that has become too short. A remainder is dropped."""
    return min(POOL, steps), min(POOL, nodes)


def pool_graphs(z: Tensor) -> Tensor:
    return F.max_pool2d(z.movedim(-1, 1), pool_window(*z.shape[1:3])).movedim(1, -1)


class GraphEmbedding(nn.Module):
    """Timewise, nodewise and channelwise convolutions, batch norm, ReLU and max-pool."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.timewise = nn.Parameter(torch.randn(inputs, KERNEL) / KERNEL**0.5)
        self.nodewise = nn.Parameter(torch.randn(inputs, KERNEL) / KERNEL**0.5)
        self.channelwise = nn.Parameter(nn.init.xavier_uniform_(torch.empty(outputs, inputs)))
        self.norm = nn.BatchNorm2d(outputs)

    def normed(self, z: Tensor) -> Tensor:
        if torch.is_grad_enabled():
            # These two are cheap to redo in the backward pass, and their results are large.
            z = checkpoint(self._edges, z, use_reentrant=False, preserve_rng_state=False)
        else:  # `checkpoint` imports torch's compiler, which takes a second
            z = self._edges(z)
        return self.norm(pointwise(z, self.channelwise).movedim(-1, 1)).movedim(1, -1)

    def _edges(self, z: Tensor) -> Tensor:
        return depthwise(depthwise(z, self.timewise, axis=1), self.nodewise, axis=2)

    def forward(self, z: Tensor) -> Tensor:
        # ReLU and max commute, and after the pool the ReLU has a ninth as many elements.
        return pool_graphs(self.normed(z)).relu()
