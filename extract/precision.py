"""Checking that a network keeps its features in half precision."""

from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn import functional as F

LEAST_COSINE = 0.999


@torch.inference_mode()
def safe_precision(network: nn.Module, bursts: Tensor) -> torch.dtype:
    """The first of float16 and bfloat16 that gives float32's features of `bursts`, or float32.

    Some transformers have activations that overflow float16, and some need its finer steps.
    """

    def features(dtype: torch.dtype) -> Tensor:
        copy = deepcopy(network).to(bursts.device, dtype)
        return torch.cat([copy(burst[None].to(dtype)) for burst in bursts]).flatten(1).float()

    exact = features(torch.float32)
    for dtype in (torch.float16, torch.bfloat16):
        if (F.cosine_similarity(features(dtype), exact) >= LEAST_COSINE).all():
            return dtype
    return torch.float32


def trial_pixels(frames: int, size: int) -> Tensor:
    """Two bursts in [0, 1], as 2 x 3 x frames x size x size: drifting colours, and a black one."""
    coarse = torch.rand(1, 3, 2, 12, 12, generator=torch.Generator().manual_seed(0))
    drifting = F.interpolate(coarse, (frames, size, size), mode="trilinear")
    return torch.cat([drifting, torch.zeros_like(drifting)])
