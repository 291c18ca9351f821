"""Convolutions over channels-last tensors, each in the form that torch runs fastest."""

import logging
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stores.errors import first_line

CACHED_ELEMENTS = 1 << 18
WIDEST_BLOCK = 64

log = logging.getLogger("longact")


class Pointwise(nn.Module):
    """A 1x1 convolution with a bias."""

    def __init__(self, inputs: int, outputs: int, groups: int = 1) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(outputs, inputs // groups)))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        return pointwise(x, self.weight, self.bias)


class Depthwise(nn.Module):
    """A depthwise convolution with a bias, along one axis."""

    def __init__(self, channels: int, taps: int, axis: int, dilation: int = 1) -> None:
        super().__init__()
        self.kernel = nn.Parameter(torch.randn(channels, taps) / taps**0.5)
        self.bias = nn.Parameter(torch.full((channels,), 0.1))
        self.axis, self.dilation = axis, dilation

    def forward(self, x: Tensor) -> Tensor:
        y = depthwise(x, self.kernel, self.axis, self.dilation)
        return y + self.bias.to(y.dtype)


class ChannelNorm(nn.BatchNorm1d):
    """Batch norm of the last axis, with the epsilon of the authors' Keras layers."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, eps=1e-3)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten(end_dim=-2)).view(input.shape)


def pointwise(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, in groups if `weight` is narrower than `x`.

    As a 1x1 convolution it runs in oneDNN, which on AMD cores is twice as fast as MKL.
    """
    groups = x.shape[-1] // weight.shape[1]
    if x.is_cuda and groups == 1:
        return F.linear(x, weight, bias)
    image = x.reshape(len(x), -1, 1, x.shape[-1]).movedim(-1, 1)
    # Dilation means nothing here, but without it torch leaves oneDNN when it has one thread.
    dilation = 2 if x.is_cpu else 1
    y = F.conv2d(image, weight[:, :, None, None], bias, dilation=dilation, groups=groups)
    return y.movedim(1, -1).reshape(*x.shape[:-1], -1)


def matrix_products(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b` for equal stacks of matrices, without gradients. On a CPU it runs in oneDNN."""
    if not (a.is_cpu and a.dtype == torch.float32 and _onednn_multiplies()):
        return a @ b
    pairs = zip(a.flatten(end_dim=-3), b.flatten(end_dim=-3), strict=True)
    return torch.stack([_onednn_product(x, y) for x, y in pairs]).unflatten(0, a.shape[:-2])


def _onednn_product(a: Tensor, b: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(a, b.T, None, "none", [], "")


@cache
def _onednn_multiplies() -> bool:
    """Whether oneDNN's matrix product works. It is private to torch, and so may change."""
    if not torch.backends.mkldnn.is_available():
        return False
    try:
        _onednn_product(torch.ones(2, 3), torch.ones(3, 4))
    except Exception as error:
        log.warning("Using slower plain matrix products, as oneDNN's fail (%s)", first_line(error))
        return False
    return True


def depthwise(x: Tensor, kernel: Tensor, axis: int, dilation: int = 1) -> Tensor:
    """Convolve each channel with its own row of `kernel` along `axis`, padding with zeros."""
    tall = x.reshape(x.shape[:axis].numel(), x.shape[axis], -1, x.shape[-1])
    if x.is_cpu:
        return _CpuDepthwise.apply(tall, kernel, dilation).reshape(x.shape)
    return _along_height(tall, _in_blocks(kernel), dilation).reshape(x.shape)


def _in_blocks(kernel: Tensor) -> Tensor:
    """The kernel as diagonal blocks, which tensor cores run far faster than a depthwise one."""
    width = max(w for w in range(1, WIDEST_BLOCK + 1) if len(kernel) % w == 0)
    diagonals = torch.eye(width, device=kernel.device).repeat(len(kernel) // width, 1)
    return diagonals[:, :, None] * kernel[:, None]


def _along_height(x: Tensor, weight: Tensor, dilation: int) -> Tensor:
    """`weight` is channels x channels in a group x taps."""
    padding, groups = (weight.shape[2] // 2 * dilation, 0), len(weight) // weight.shape[1]
    y = F.conv2d(x.movedim(-1, 1), weight[..., None], None, 1, padding, (dilation, 1), groups)
    return y.movedim(1, -1)


class _CpuDepthwise(torch.autograd.Function):
    """Computes the kernel's gradient itself, as oneDNN's takes 40 times as long as the forward."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, kernel: Tensor, dilation: int) -> Tensor:
        ctx.save_for_backward(x, kernel)
        ctx.dilation = dilation
        return _along_height(x, kernel[:, None], dilation)

    @staticmethod
    def backward(ctx: Any, y_grad: Tensor) -> tuple[Tensor, Tensor, None]:
        x, kernel = ctx.saved_tensors
        y_grad = y_grad.contiguous()
        height, taps = x.shape[1], kernel.shape[1]
        kernel_grad = kernel.new_zeros(taps, len(kernel))
        chunk_size = max(1, CACHED_ELEMENTS // x[0].numel())
        for xs, grads in zip(x.split(chunk_size), y_grad.split(chunk_size), strict=True):
            for tap in range(taps):
                shift = (tap - taps // 2) * ctx.dilation
                if (overlap := height - abs(shift)) > 0:
                    shifted = xs.narrow(1, max(shift, 0), overlap)
                    kernel_grad[tap] += (shifted * grads.narrow(1, max(-shift, 0), overlap)).sum(
                        (0, 1, 2)
                    )
        return _along_height(y_grad, kernel.flip(1)[:, None], ctx.dilation), kernel_grad.T, None
