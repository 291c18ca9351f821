"""Winograd's transforms of each tile, compiled: as matrix products they take five times as long.

Maps are images x height x width x channels. Values are images x rows x columns of tiles, then
span x span points, then channels. A matrix is a tuple of rows, so that its loops are unrolled.
"""

from collections.abc import Callable
from contextlib import suppress

import numba
import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]
Matrix = tuple[tuple[np.float32, ...], ...]


def _compiled(function: Callable[..., None]) -> Callable[..., None]:
    compiled = numba.njit(function, nogil=True, fastmath={"contract"})
    with suppress(RuntimeError):  # with no folder to write to, each process compiles it anew
        compiled.enable_caching()
    return compiled


@_compiled
def to_points(matrix: Matrix, maps: Array, step: int, top: int, left: int, values: Array) -> None:
    """The first tile starts at `top` and `left`. Outside the maps are zeros."""
    _, height, width, channels = maps.shape
    span = len(matrix)
    tile = np.empty((span, span, channels), np.float32)
    scratch = np.empty_like(tile)
    for image, row, column in np.ndindex(values.shape[:3]):
        for i, j in np.ndindex(span, span):
            y, x = top + row * step + i, left + column * step + j
            if 0 <= y < height and 0 <= x < width:
                for channel in range(channels):
                    tile[i, j, channel] = maps[image, y, x, channel]
            else:
                tile[i, j] = 0
        _along_both_axes(matrix, tile, scratch, values[image, row, column])


@_compiled
def from_points(matrix: Matrix, values: Array, floor: np.float32, top: int, maps: Array) -> None:
    """Fills the maps from `top` down, with nothing below `floor`."""
    _, height, width, channels = maps.shape
    step, span = len(matrix), len(matrix[0])
    tile = np.empty((step, step, channels), np.float32)
    scratch = np.empty((step, span, channels), np.float32)
    for image, row, column in np.ndindex(values.shape[:3]):
        _along_both_axes(matrix, values[image, row, column], scratch, tile)
        y, x = top + row * step, column * step
        for i, j in np.ndindex(min(step, height - y), min(step, width - x)):
            for channel in range(channels):
                value = tile[i, j, channel]
                maps[image, y + i, x + j, channel] = floor if value < floor else value


@_compiled
def _along_both_axes(matrix: Matrix, tile: Array, scratch: Array, into: Array) -> None:
    _product(matrix, tile.reshape(len(tile), -1), scratch.reshape(len(scratch), -1))
    for i in range(len(matrix)):
        _product(matrix, scratch[i], into[i])


@_compiled
def _product(matrix: Matrix, rows: Array, into: Array) -> None:
    for i in range(len(matrix)):
        factors = matrix[i]
        for column in range(rows.shape[1]):
            total = np.float32(0)
            for k in range(len(factors)):
                total += factors[k] * rows[k, column]
            into[i, column] = total
