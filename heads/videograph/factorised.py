"""The first graph embedding layer, computed without ever building its input.

The input Z[t, n, c] = alpha[t, n] * Y[n, c] has rank one for each node, and the layer is linear up
to its batch norm. So with P[n] the 7x7 patches of alpha around node n, the convolutions give

    U[n] = P[n] @ M[n]    where M[n][(j, i), d] = sum_c W[d, c] kT[c, i] kN[c, j] Y[n + j - 3, c]

The norm's statistics follow from each node's 49x49 Gram matrix of patches and fold into M, so U is
made a few nodes at a time and pooled at once. So is P, which is 49 times as large as alpha. All
that is kept is L, the 7 lags of alpha in time, in which P[n] is the rows of 7 neighbouring nodes.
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
NODES_IN_A_BLOCK = 8  # they share one Gram matrix, as their patches overlap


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
    kernels = layer.kernels(nodes, reach)  # n, ji, d
    compute_dtype = kernels.dtype  # half under autocast, which the statistics must not use

    with torch.autocast(alpha.device.type, enabled=False):
        padded = F.pad(alpha.to(nodes.dtype).movedim(2, 0), (reach, reach, 0, 0, half, half))
        lags = padded.unfold(2, alpha.shape[1], 1).transpose(1, 2).contiguous()  # m, i, graphs, t
        kernels = kernels.to(nodes.dtype)
        # Centred, both the variance and the product stay accurate in low precision.
        centre = lags.mean(dim=(2, 3), keepdim=True)
        lags = lags - centre
        node_means = (_patches(centre).flatten(1)[:, None] @ kernels)[:, 0]  # n, d
        mean, variance = _statistics(layer.norm, lags.flatten(2), kernels, node_means)
        scale = layer.norm.weight * torch.rsqrt(variance + layer.norm.eps)
        offsets = (node_means - mean) * scale + layer.norm.bias

        # The offsets become one more tap. Zeros pad the taps to a multiple of 8, which is faster.
        padding = -(kernels.shape[1] + 1) % 8
        kernels = F.pad(torch.cat([kernels * scale, offsets[:, None]], dim=1), (0, 0, 0, padding))
        return _pooled_product(lags, kernels.to(compute_dtype))


def _patches(lags: Tensor) -> Tensor:
    """A view of m x i x ... as n x j x i x ..., where m is n + j."""
    return lags.unfold(0, KERNEL, 1).movedim(-1, 1)


def _is_same(a: Tensor, b: Tensor) -> bool:
    return (a.device, a.dtype) == (b.device, b.dtype) and torch.equal(a, b)


def _kernels(nodes: Tensor, nodewise: Tensor, timewise: Tensor, channelwise: Tensor) -> Tensor:
    half = KERNEL // 2
    neighbours = F.pad(nodes, (0, 0, half, half)).unfold(0, KERNEL, 1).mT  # n, j, c
    by_time_tap = timewise.T[:, None] * channelwise  # i, d, c
    product = pointwise(neighbours * nodewise.T, by_time_tap.flatten(0, 1))  # n, j, id
    return product.reshape(len(nodes), -1, len(channelwise))


def _statistics(
    norm: torch.nn.BatchNorm2d, centred_lags: Tensor, kernels: Tensor, node_means: Tensor
) -> tuple[Tensor, Tensor]:
    """The mean and variance that the norm would use, with its running ones updated as it would."""
    running_mean, running_var, momentum = norm.running_mean, norm.running_var, norm.momentum
    assert running_mean is not None and running_var is not None and momentum is not None
    if not norm.training:
        return running_mean, running_var
    count = len(kernels) * centred_lags.shape[2]
    within_nodes = (_gram_matrices(centred_lags) @ kernels * kernels).sum(dim=(0, 1)) / count
    between_nodes, mean = torch.var_mean(node_means, dim=0, correction=0)
    variance = within_nodes + between_nodes
    with torch.no_grad():
        running_mean.lerp_(mean, momentum)
        running_var.lerp_(variance * count / (count - 1), momentum)
        norm.get_buffer("num_batches_tracked").add_(1)
    return mean, variance


def _gram_matrices(lags: Tensor) -> Tensor:
    """That of each node's patches, as n x ji x ji, from lags of m x i x rows."""
    size, taps, count = NODES_IN_A_BLOCK, lags.shape[1], len(lags) - KERNEL + 1
    parts = F.pad(lags, (0, 0, 0, 0, 0, -count % size + size - KERNEL + 1)).unflatten(0, (-1, size))
    # Each block's patches reach into the next.
    blocks = torch.cat([parts[:-1], parts[1:, : KERNEL - 1]], dim=1).flatten(1, 2)
    grams = blocks @ blocks.mT
    spans = (slice(node * taps, (node + KERNEL) * taps) for node in range(size))
    return torch.stack([grams[:, span, span] for span in spans], dim=1).flatten(0, 1)[:count]


