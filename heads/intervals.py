"""95% intervals of scores, by resampling whole groups of clips."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri, stdtrit

UPPER_QUANTILE = 0.975
RESAMPLES = 1000
RESAMPLES_AT_ONCE = 100

Interval = tuple[float, float]
Statistic = Callable[[NDArray[np.float32]], Mapping[str, NDArray[np.floating]]]
"""Takes how often each item is drawn, as resamples x items, and gives each resample's scores."""


def unresampled(statistic: Statistic, items: int) -> dict[str, float]:
    """The scores when each item is drawn once."""
    found = statistic(np.ones((1, items), np.float32))
    return {name: round(float(values[0]), 6) for name, values in found.items()}


def bootstrap(statistic: Statistic, groups: NDArray[np.intp]) -> dict[str, Interval]:
    """Each score's interval. `groups` has each item's group, numbered from 0."""
    count = int(groups.max()) + 1
    # RandomState's stream is frozen, so the intervals survive an upgrade of NumPy.
    rng, found = np.random.RandomState(0), defaultdict(list)
    for _ in range(RESAMPLES // RESAMPLES_AT_ONCE):
        drawn = rng.multinomial(count, np.full(count, 1 / count), RESAMPLES_AT_ONCE)
        for name, values in statistic(drawn.astype(np.float32)[:, groups]).items():
            found[name].append(values)
    # Plain percentiles are too narrow for few groups, so these are Hesterberg's expanded ones.
    freedom = max(1, count - 1)
    upper = ndtr(math.sqrt(count / freedom) * stdtrit(freedom, UPPER_QUANTILE))
    bounds = {name: np.nanquantile(values, [1 - upper, upper]) for name, values in found.items()}
    return {name: (float(low), float(high)) for name, (low, high) in bounds.items()}


def wilson(share: float, count: float) -> Interval:
    """The interval of a share of independent trials. It has a width even at 0 and 1."""
    spread = ndtri(UPPER_QUANTILE) ** 2 / count
    centre, half = share + spread / 2, math.sqrt(spread * (share * (1 - share) + spread / 4))
    return max(0.0, (centre - half) / (1 + spread)), min(1.0, (centre + half) / (1 + spread))


def is_clear_gain(gains: NDArray[np.floating], groups: NDArray[np.intp], confidence: float) -> bool:
    """A one-sided t-test of the gains, with the larger of the errors by clip and by group."""
    deviations = gains - gains.mean()
    variance = max(
        np.sum(parts**2) * len(parts) / max(1, len(parts) - 1)
        for parts in (deviations, np.bincount(groups, deviations))
    )
    return bool(gains.sum() > stdtrit(len(gains) - 1, confidence) * math.sqrt(variance))
