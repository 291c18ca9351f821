"""Winograd's minimal filtering (Lavin and Gray, 2016) over the two axes of space.

A 4x4 tile of a 3x3 convolution comes from a product of polynomials, so it follows from their values
at 6x6 points: 36 multiplications for each pair of channels instead of 144. Each point is one group
of a convolution over time alone, which oneDNN runs at the processor's peak.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from extract.backbones.convolution import FusedConv

TILE = 4
# Small and reciprocal, which keeps the rounding error near 1e-6. The last is always infinity.
POINTS = (1, -1, 0, 2, -1 / 2, 1 / 2)
# Below either, the transforms or the fourfold weights cost as much as is saved.
LEAST_CHANNEL_PAIRS = 32 * 64
LEAST_SIDE = 28
CACHED_ELEMENTS = 1 << 19


class Winograd:
    @staticmethod
    def pays(conv: FusedConv, x: Tensor) -> bool:
        return (
            x.dtype == torch.float32
            and conv.weight.shape[-2:] in ((3, 3), (4, 4))
            and {*conv.stride, *conv.dilation, conv.groups} == {1}
            and conv.weight.shape[:2].numel() >= LEAST_CHANNEL_PAIRS
            and min(x.shape[-2:]) >= LEAST_SIDE
        )

    def __init__(self, conv: FusedConv, _: Tensor) -> None:
        self._conv = conv
        (outputs, inputs), taps = conv.weight.shape[:2], conv.weight.shape[-1]
        span = TILE + taps - 1
        self._of_input = _as_tuples(np.linalg.inv(_evaluation(span, span)).T)
        self._to_output = _as_tuples(_evaluation(TILE, span).T)
        of_kernel = torch.from_numpy(np.kron(*[_evaluation(taps, span)] * 2)).float()
        kernels = conv.weight.movedim(1, -1).reshape(-1, taps**2, inputs).transpose(0, 1)
        values = of_kernel @ kernels.flatten(1)
        weight = values.view(span**2 * outputs, -1, 1, inputs).movedim(-1, 1)
        # The value at (1, 1) reaches every output of the tile unscaled, so it carries the bias.
        bias = F.pad(conv.bias, (0, len(weight) - outputs))
        padding = (conv.padding[0] if conv.weight.ndim == 5 else 0, 0)
        self._at_points = FusedConv(weight, bias, (1, 1), padding, groups=span**2, relu=False)

    def __call__(self, x: Tensor) -> Tensor:
        # numba takes 0.4 s to start, which a GPU and `--fast` are spared.
        from extract.backbones.tiles import from_points, to_points

        conv, span = self._conv, len(self._of_input)
        axes = zip(x.shape[2:], conv.padding, conv.weight.shape[2:], strict=True)
        *steps, height, width = (size + 2 * pad - taps + 1 for size, pad, taps in axes)
        y = x.new_empty(len(x), *steps, height, width, len(conv.weight))
        maps, into = (
            t.flatten(end_dim=-4).detach().contiguous().numpy() for t in (x.movedim(1, -1), y)
        )
        above, left = conv.padding[-2:]
        floor = np.float32(0 if conv.relu else -math.inf)
        rows, columns = math.ceil(height / TILE), math.ceil(width / TILE)
        # A band of rows at a time stays in the cache, but each band reads all the weights.
        room = max(CACHED_ELEMENTS, self._at_points.weight.numel())
        bands = math.ceil(y.numel() * (span / TILE) ** 2 / room)
        for band in torch.arange(rows).chunk(bands):
            top, tiles = TILE * int(band[0]), (len(band), columns, span, span)
            values = x.new_empty(len(maps), *tiles, x.shape[1])
            to_points(self._of_input, maps, TILE, top - above, -left, values.numpy())
            by_step = values.view(len(x), -1, len(band) * columns, span**2 * x.shape[1])
            products = self._at_points(by_step.movedim(-1, 1)).movedim(1, -1).contiguous()
            from_points(
                self._to_output, products.view(len(into), *tiles, -1).numpy(), floor, top, into
            )
        return y.movedim(-1, 1)


def _evaluation(terms: int, points: int) -> NDArray[np.float64]:
    """The matrix that takes a polynomial's coefficients to its values at the points."""
    return np.vstack([np.vander(POINTS[: points - 1], terms, increasing=True), np.eye(terms)[-1]])


def _as_tuples(matrix: NDArray[np.floating]) -> tuple[tuple[np.float32, ...], ...]:
    return tuple(map(tuple, matrix.astype(np.float32)))
