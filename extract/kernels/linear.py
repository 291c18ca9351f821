"""Linear layers for inference, which are most of a transformer's work."""

from copy import deepcopy

from torch import Tensor, nn
from torch.nn import functional as F

from extract.kernels.convolution import FusedConv


class PackedLinear(nn.Module):
    """On a CPU it runs as a 1x1 convolution, for which oneDNN packs the weights only once."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.conv = FusedConv(
            layer.weight[:, :, None, None], layer.bias, (1, 1), (0, 0), relu=False
        )

    @property
    def weight(self) -> Tensor:
        return self.conv.weight[:, :, 0, 0]

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu:
            return F.linear(x, self.weight, self.conv.bias)
        row = x.reshape(1, 1, -1, x.shape[-1]).movedim(-1, 1)
        return self.conv(row).movedim(1, -1).reshape(*x.shape[:-1], -1)


def pack_linear_layers(network: nn.Module) -> nn.Module:
    """Return a copy in which each linear layer is a `PackedLinear`."""
    layers = (module for module in network.modules() if type(module) is nn.Linear)
    return deepcopy(network, {id(layer): PackedLinear(layer) for layer in layers})