def _pooled_product(lags: Tensor, kernels: Tensor) -> Tensor:
    """relu(max_pool(patches @ kernels)), with the members of each pooling window put together."""
    graphs, steps = lags.shape[2:]
    step_pool, node_pool = pool_window(steps, len(kernels))
    kept = lags[..., : steps - steps % step_pool]
    by_window = kept.unflatten(3, (-1, step_pool)).movedim(4, 2).flatten(3).contiguous()
    kernels = kernels[: len(kernels) - len(kernels) % node_pool].unflatten(0, (-1, node_pool))
    return _WindowMax.apply(by_window, kernels).unflatten(0, (graphs, -1))


class _WindowMax(torch.autograd.Function):
    """A fused product, max-pool and ReLU. It saves only each window's maximum and its index.

    lags:    padded nodes x time taps x steps per window x rows
    kernels: node windows x nodes per window x taps x channels
    result:  rows x node windows x channels
    """

    @staticmethod
    def forward(ctx: Any, lags: Tensor, kernels: Tensor) -> Tensor:
        pooled = kernels.new_empty(lags.shape[3], len(kernels), kernels.shape[-1])
        argmax = torch.empty_like(pooled, dtype=torch.uint8)
        members = kernels.shape[1] * lags.shape[2]
        for windows, rows, tile in _tiles(lags, kernels):
            product = matrix_products(tile.mT, kernels[windows])
            best, member = _max_of_members(product.view(len(tile), members, -1))
            shape = (len(tile), -1, kernels.shape[-1])
            pooled[rows, windows] = best.view(shape).transpose(0, 1)
            argmax[rows, windows] = member.view(shape).transpose(0, 1)
        ctx.save_for_backward(lags, kernels, argmax, pooled.relu_())
        return pooled

    @staticmethod
    def backward(ctx: Any, pooled_grad: Tensor) -> tuple[Tensor, Tensor]:
        lags, kernels, argmax, pooled = ctx.saved_tensors
        lags_grad, kernels_grad = torch.zeros_like(lags), torch.zeros_like(kernels)
        node_pool, (time_taps, step_pool) = kernels.shape[1], lags.shape[1:3]
        for windows, rows, tile in _tiles(lags, kernels):
            # A ReLU's slope is the sign of its output.
            grad = pooled[rows, windows].sign().mul_(pooled_grad[rows, windows])
            grad, member = (
                t.transpose(0, 1)[:, None] for t in (grad, argmax[rows, windows].long())
            )
            spread = grad.new_zeros(len(tile), node_pool * step_pool, *grad.shape[2:])
            product_grad = spread.scatter_(1, member, grad).view(
                *tile.shape[:2], -1, grad.shape[-1]
            )
            kernels_grad[windows] += matrix_products(tile, product_grad)
            tile_grad = matrix_products(kernels[windows], product_grad.mT).flatten(0, 1)
            by_tap = tile_grad.unflatten(2, (step_pool, -1)).split(time_taps, dim=1)[:KERNEL]
            for first, part in enumerate(by_tap, start=windows.start * node_pool):
                lags_grad[first : first + len(part), :, :, rows] += part
        return lags_grad, kernels_grad


def _tiles(lags: Tensor, kernels: Tensor) -> Iterator[tuple[slice, slice, Tensor]]:
    """Some windows and rows, with their patches as windows x nodes x taps x (steps, rows)."""
    (_, _, step_pool, row_count), (_, node_pool, taps, channels) = lags.shape, kernels.shape
    tile_rows = max(1, TILE_ELEMENTS[lags.device.type] // (node_pool * step_pool * channels))
    height, width = min(tile_rows, row_count), max(1, tile_rows // row_count)
    patches = _patches(lags)[: len(kernels) * node_pool].unflatten(0, (-1, node_pool))
    for window, row in itertools.product(
        range(0, len(kernels), width), range(0, row_count, height)
    ):
        windows, rows = slice(window, window + width), slice(row, row + height)
        own = patches[windows, ..., rows]
        tile = kernels.new_empty(*own.shape[:2], taps, *own.shape[4:])
        real_taps = own.shape[2:4].numel()
        tile[:, :, :real_taps].view(own.shape).copy_(own)
        tile[:, :, real_taps:] = 1  # for the offsets
        yield windows, rows, tile.flatten(3)


def _max_of_members(x: Tensor) -> tuple[Tensor, Tensor]:
    """`x.max(dim=1)`. On the CPU, pooling a channels-last image does that 18 times faster."""
    if x.is_cuda:
        return x.max(dim=1)
    image = x[:, :, None].movedim(-1, 1)
    best, member = F.max_pool2d(image, (x.shape[1], 1), return_indices=True)
    return best.flatten(1), member.flatten(1)
