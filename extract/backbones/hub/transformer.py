"""The parts of a vision transformer, made from the tensors of a checkpoint."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from extract.kernels.linear import Activation, Linear
from stores.errors import WeightsError

EVERY_TOKEN = slice(None)


@dataclass(frozen=True)
class Checkpoint:
    """The tensors whose names start with `prefix`. `checkpoint / name` goes one level down."""

    path: Path
    tensors: Mapping[str, Tensor]
    prefix: str = ""

    def __truediv__(self, name: str) -> Self:
        return replace(self, prefix=f"{self.prefix}{name}.")

    def __getitem__(self, name: str) -> Tensor:
        if (key := self.prefix + name) not in self.tensors:
            raise WeightsError(f"{self.path}: does not match its config.json: it has no '{key}'")
        return self.tensors[key].float()

    def linear(self, name: str, activation: Activation | None = None) -> Linear:
        return Linear(self[f"{name}.weight"], self[f"{name}.bias"], activation)

    def joined(self, *names: str) -> Linear:
        """One layer in place of several that have the same input."""
        weight, bias = (torch.cat([self[f"{n}.{p}"] for n in names]) for p in ("weight", "bias"))
        return Linear(weight, bias)

    def norm(self, name: str, epsilon: float) -> nn.LayerNorm:
        weight, bias = self[f"{name}.weight"], self[f"{name}.bias"]
        norm = nn.LayerNorm(len(weight), epsilon, device="meta")
        norm.load_state_dict({"weight": weight, "bias": bias}, assign=True)
        return norm


class Patches(nn.Module):
    """A convolution whose stride is its size, as the matrix product that it amounts to.

    It maps batch x 3 x frames x height x width to batch x time steps x patches x channels.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        self.size = (1, *weight.shape[2:])[-3:]
        # Bursts have their colours last in memory, so this order is the cheapest to gather.
        self.project = Linear(weight.movedim(1, -1).flatten(1), bias)

    def forward(self, bursts: Tensor) -> Tensor:
        x = bursts.movedim(1, -1)
        for axis, size in enumerate(self.size, 1):
            x = x.unfold(axis, size, size)
        return self.project(x.movedim(4, -1).flatten(4).flatten(2, 3))


class SelfAttention(nn.Module):
    """`project_in` gives the queries, keys and values side by side."""

    def __init__(self, project_in: Linear, project_out: Linear, heads: int) -> None:
        super().__init__()
        self.project_in, self.project_out, self.heads = project_in, project_out, heads

    def forward(
        self, x: Tensor, kept: slice, rotate: Callable[[Tensor], Tensor] | None = None
    ) -> Tensor:
        queries, keys, values = self.project_in(x).chunk(3, dim=-1)
        if rotate:
            queries, keys = rotate(queries), rotate(keys)
        return self.project_out(attend(queries[:, kept], keys, values, self.heads))


def attend(queries: Tensor, keys: Tensor, values: Tensor, heads: int) -> Tensor:
    """Each argument, and the result, is batch x tokens x channels."""
    by_head = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in (queries, keys, values))
    return F.scaled_dot_product_attention(*by_head).transpose(1, 2).flatten(2)


class Block(nn.Module):
    """Attention and then a perceptron, each after a norm. Only the `kept` tokens come out."""

    def __init__(self, norm: nn.Module, attention: SelfAttention, perceptron: nn.Module) -> None:
        super().__init__()
        self.norm, self.attention, self.perceptron = norm, attention, perceptron

    def forward(
        self, x: Tensor, kept: slice = EVERY_TOKEN, rotate: Callable[[Tensor], Tensor] | None = None
    ) -> Tensor:
        x = self.attention(self.norm(x), kept, rotate).add_(x[:, kept])
        return self.perceptron(x).add_(x)
