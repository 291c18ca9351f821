"""The first graph embedding layer, computed without ever building its input.

The input Z[t, n, c] = alpha[t, n] * Y[n, c] has rank one for each node, and the layer is linear up
to its batch norm. So with P[n] the 7x7 patches of alpha around node n, the convolutions give

    U[n] = P[n] @ M[n]    where M[n][(i, j), d] = sum_c W[d, c] kT[c, i] kN[c, j] Y[n + j - 3, c]

The norm's statistics follow from each node's 49x49 Gram matrix of patches and fold into M, so U is
made a few nodes at a time and pooled at once.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from heads.convolutions import matrix_products, pointwise
from heads.videograph.layers import KERNEL, GraphEmbedding, pool_window

# Elements of U in existence at a time: what fits a CPU's cache, and what keeps a GPU busy.
TILE_ELEMENTS = {"cpu": 1 << 21, "cuda": 1 << 28}


class FirstGraphEmbedding(GraphEmbedding):
    """The layer that `embed_attention` computes. In inference it caches the kernels M."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self._cached: tuple[list[Tensor], Tensor] | None = None

    def kernels(self, nodes: Tensor, reach: int) -> Tensor:
        """Compute M. It costs as much as three clips, so inference reuses it while it is valid.

        Only the time taps within `reach` steps of the centre are kept.
        """
        timewise = self.timewise[:, KERNEL // 2 - reach : KERNEL // 2 + reach + 1]
        factors = nodes, self.nodewise, timewise, self.channelwise
        if not torch.is_inference_mode_enabled() or torch.is_autocast_enabled(nodes.device.type):
            return _kernels(*factors)
        if self._cached is None or not all(map(_is_same, factors, self._cached[0])):
            self._cached = [factor.clone() for factor in factors], _kernels(*factors)
        return self._cached[1]


def embed_attention(layer: FirstGraphEmbedding, alpha: Tensor, nodes: Tensor) -> Tensor:
    """`layer(alpha[..., None] * nodes)`, for alpha of graphs x time x nodes."""
    half = KERNEL // 2
    reach = min(half, alpha.shape[1] - 1)  # in a short clip, further taps meet only padding
    kernels = layer.kernels(nodes, reach)  # n, ij, d
    compute_dtype = kernels.dtype  # half under autocast, which the statistics must not use

    with torch.autocast(alpha.device.type, enabled=False):
        padded = F.pad(alpha.to(nodes.dtype), (half, half, reach, reach))
        patches = padded.unfold(1, 2 * reach + 1, 1).unfold(2, KERNEL, 1).movedim(2, 0).flatten(3)
        kernels = kernels.to(nodes.dtype)
        # Centred, both the variance and the product stay accurate in low precision.
        centre = patches.mean(dim=(1, 2), keepdim=True)  # n, 1, 1, ij
        patches = patches - centre  # n, graphs, t, ij
        node_means = (centre[:, 0] @ kernels)[:, 0]  # n, d
        mean, variance = _statistics(layer.norm, patches.flatten(1, 2), kernels, node_means)
        scale = layer.norm.weight * torch.rsqrt(variance + layer.norm.eps)
        offsets = (node_means - mean) * scale + layer.norm.bias

        # The offsets become one more tap. Zeros pad the taps to a multiple of 8, which is faster.
        padding = -(patches.shape[-1] + 1) % 8
        patches = F.pad(F.pad(patches.to(compute_dtype), (0, 1), value=1), (0, padding))
        kernels = F.pad(torch.cat([kernels * scale, offsets[:, None]], dim=1), (0, 0, 0, padding))
        return _pooled_product(patches, kernels.to(compute_dtype))


def _is_same(a: Tensor, b: Tensor) -> bool:
    return (a.device, a.dtype) == (b.device, b.dtype) and torch.equal(a, b)


def _kernels(nodes: Tensor, nodewise: Tensor, timewise: Tensor, channelwise: Tensor) -> Tensor:
    half = KERNEL // 2
    neighbours = F.pad(nodes, (0, 0, half, half)).unfold(0, KERNEL, 1).mT  # n, j, c
    by_time_tap = timewise.T[:, None] * channelwise  # i, d, c
    product = pointwise(neighbours * nodewise.T, by_time_tap.flatten(0, 1))  # n, j, id
    return product.unflatten(2, (-1, len(channelwise))).transpose(1, 2).flatten(1, 2)


def _statistics(
    norm: torch.nn.BatchNorm2d, centred: Tensor, kernels: Tensor, node_means: Tensor
) -> tuple[Tensor, Tensor]:
    """The mean and variance that the norm would use, with its running ones updated as it would."""
    running_mean, running_var, momentum = norm.running_mean, norm.running_var, norm.momentum
    assert running_mean is not None and running_var is not None and momentum is not None
    if not norm.training:
        return running_mean, running_var
    count = centred.shape[:2].numel()
    within_nodes = ((centred.mT @ centred) @ kernels * kernels).sum(dim=(0, 1)) / count
    between_nodes, mean = torch.var_mean(node_means, dim=0, correction=0)
    variance = within_nodes + between_nodes
    with torch.no_grad():
        running_mean.lerp_(mean, momentum)
        running_var.lerp_(variance * count / (count - 1), momentum)
        norm.get_buffer("num_batches_tracked").add_(1)
    return mean, variance


def _pooled_product(patches: Tensor, kernels: Tensor) -> Tensor:
    """relu(max_pool(patches @ kernels)), with the members of each pooling window put together."""
    node_count, graphs, steps, _ = patches.shape
    step_pool, node_pool = pool_window(steps, node_count)
    kept = patches[: node_count - node_count % node_pool, :, : steps - steps % step_pool]
    by_window = kept.unflatten(2, (-1, step_pool)).movedim(3, 1).flatten(2, 3)
    pooled = _WindowMax.apply(
        by_window.unflatten(0, (-1, node_pool)), kernels[: len(kept)].unflatten(0, (-1, node_pool))
    )
    return pooled.unflatten(0, (graphs, -1))


class _WindowMax(torch.autograd.Function):
    """A fused product, max-pool and ReLU. It saves only each window's maximum and its index.

    patches: node windows x nodes per window x steps per window x rows x taps
    kernels: node windows x nodes per window x taps x channels
    result:  rows x node windows x channels
    """

    @staticmethod
    def forward(ctx: Any, patches: Tensor, kernels: Tensor) -> Tensor:
        pooled = patches.new_empty(patches.shape[3], len(patches), kernels.shape[-1])
        argmax = torch.empty_like(pooled, dtype=torch.uint8)
        for nodes, rows in _tiles(patches, kernels):
            tile = patches[nodes, :, :, rows]
            product = matrix_products(tile.flatten(2, 3), kernels[nodes])
            best, member = _max_of_members(product.view(len(tile), tile.shape[1:3].numel(), -1))
            shape = (len(tile), tile.shape[3], -1)
            pooled[rows, nodes] = best.view(shape).transpose(0, 1)
            argmax[rows, nodes] = member.view(shape).transpose(0, 1)
        ctx.save_for_backward(patches, kernels, argmax, pooled.relu_())
        return pooled

    @staticmethod
    def backward(ctx: Any, pooled_grad: Tensor) -> tuple[Tensor, Tensor]:
        patches, kernels, argmax, pooled = ctx.saved_tensors
        patches_grad, kernels_grad = torch.empty_like(patches), torch.zeros_like(kernels)
        for nodes, rows in _tiles(patches, kernels):
            tile = patches[nodes, :, :, rows]
            # A ReLU's slope is the sign of its output.
            grad = pooled[rows, nodes].sign().mul_(pooled_grad[rows, nodes])
            grad, member = (t.transpose(0, 1)[:, None] for t in (grad, argmax[rows, nodes].long()))
            spread = grad.new_zeros(len(tile), tile.shape[1:3].numel(), *grad.shape[2:])
            product_grad = spread.scatter_(1, member, grad).view(
                *tile.shape[:2], -1, grad.shape[-1]
            )
            tile_grad = matrix_products(product_grad, kernels[nodes].mT)
            patches_grad[nodes, :, :, rows] = tile_grad.view(tile.shape)
            kernels_grad[nodes] += matrix_products(tile.flatten(2, 3).mT, product_grad)
        return patches_grad, kernels_grad


def _tiles(patches: Tensor, kernels: Tensor) -> Iterator[tuple[slice, slice]]:
    windows, row_count = len(patches), patches.shape[3]
    tile_rows = max(
        1, TILE_ELEMENTS[patches.device.type] // (patches.shape[1:3].numel() * kernels.shape[-1])
    )
    rows, nodes = min(tile_rows, row_count), max(1, tile_rows // row_count)
    for node, row in itertools.product(range(0, windows, nodes), range(0, row_count, rows)):
        yield slice(node, node + nodes), slice(row, row + rows)


def _max_of_members(x: Tensor) -> tuple[Tensor, Tensor]:
    """`x.max(dim=1)`. On the CPU, pooling a channels-last image does that 18 times faster."""
    if x.is_cuda:
        return x.max(dim=1)
    image = x[:, :, None].movedim(-1, 1)
    best, member = F.max_pool2d(image, (x.shape[1], 1), return_indices=True)
    return best.flatten(1), member.flatten(1)
