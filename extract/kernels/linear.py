"""Linear layers for inference, which are most of a transformer's work."""

from collections.abc import Callable
from copy import deepcopy
from functools import cached_property, partial
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from extract.kernels.integers import Int8Product

Activation = Literal["gelu", "gelu_tanh", "quick_gelu"]

IN_TORCH: dict[Activation | None, Callable[[Tensor], Tensor]] = {
    None: lambda x: x,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "quick_gelu": lambda x: F.silu(x.mul_(1.702), inplace=True).div_(1.702),
}
IN_ONEDNN: dict[Activation | None, tuple[str, list[float], str]] = {
    None: ("none", [], ""),
    "gelu": ("gelu", [], "none"),
    "gelu_tanh": ("gelu", [], "tanh"),
}


class Linear(nn.Module):
    """A linear layer and its activation. It uses the given tensors, without copying them."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None, activation: Activation | None = None
    ) -> None:
        super().__init__()
        self.weight = nn.Buffer(weight.detach())
        self.bias = nn.Buffer(weight.new_zeros(len(weight)) if bias is None else bias.detach())
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        return IN_TORCH[self.activation](F.linear(x, self.weight, self.bias))


class FusedLinear(Linear):
    """With AVX-512 it is one kernel of oneDNN, up to three times as fast as torch's choice."""

    def forward(self, x: Tensor) -> Tensor:
        if not (x.is_cpu and torch.backends.cpu.get_cpu_capability() == "AVX512"):
            return super().forward(x)
        multiply = partial(torch.ops.mkldnn._linear_pointwise, x.contiguous(), self.weight)
        if self.activation in IN_ONEDNN:
            return multiply(self.bias, *IN_ONEDNN[self.activation])
        return IN_TORCH[self.activation](multiply(self.bias, *IN_ONEDNN[None]))


class Int8Linear(Linear):
    """On a CPU it multiplies in 8-bit integers."""

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu:
            return super().forward(x)
        # GELU's two forms differ by far less than the rounding, and torch's tanh is slow.
        activate = IN_TORCH["gelu" if self.activation == "gelu_tanh" else self.activation]
        return activate(self._product(x)).to(x.dtype)

    @cached_property
    def _product(self) -> Int8Product:
        return Int8Product(self.weight, self.bias)


def tune_linear_layers(network: nn.Module, in_integers: nn.Module | None = None) -> nn.Module:
    """Return a copy with faster linear layers. Those within `in_integers` lose some precision."""
    rounded = set(in_integers.modules() if in_integers else ())
    tuned = {
        id(layer): (Int8Linear if layer in rounded else FusedLinear)(
            layer.weight, layer.bias, getattr(layer, "activation", None)
        )
        for layer in network.modules()
        # A subclass may do more than multiply.
        if type(layer) is nn.Linear or type(layer) is Linear
    }
    return deepcopy(network, tuned)
