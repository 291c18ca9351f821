"""Convolutions in 8-bit integers, for `--fast`.

Each burst is scaled by its own range, so nothing is calibrated, nothing saturates, and a burst's
features do not depend on the rest of its batch.
"""

import math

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
        weight = conv.weight.float().contiguous()
        scales = weight.flatten(1).abs().amax(dim=1).clamp_min(1e-30) / 127
        quantised = (weight.flatten(1) / scales[:, None]).round().to(torch.int8).view(weight.shape)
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


def as_comparable_ints(x: Tensor) -> Tensor:
    """View bfloat16 as int16, which compares six times as fast. Two negatives compare wrongly."""
    return x.view(torch.int16) if x.dtype == torch.bfloat16 else x
