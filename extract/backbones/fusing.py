"""Inference-only rewrites that leave a network's function as it is."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

Conv = nn.Conv2d | nn.Conv3d


class FusedConv(nn.Module):
    """A convolution, its bias and optionally a ReLU as one channels-last kernel."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        stride: tuple[int, ...],
        padding: tuple[int, ...],
        dilation: tuple[int, ...] | None = None,
        groups: int = 1,
        relu: bool = True,
    ) -> None:
        super().__init__()
        self._layout = torch.channels_last if weight.ndim == 4 else torch.channels_last_3d
        self.weight = nn.Buffer(weight.detach().contiguous(memory_format=self._layout))
        self.bias = nn.Buffer(weight.new_zeros(len(weight)) if bias is None else bias.detach())
        self.stride, self.padding, self.groups = list(stride), list(padding), groups
        self.dilation = list(dilation or [1] * len(stride))
        self.relu = relu
        self._packed: dict[torch.Size, Tensor] = {}

    def forward(self, x: Tensor) -> Tensor:
        x = x.contiguous(memory_format=self._layout)
        if x.is_cpu and torch.backends.mkldnn.is_available():
            return self._through_onednn(x)
        geometry = (self.stride, self.padding, self.dilation, self.groups)
        if x.is_cuda and self.relu and self.groups == 1:
            return torch.cudnn_convolution_relu(x, self.weight, self.bias, *geometry)
        convolve = torch.conv2d if x.ndim == 4 else torch.conv3d
        y = convolve(x, self.weight, self.bias, *geometry)
        return y.relu_() if self.relu else y

    def _through_onednn(self, x: Tensor) -> Tensor:
        # torch's own dispatch repacks the weights on every call, and with one thread and a small
        # batch it picks a kernel five times slower.
        onednn = torch.ops.mkldnn
        geometry = (self.padding, self.stride, self.dilation, self.groups)
        if x.shape not in self._packed:
            self._packed[x.shape] = onednn._reorder_convolution_weight(
                self.weight, *geometry, list(x.shape)
            )
        activation = "relu" if self.relu else "none"
        return onednn._convolution_pointwise(
            x, self._packed[x.shape], self.bias, *geometry, activation, [], ""
        )


def fuse(network: nn.Module) -> nn.Module:
    """Swap convolutions for fused ones, in place, with the norm and ReLU next in a sequence."""
    children = list(network.named_children())
    for place, (name, child) in enumerate(children):
        if not _is_plain_conv(child):
            fuse(child)
            continue
        conv, relu = cast(Conv, child), False
        for later_name, later in children[place + 1 :] if type(network) is nn.Sequential else []:
            if type(later) in (nn.BatchNorm2d, nn.BatchNorm3d) and not relu:
                conv = fuse_conv_bn_eval(conv, cast(nn.BatchNorm2d, later))
            elif type(later) is nn.ReLU:
                relu = True
            else:
                break
            setattr(network, later_name, nn.Identity())
        padding = cast(tuple[int, ...], conv.padding)
        fused = FusedConv(
            conv.weight, conv.bias, conv.stride, padding, conv.dilation, conv.groups, relu
        )
        setattr(network, name, fused)
    return network


def _is_plain_conv(module: nn.Module) -> bool:
    """Subclasses are left alone: they change the weights or the padding on each call."""
    return (
        type(module) in (nn.Conv2d, nn.Conv3d)
        and module.padding_mode == "zeros"
        and not isinstance(module.padding, str)
    )
