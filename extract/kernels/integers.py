"""Convolutions and matrix products in 8-bit integers, for `--fast`.

Each burst or token is scaled by its own range, so nothing is calibrated, nothing saturates, and a
burst's features do not depend on the rest of its batch.
"""

import math
from functools import cache

import torch
from torch import Tensor

from extract.kernels.convolution import FusedConv

# The fewest weights per input channel. With fewer, quantising the input costs as much as it saves.
LEAST_WEIGHTS = 1024


class Int8:
    @staticmethod
    def is_faster(conv: FusedConv, x: Tensor) -> bool:
        """Only `--fast` computes in bfloat16, and every processor that does has VNNI."""
        weights = conv.weight.numel() / x.shape[1]
        return x.dtype == torch.bfloat16 and conv.groups == 1 and weights >= LEAST_WEIGHTS

    def __init__(self, conv: FusedConv, x: Tensor) -> None:
        quantised, scales = _quantise(conv.weight, 127)
        self._geometry = conv.stride, conv.padding, conv.dilation, conv.groups
        packed = torch.ops.onednn.qconv_prepack(
            quantised, scales, 1.0, 0, *self._geometry, [1, *x.shape[1:]]
        )
        zero_points = torch.zeros(len(scales), dtype=torch.long)
        self._weights = packed, scales, zero_points, conv.bias.float()
        self._conv = conv

    def __call__(self, x: Tensor) -> Tensor:
        if len(x) > 1:
            return torch.cat([self(burst) for burst in x.split(1)])
        x = x.contiguous(memory_format=self._conv.layout)
        least, most = map(float, x.movedim(1, -1).aminmax())
        least, most = min(least, 0), max(most, 0)
        scale = (most - least) / 254 or 1.0
        if not math.isfinite(scale):
            return FusedConv.forward(self._conv, x)
        zero = round(-least / scale)
        # In bfloat16, the largest value could round up to 256 and wrap.
        scaled = x.float()
        x_uint8 = torch.add(torch.tensor(zero + 0.5), scaled, alpha=1 / scale, out=scaled).to(
            torch.uint8
        )
        y = torch.ops.onednn.qconv_pointwise(
            x_uint8, scale, zero, *self._weights, *self._geometry, 1.0, 0, x.dtype, "none", [], ""
        )
        if self._conv.relu:
            as_comparable_ints(y).relu_()
        return y


class Int8Product:
    """`x @ weight.T + bias` in float32. Each token has its own scale, as a few are huge."""

    def __init__(self, weight: Tensor, bias: Tensor, largest: int | None = None) -> None:
        quantised, scales = _quantise(weight, largest or _largest_weight())
        packed = torch.ops.onednn.qlinear_prepack(quantised, None)
        self._weights = packed, scales, torch.zeros(len(scales), dtype=torch.long)
        self._row_sums = quantised.sum(dim=1, dtype=torch.int32) * scales
        self._bias = bias.float()

    def __call__(self, x: Tensor) -> Tensor:
        tokens = x.flatten(end_dim=-2).to(torch.float32, copy=True)
        least = tokens.amin(dim=1, keepdim=True)
        step = (tokens.amax(dim=1, keepdim=True) - least).clamp_min_(1e-30) / 254
        # Zero must be one of the levels, as most values that follow an activation are near it.
        least = (least / step).floor_().mul_(step)
        levels = tokens.sub_(least - step / 2).mul_(1 / step).to(torch.uint8)
        y = torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, 0, *self._weights, None, 1.0, 0, torch.float32, "none", [], ""
        )
        y.mul_(step).addcmul_(least, self._row_sums).add_(self._bias)
        return y.view(*x.shape[:-1], -1)


@cache
def _largest_weight() -> int:
    """Without VNNI, pairs of products are summed in 16 bits, which leaves 7 for a weight."""
    token = torch.ones(1, 64)
    token[0, 0] = 0
    total = Int8Product(torch.ones(16, 64), torch.zeros(16), 127)(token)
    return 127 if torch.allclose(total, token.sum(), rtol=0.01) else 63


def _quantise(weight: Tensor, largest: int) -> tuple[Tensor, Tensor]:
    """Integers of at most `largest`, and the scale of each output channel."""
    rows = weight.flatten(1).to(torch.float32, copy=True)
    scales = torch.maximum(rows.amax(dim=1), -rows.amin(dim=1)).clamp_min(1e-30) / largest
    return rows.div_(scales[:, None]).round_().to(torch.int8).view(weight.shape), scales


def as_comparable_ints(x: Tensor) -> Tensor:
    """View bfloat16 as int16, which compares six times as fast. Two negatives compare wrongly."""
    return x.view(torch.int16) if x.dtype == torch.bfloat16 else x
