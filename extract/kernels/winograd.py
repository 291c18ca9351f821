"""Winograd's minimal filtering (Lavin and Gray, 2016) over the two axes of space.

A 4x4 tile of a 3x3 convolution comes from a product of polynomials, so it follows from their values
at 6x6 points: 36 multiplications for each pair of channels instead of 144. At each point, what is
left is a convolution over time alone.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from extract.kernels.convolution import FusedConv

# Small values and their reciprocals keep the rounding error near 1e-6. Infinity is always added.
POINTS = (1, -1, 0, 2, -1 / 2, 1 / 2)
# Below these, the transforms or the larger weights cost as much as is saved.
LEAST_CHANNELS = 32
LEAST_SIDE = 14
LEAST_SIDE_FOR_LARGE_TILES = 28
CACHED_ELEMENTS = 400_000


class Winograd:
    @staticmethod
    def is_faster(conv: FusedConv, x: Tensor) -> bool:
        return (
            x.dtype == torch.float32
            and conv.weight.shape[-2:] in ((3, 3), (4, 4))
            and {*conv.stride, *conv.dilation, conv.groups} == {1}
            and conv.weight.shape[1] == x.shape[1]
            and min(conv.weight.shape[:2]) >= LEAST_CHANNELS
            and min(x.shape[-2:]) >= LEAST_SIDE
        )

    def __init__(self, conv: FusedConv, x: Tensor) -> None:
        # Imported here because numba takes 0.3 s to load, and a GPU and `--fast` do not need it.
        from extract.kernels import tiles
        from extract.kernels.registers import LANES, ROWS

        axes = zip(x.shape[2:], conv.padding, conv.weight.shape[2:], strict=True)
        self.shape = (*(size + 2 * pad - taps + 1 for size, pad, taps in axes), len(conv.weight))
        self._input_shape = x.shape[1:]
        side = 4 if min(x.shape[-2:]) >= LEAST_SIDE_FOR_LARGE_TILES else 2
        span = side + conv.weight.shape[-1] - 1
        starts = torch.arange(0, len(conv.weight), LANES).clamp_max(len(conv.weight) - LANES)
        blocks = starts[:, None] + torch.arange(LANES)
        weights, nonzero_ranges = _transform_weights(conv.weight, blocks, span)
        self._layer = tiles.Layer(
            input_transform=np.linalg.inv(_evaluation(span, span)).T.astype(np.float32, order="C"),
            output_transform=_evaluation(side, span).T.astype(np.float32, order="C"),
            weights=weights,
            nonzero_ranges=nonzero_ranges,
            bias=conv.bias[blocks].numpy(),
            floor=np.full((1, LANES), 0 if conv.relu else -math.inf, np.float32),
            padding=(0, *conv.padding)[-3:],
        )

        # A small group of tiles stays in the cache, but every group has to read all the weights.
        length, room = x.shape[1:-2].numel(), max(CACHED_ELEMENTS, weights.size // 8)
        at_once = ROWS * math.ceil(room / (ROWS * span**2 * length))
        at_once = min(at_once, math.prod(math.ceil(size / side) for size in self.shape[-3:-1]))
        self._scratch_shapes = (
            (span, span, at_once, length + 16),  # padded, as power-of-two strides thrash caches
            (math.prod(self.shape[:-3]), at_once, span, span, LANES),
            (span, span, LANES),
        )

    def __call__(self, x: Tensor, window: int = 1) -> Tensor:
        """A `window` of 2 or 3 max-pools with a stride of 2. That needs even sides and a ReLU."""
        from extract.kernels import tiles

        assert x.shape[1:] == self._input_shape  # the kernel checks no bounds
        *steps, height, width, outputs = self.shape
        if window == 1:
            y = x.new_empty(len(x), *self.shape)
        else:
            y = x.new_zeros(len(x), *steps, height // 2, width // 2, outputs)
        maps = x.detach().movedim(1, -1).contiguous()
        scratch = tiles.Scratch(*(x.new_empty(shape).numpy() for shape in self._scratch_shapes))
        for pair in zip(maps.numpy(), y.numpy(), strict=True):
            one, into = (array.reshape(-1, *array.shape[-3:]) for array in pair)
            tiles.convolve(self._layer, one, window, into, scratch)
        return y.movedim(-1, 1)


def _transform_weights(
    weight: Tensor, blocks: Tensor, span: int
) -> tuple[NDArray[np.float32], NDArray[np.intp]]:
    """Return the `weights` and `nonzero_ranges` of a `tiles.Layer`.

    `blocks` holds the indices of each block's output channels.
    """
    (outputs, inputs), taps = weight.shape[:2], weight.shape[-1]
    kernels = weight.movedim(1, -1).reshape(outputs, -1, taps**2, inputs)[blocks]
    kernels = kernels.permute(0, 3, 2, 4, 1).flatten(2, 3)  # block, tap, (time, input), lane
    transform = torch.from_numpy(np.kron(*[_evaluation(taps, span)] * 2)).float()
    values = (transform @ kernels.flatten(2)).view(len(blocks), span, span, *kernels.shape[2:])
    used = np.asarray(kernels.numpy().any(axis=(1, 3)))
    first, end = used.argmax(axis=1), used.shape[1] - used[:, ::-1].argmax(axis=1)
    return values.numpy(), np.stack([first, end], axis=1)


def _evaluation(terms: int, points: int) -> NDArray[np.float64]:
    """The matrix that takes a polynomial's coefficients to its values at the points."""
    return np.vstack([np.vander(POINTS[: points - 1], terms, increasing=True), np.eye(terms)[-1]])
