"""Winograd's convolution, compiled, on as many tiles at a time as stay in a core's cache.

It makes one block of LANES output channels at a time. Where channels do not fill their last block,
that block overlaps the one before. An input tile of `span` x `span` pixels gives an output tile of
`side` x `side`.
"""

from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from extract.kernels.kernel_cache import cached_kernel
from extract.kernels.registers import LANES, ROWS, greatest, multiply

Array = NDArray[np.float32]


class Layer(NamedTuple):
    input_transform: Array  # span x span
    output_transform: Array  # side x span
    weights: Array  # blocks x span x span x (taps in time, input channels) x LANES
    nonzero_ranges: NDArray[np.intp]  # blocks x 2: start and stop of the nonzero weights
    bias: Array  # blocks x LANES
    floor: Array  # 1 x LANES: the lower bound of the outputs, 0 for a ReLU
    padding: tuple[int, ...]  # the zeros before the first time step, row and column


class Scratch(NamedTuple):
    values: Array  # span x span x tiles x (time steps, input channels)
    products: Array  # time steps x tiles x span x span x LANES
    halfway: Array  # span x span x LANES


_inlined = numba.njit(forceinline=True)


@cached_kernel
def convolve(layer: Layer, maps: Array, window: int, into: Array, scratch: Scratch) -> None:
    """`maps` and `into` are time steps x height x width x channels.

    A `window` of 2 or 3 max-pools with stride 2. The maximum includes what `into` already holds.
    """
    assert layer.bias.shape[1] == LANES, "numba's cached kernel is stale"
    side, stride, inputs = len(layer.output_transform), min(window, 2), maps.shape[3]
    height, width = into.shape[1] * stride, into.shape[2] * stride
    columns = -(-width // side)
    tiles, at_once = columns * -(-height // side), scratch.values.shape[2]
    for first in range(0, tiles, at_once):
        count = min(at_once, tiles - first)
        for step, tile in np.ndindex(len(maps), count):
            row, column = divmod(first + tile, columns)
            top, left = row * side - layer.padding[1], column * side - layer.padding[2]
            values = scratch.values[:, :, tile, step * inputs :]
            _transform_input(layer.input_transform, maps[step], top, left, scratch.halfway, values)
        for block in range(len(layer.weights)):
            _multiply_transformed(
                layer, block, len(maps), inputs, scratch.values, scratch.products[:, :count]
            )
            channel = min(block * LANES, into.shape[3] - LANES)
            for step, tile in np.ndindex(len(into), count):
                row, column = divmod(first + tile, columns)
                top, left, square = row * side, column * side, scratch.products[step, tile]
                _transform_output(
                    layer.output_transform, layer.bias[block], scratch.halfway, square
                )
                inside = square[: min(side, height - top), : min(side, width - left)]
                if window == 1:
                    _write(inside, layer.floor, into[step, top:, left:, channel:])
                else:
                    _pool(inside, top, left, window, into[step, :, :, channel:])


@_inlined
def _transform_input(
    matrix: Array, image: Array, top: int, left: int, halfway: Array, values: Array
) -> None:
    """Transform the tile at `top` and `left` into `values`. Pixels outside the image are zero."""
    span, channels = len(matrix), image.shape[2]
    above, before = max(0, -top), max(0, -left)
    inside = image[top + above : max(0, top + span), left + before : max(0, left + span)]
    width = inside.shape[1]
    for start in range(0, channels, LANES):
        channel = min(start, channels - LANES)
        for j in range(width):
            multiply(matrix[:, above:], inside[:, j, channel:], halfway[:, j], None)
        for i in range(span):
            multiply(matrix[:, before:], halfway[i, :width], values[i, :, channel:], None)


@_inlined
def _multiply_transformed(
    layer: Layer, block: int, steps: int, inputs: int, values: Array, products: Array
) -> None:
    """Convolve over time at each point of the transformed tiles, skipping products with zeros."""
    weights, (first, last) = layer.weights[block], layer.nonzero_ranges[block]
    for i, j, step in np.ndindex(len(values), len(values), len(products)):
        shift = (step - layer.padding[0]) * inputs
        start, stop = max(first, -shift), min(last, max(0, steps * inputs - shift))
        for tile in range(0, products.shape[1], ROWS):
            into = products[step, tile : tile + ROWS, i, j]
            factors = values[i, j, tile:, shift + start :]
            multiply(factors, weights[i, j, start:stop], into, weights.shape[2])


@_inlined
def _transform_output(matrix: Array, bias: Array, halfway: Array, square: Array) -> None:
    """Transform a tile back in place. The outputs end up in the top left of `square`."""
    side, span = matrix.shape
    # The first point is 1, so its value is added to every output unscaled and can carry the bias.
    for lane in range(LANES):
        square[0, 0, lane] += bias[lane]
    for j in range(span):
        multiply(matrix, square[:, j], halfway[:side, j], None)
    for i in range(side):
        multiply(matrix, halfway[i], square[i, :side], None)


@_inlined
def _write(outputs: Array, floor: Array, into: Array) -> None:
    for i, j in np.ndindex(outputs.shape[:2]):
        greatest(outputs[i, j : j + 1], floor, into[i, j:])


@_inlined
def _pool(outputs: Array, top: int, left: int, window: int, into: Array) -> None:
    height, width = outputs.shape[:2]
    for y in range(max(0, (top + 2 - window) // 2), (top + height) // 2):
        for x in range(max(0, (left + 2 - window) // 2), (left + width) // 2):
            i, j, pooled = 2 * y - top, 2 * x - left, into[y, x:]
            for row in range(max(0, i), min(height, i + window)):
                greatest(outputs[row, max(0, j) : j + window], pooled, pooled)
