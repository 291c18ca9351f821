"""Inference-only rewrites of a network's convolutions."""

from collections.abc import Callable
from copy import deepcopy
from functools import cached_property
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from extract.kernels.convolution import FusedConv
from extract.kernels.integers import Int8
from extract.kernels.winograd import Winograd

Conv = nn.Conv2d | nn.Conv3d


class TunedConv(FusedConv):
    """On a CPU, uses the first of `FORMS` that is faster for the input's shape and dtype."""

    FORMS: tuple[type[Winograd | Int8], ...] = (Winograd,)

    def forward(self, x: Tensor) -> Tensor:
        return self.form_for(x)(x)

    def form_for(self, x: Tensor) -> Callable[[Tensor], Tensor]:
        if not x.is_cpu:
            return super().forward
        if (key := (x.shape[1:], x.dtype)) not in self._forms:
            cheaper = (form(self, x) for form in self.FORMS if form.is_faster(self, x))
            self._forms[key] = next(cheaper, super().forward)
        return self._forms[key]

    @cached_property
    def _forms(self) -> dict[tuple[torch.Size, torch.dtype], Callable[[Tensor], Tensor]]:
        return {}


class PooledConv(nn.Module):
    """A convolution with its ReLU, then `pool`, a maximum over `window` x `window` at stride 2.

    The Winograd kernel pools each tile at once, so the largest maps are never written to memory.
    """

    def __init__(self, conv: TunedConv, pool: nn.Module, window: int) -> None:
        super().__init__()
        assert conv.relu and window in (2, 3)
        self.conv, self.pool, self.window = conv, pool, window

    def forward(self, x: Tensor) -> Tensor:
        form = self.conv.form_for(x)
        if isinstance(form, Winograd) and form.shape[-3] % 2 == form.shape[-2] % 2 == 0:
            return form(x, self.window)
        return self.pool(form(x))


def fuse(network: nn.Module) -> nn.Module:
    """Return a copy in which each convolution is fused with the norm, ReLU and pool after it."""
    fused = deepcopy(network)
    _fuse_in_place(fused)
    return fused


def _fuse_in_place(network: nn.Module) -> None:
    children = list(network.named_children())
    for index, (name, child) in enumerate(children):
        if not _is_plain_conv(child):
            _fuse_in_place(child)
            continue
        conv, relu, pool = cast(Conv, child), False, None
        for later_name, later in children[index + 1 :] if type(network) is nn.Sequential else []:
            if type(later) in (nn.BatchNorm2d, nn.BatchNorm3d) and not relu:
                conv = fuse_conv_bn_eval(conv, cast(nn.BatchNorm2d, later))
            elif type(later) is nn.ReLU:
                relu = True
            elif relu and pool is None and _is_halving(later):
                pool = later
            else:
                break
            setattr(network, later_name, nn.Identity())
        padding = cast(tuple[int, ...], conv.padding)
        fused = TunedConv(
            conv.weight, conv.bias, conv.stride, padding, conv.dilation, conv.groups, relu
        )
        setattr(network, name, fused if pool is None else PooledConv(fused, pool, 2))


def _is_halving(module: nn.Module) -> bool:
    if type(module) is not nn.MaxPool2d:
        return False
    return (module.kernel_size, module.stride, module.padding, module.dilation) == (2, 2, 0, 1)


def _is_plain_conv(module: nn.Module) -> bool:
    """Subclasses are left alone: they change the weights or the padding on each call."""
    return (
        type(module) in (nn.Conv2d, nn.Conv3d)
        and module.padding_mode == "zeros"
        and not isinstance(module.padding, str)
    )
