"""Convolutions over channels-last tensors, each in the form that torch runs fastest."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

CACHED_ELEMENTS = 1 << 18


def pointwise(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`. As a 1x1 convolution it runs in oneDNN, twice as fast as MKL on AMD cores."""
    if not x.is_cpu or x.dtype != torch.float32:
        return F.linear(x, weight, bias)
    image = x.reshape(len(x), -1, 1, x.shape[-1]).movedim(-1, 1)
    return F.conv2d(image, weight[:, :, None, None], bias).movedim(1, -1).reshape(*x.shape[:-1], -1)


def depthwise(x: Tensor, kernel: Tensor, axis: int, dilation: int = 1) -> Tensor:
    """Convolve each channel with its own row of `kernel` along `axis`, padding with zeros."""
    tall = x.reshape(x.shape[:axis].numel(), x.shape[axis], -1, x.shape[-1])
    convolve = _CpuDepthwise.apply if x.is_cpu else _along_height
    return convolve(tall, kernel, dilation).reshape(x.shape)


def _along_height(x: Tensor, kernel: Tensor, dilation: int) -> Tensor:
    padding = (kernel.shape[1] // 2 * dilation, 0)
    weight = kernel[:, None, :, None]
    y = F.conv2d(x.movedim(-1, 1), weight, None, 1, padding, (dilation, 1), groups=len(kernel))
    return y.movedim(1, -1)


class _CpuDepthwise(torch.autograd.Function):
    """oneDNN's gradient of a depthwise kernel takes 40 times as long as the convolution."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, kernel: Tensor, dilation: int) -> Tensor:
        ctx.save_for_backward(x, kernel)
        ctx.dilation = dilation
        return _along_height(x, kernel, dilation)

    @staticmethod
    def backward(ctx: Any, y_grad: Tensor) -> tuple[Tensor, Tensor, None]:
        x, kernel = ctx.saved_tensors
        y_grad = y_grad.contiguous()
        height, taps = x.shape[1], kernel.shape[1]
        kernel_grad = kernel.new_zeros(taps, len(kernel))
        at_once = max(1, CACHED_ELEMENTS // x[0].numel())
        for xs, grads in zip(x.split(at_once), y_grad.split(at_once), strict=True):
            for tap in range(taps):
                shift = (tap - taps // 2) * ctx.dilation
                if (overlap := height - abs(shift)) > 0:
                    seen = xs.narrow(1, max(shift, 0), overlap)
                    kernel_grad[tap] += (seen * grads.narrow(1, max(-shift, 0), overlap)).sum(
                        (0, 1, 2)
                    )
        return _along_height(y_grad, kernel.flip(1), ctx.dilation), kernel_grad.T, None
