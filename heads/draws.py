"""Which of a clip's S stored positions a head sees: one from each of T equal groups."""

import zlib

import numpy as np
from numpy.typing import NDArray

from heads.recipe import Order


def training_draw(
    stored: int, wanted: int, order: Order, rng: np.random.Generator
) -> NDArray[np.int64]:
    edges = _group_edges(stored, wanted)
    return _ordered(rng.integers(edges[:-1], edges[1:]), order, rng)


def evaluation_draws(
    stored: int, wanted: int, draws: int, order: Order, clip_id: str
) -> NDArray[np.int64]:
    """Draws x wanted. The positions are the same for every clip; a shuffle is the clip's own."""
    edges = _group_edges(stored, wanted)
    if draws == 1 or stored == wanted:
        positions = ((edges[:-1] + edges[1:]) // 2)[None]
    else:
        # RandomState's stream is frozen, so a run's scores survive an upgrade of NumPy.
        positions = np.random.RandomState(0).randint(edges[:-1], edges[1:], (draws, wanted))
    return _ordered(positions, order, np.random.RandomState(zlib.crc32(clip_id.encode())))


def _group_edges(stored: int, wanted: int) -> NDArray[np.int64]:
    return np.arange(wanted + 1) * stored // wanted


def _ordered(
    positions: NDArray[np.int64], order: Order, rng: np.random.Generator | np.random.RandomState
) -> NDArray[np.int64]:
    if order == "random":
        return positions[..., rng.permutation(positions.shape[-1])]
    return positions[..., ::-1].copy() if order == "reversed" else positions
