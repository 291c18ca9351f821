"""The fast form of Inception-I3D, derived layer by layer from the plain one."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_eval

from extract.backbones.fusing import FusedConv
from extract.backbones.inception import Mixed, Pool, Unit, same_padding


def tune(plain: nn.Sequential) -> nn.Sequential:
    stem, *layers = plain
    assert isinstance(stem, Unit)
    return nn.Sequential(_Stem(stem), *map(_tune_layer, layers))


def _tune_layer(layer: nn.Module) -> nn.Module:
    if isinstance(layer, Pool):
        return _SeparablePool(layer)
    if isinstance(layer, Mixed):
        return _MergedMixed(layer)
    assert isinstance(layer, Unit)
    return _fused(layer)


def _fused(*units: Unit) -> FusedConv:
    """Units of stride 1 that read the same input, as one convolution with the norms folded in."""
    convs = [fuse_conv_bn_eval(unit.conv3d, unit.bn) for unit in units]
    weight = torch.cat([conv.weight for conv in convs])
    bias = torch.cat([conv.bias for conv in convs if conv.bias is not None])
    return FusedConv(weight, bias, (1, 1, 1), (weight.shape[-1] // 2,) * 3)


class _Stem(nn.Module):
    """Pads by hand only what SAME adds unevenly: the kernel skips padding that it is told of."""

    def __init__(self, unit: Unit) -> None:
        super().__init__()
        conv = fuse_conv_bn_eval(unit.conv3d, unit.bn)
        self.conv = FusedConv(conv.weight, conv.bias, conv.stride, (2, 2, 2))

    def forward(self, x: Tensor) -> Tensor:
        pads = [same_padding(size, 7, 2) for size in reversed(x.shape[2:])]
        return self.conv(F.pad(x, [amount - 2 for pad in pads for amount in pad]))


class _SeparablePool(nn.Module):
    """Pools an axis at a time. Its input follows a ReLU, so the padded zeros never win."""

    def __init__(self, pool: Pool) -> None:
        super().__init__()
        self.kernel, self.stride = pool.kernel, pool.stride

    def forward(self, x: Tensor) -> Tensor:
        for axis, (kernel, stride) in enumerate(zip(self.kernel, self.stride, strict=True), 2):
            if kernel > 1 and x.shape[axis] > 1:
                x = _pool_axis(x.movedim(axis, 0), kernel, stride).movedim(0, axis)
        return x


def _pool_axis(x: Tensor, kernel: int, stride: int) -> Tensor:
    before, _ = same_padding(len(x), kernel, stride)
    pooled = x[::stride].clone()
    for offset in range(-before, kernel - before):
        if offset:
            first = 0 if offset > 0 else -(offset // stride)
            shifted = x[first * stride + offset :: stride][: len(pooled) - first]
            pooled[first : first + len(shifted)].clamp_min_(shifted)
    return pooled


class _MergedMixed(nn.Module):
    def __init__(self, block: Mixed) -> None:
        super().__init__()
        pointwise = block.b0, block.b1a, block.b2a
        self.widths = [unit.conv3d.out_channels for unit in pointwise]
        self.pointwise = _fused(*pointwise)
        self.b1b, self.b2b, self.b3b = _fused(block.b1b), _fused(block.b2b), _fused(block.b3b)
        self.b3a = _SeparablePool(block.b3a)

    def forward(self, x: Tensor) -> Tensor:
        b0, b1a, b2a = self.pointwise(x).split(self.widths, dim=1)
        branches = b0, self.b1b(b1a), self.b2b(b2a), self.b3b(self.b3a(x))
        return torch.cat([branch.movedim(1, -1) for branch in branches], dim=-1).movedim(-1, 1)
