"""The fast form of Inception-I3D, derived layer by layer from the plain one."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_eval

from extract.backbones.inception import Mixed, Pool, Unit, same_padding
from extract.kernels.fusing import PooledConv, TunedConv
from extract.kernels.integers import Int8, as_comparable_ints
from extract.kernels.winograd import Winograd


class _Conv(TunedConv):
    """Allows int8, in which I3D's features stay accurate. ResNet-50's, for example, do not."""

    FORMS = (Winograd, Int8)


def tune(plain: nn.Sequential) -> nn.Sequential:
    layers: list[Any] = list(plain)
    stem, first_pool, pointwise, wide, second_pool, *later = layers
    return nn.Sequential(
        _Stem(stem, first_pool),
        _fused(pointwise),
        _pooled(_fused(wide), second_pool),
        *(_SeparablePool(x) if isinstance(x, Pool) else _MergedMixed(x) for x in later),
    )


def _pooled(conv: _Conv, pool: Pool) -> PooledConv:
    return PooledConv(conv, _SeparablePool(pool), pool.kernel[-1])


def _fused(*units: Unit) -> _Conv:
    """Merge stride-1 units that share an input into one convolution, with batch norm folded in."""
    convs = [fuse_conv_bn_eval(unit.conv3d, unit.bn) for unit in units]
    weight = torch.cat([conv.weight for conv in convs])
    bias = torch.cat([conv.bias for conv in convs if conv.bias is not None])
    return _Conv(weight, bias, (1, 1, 1), (weight.shape[-1] // 2,) * 3)


class _Stem(nn.Module):
    """The first convolution and pool.

    Only the uneven part of SAME padding uses `F.pad`, as a convolution's own padding is cheaper.
    """

    def __init__(self, unit: Unit, pool: Pool) -> None:
        super().__init__()
        conv = fuse_conv_bn_eval(unit.conv3d, unit.bn)
        direct = _Conv(conv.weight, conv.bias, conv.stride, (2, 2, 2))
        self.conv = _pooled(direct, pool)
        self.whole, self.sliding = _FlatStem(direct, pool, 8, 1), _FlatStem(direct, pool, 4, 3)

    def forward(self, x: Tensor) -> Tensor:
        frames, height, width = x.shape[2:]
        # A flat stem multiplies twice as much. That is faster with tensor cores or Winograd, but
        # not in int8, which bfloat16 input uses.
        if x.dtype != torch.bfloat16 and frames % 4 == height % 2 == width % 2 == 0:
            return (self.whole if frames == self.whole.frames else self.sliding)(x)
        pads = [same_padding(size, 7, 2) for size in (width, height, frames)]
        return self.conv(F.pad(x, [amount - 2 for pad in pads for amount in pad]))


class _FlatStem(nn.Module):
    """The stem as a wide convolution of stride 1, which tensor cores and Winograd need.

    The pixels of a 2x2 patch in a group of `frames` become input channels, and the group's output
    time steps become output channels. It reads `taps` groups: one is enough if there is no other.
    """

    def __init__(self, stem: _Conv, pool: Pool, frames: int, taps: int) -> None:
        super().__init__()
        self.frames, reach = frames, taps * frames
        # An eighth, zero tap along each axis; time is padded further, to slide over the frames.
        padded = F.pad(stem.weight, (0, 1, 0, 1, reach, reach))
        firsts = [reach + 2 - 2 * step - taps // 2 * frames for step in range(frames // 2)]
        by_step = torch.cat([padded[:, :, first : first + reach] for first in firsts])
        weight, bias = self._patches_as_channels(by_step), stem.bias.repeat(len(firsts))
        self.conv = _pooled(_Conv(weight, bias, (1, 1, 1), (taps // 2, 0, 0)), pool)

    def forward(self, x: Tensor) -> Tensor:
        y = self.conv(self._patches_as_channels(x, before=1, after=2))
        # From b (step c) group y x to b c (group step) y x, with the channels last in memory.
        steps = y.unflatten(1, (self.frames // 2, -1)).permute(0, 3, 1, 4, 5, 2)
        return steps.flatten(1, 2).movedim(-1, 1)

    def _patches_as_channels(self, x: Tensor, before: int = 0, after: int = 0) -> Tensor:
        """Fold time and 2x2 patches into channels, padding by `before` and `after` zero patches."""
        split = x.unflatten(4, (-1, 2)).unflatten(3, (-1, 2)).unflatten(2, (-1, self.frames))
        # From b c group t y dy x dx to b group y x t dy dx c.
        patches = split.permute(0, 2, 4, 6, 3, 5, 7, 1)
        batch, groups, height, width, *patch = patches.shape
        padded = x.new_zeros(batch, groups, before + height + after, before + width + after, *patch)
        inside = padded[:, :, before : before + height, before : before + width]
        for dy in range(2):  # as one copy, it takes a CPU three times as long
            inside[..., dy, :, :] = patches[..., dy, :, :]
        return padded.flatten(4).movedim(-1, 1)


class _SeparablePool(nn.Module):
    """Max-pools one axis at a time. Its input follows a ReLU, so zero padding changes nothing."""

    def __init__(self, pool: Pool) -> None:
        super().__init__()
        self.kernel, self.stride = pool.kernel, pool.stride

    def forward(self, x: Tensor) -> Tensor:
        axes = list(enumerate(zip(self.kernel, self.stride, strict=True), 2))
        if x.is_cuda and x.shape[3] == x.shape[4]:
            x, axes = _pool_frames(x, self.kernel[-1], self.stride[-1]), axes[:1]
        for axis, (kernel, stride) in axes:
            if kernel > 1 and x.shape[axis] > 1:
                pooled = _pool_axis(as_comparable_ints(x).movedim(axis, 0), kernel, stride)
                x = pooled.movedim(0, axis).view(x.dtype)
        return x


def _pool_frames(x: Tensor, kernel: int, stride: int) -> Tensor:
    """Max-pool height and width at once, which on a GPU is faster than strided slices."""
    before, _ = same_padding(x.shape[-1], kernel, stride)
    pooled = F.max_pool2d(x.transpose(1, 2).flatten(0, 1), kernel, stride, before, ceil_mode=True)
    return pooled.unflatten(0, (len(x), -1)).transpose(1, 2)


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
