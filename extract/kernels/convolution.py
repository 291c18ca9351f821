"""A convolution for inference, through the kernels that each device runs fastest."""

import torch
from torch import Tensor, nn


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
        self.layout = torch.channels_last if weight.ndim == 4 else torch.channels_last_3d
        # Copy to get canonical strides: oneDNN misreads other strides on an axis of length one.
        self.weight = nn.Buffer(weight.detach().to(memory_format=self.layout, copy=True))
        self.bias = nn.Buffer(weight.new_zeros(len(weight)) if bias is None else bias.detach())
        self.stride, self.padding, self.groups = list(stride), list(padding), groups
        self.dilation = list(dilation or [1] * len(stride))
        self.relu = relu
        self._packed: dict[torch.Size, Tensor] = {}

    def forward(self, x: Tensor) -> Tensor:
        x = x.contiguous(memory_format=self.layout)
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
