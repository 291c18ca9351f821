"""Making HDR pictures look like the ordinary ones that the backbones were trained on."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

PQ, HLG = 16, 18  # transfer characteristics, as ITU-T H.273 numbers them
# BT.2408: the brightness in HDR of what ordinary video shows as full white.
REFERENCE_WHITE_NITS = 203
HLG_PEAK_NITS = 1000
SHOULDER = 0.8  # light above this fraction of white is compressed, not clipped
BT2020_LUMA = np.array([0.2627, 0.6780, 0.0593], np.float32)
BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


def tone_map(rgb16: NDArray[np.uint16], transfer: int) -> NDArray[np.uint8]:
    light = _linear(transfer)[rgb16]
    if transfer == HLG:
        light *= HLG_PEAK_NITS * (light @ BT2020_LUMA)[..., None] ** 0.2
    light = (light @ BT2020_TO_BT709.T / REFERENCE_WHITE_NITS).clip(0)
    excess = (light - SHOULDER).clip(0)
    light += excess * (1 - SHOULDER) / (excess + 1 - SHOULDER) - excess
    return np.rint(255 * light ** (1 / 2.4)).astype(np.uint8)


@cache
def _linear(transfer: int) -> NDArray[np.float32]:
    """For each 16-bit code, by BT.2100: nits for PQ, and scene light from 0 to 1 for HLG."""
    signal = np.linspace(0, 1, 1 << 16)
    if transfer == HLG:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(signal <= 0.5, signal**2 / 3, bright).astype(np.float32)
    power = signal ** (1 / 78.84375)
    ratio = (power - 0.8359375).clip(0) / (18.8515625 - 18.6875 * power)
    return (10_000 * ratio ** (1 / 0.1593017578125)).astype(np.float32)
