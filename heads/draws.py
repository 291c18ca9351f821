"""Sampling the segments that a head sees.

A draw cuts a clip's `stored` segments into `wanted` equal groups, and takes one index from each.
"""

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
    """Segment indices, as draws x wanted. Only the shuffle of a random order differs by clip."""
    edges = _group_edges(stored, wanted)
    if draws == 1 or stored == wanted:
        indices = ((edges[:-1] + edges[1:]) // 2)[None]
    else:
        # RandomState's stream is frozen, so a run's scores survive an upgrade of NumPy.
        indices = np.random.RandomState(0).randint(edges[:-1], edges[1:], (draws, wanted))
    if order == "natural":  # seeding a generator takes longer than scoring a small clip
        return indices
    return _ordered(indices, order, np.random.RandomState(zlib.crc32(clip_id.encode())))


def _group_edges(stored: int, wanted: int) -> NDArray[np.int64]:
    return np.arange(wanted + 1) * stored // wanted


def _ordered(
    indices: NDArray[np.int64], order: Order, rng: np.random.Generator | np.random.RandomState
) -> NDArray[np.int64]:
    if order == "random":
        return indices[..., rng.permutation(indices.shape[-1])]
    return indices[..., ::-1].copy() if order == "reversed" else indices
