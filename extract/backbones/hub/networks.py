"""X-CLIP, SigLIP 2 and V-JEPA 2 in plain torch, which starts seconds sooner than transformers.

Each gives the pooled features that `Encoder` gets from transformers' own model.
"""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from extract.backbones.hub.transformer import (
    EVERY_TOKEN,
    Block,
    Checkpoint,
    Patches,
    SelfAttention,
    attend,
)
from extract.kernels.linear import Activation, Linear, tune_linear_layers
from extract.weights.checkpoints import read_weights

ROTARY_BASE = 10_000
# In a flat picture, rounding in the first blocks would drown the small differences among patches.
SHARE_OF_EXACT_BLOCKS = 1 / 6


def read_network(kind: str, weights: Path, depth: int, heads: int) -> nn.Module:
    network = {"xclip": XClip, "siglip": Siglip, "vjepa2": VJepa2}[kind]
    return network(Checkpoint(weights, read_weights(weights)), depth, heads)


def tune(network: Any, fast: bool) -> nn.Module:
    later = network.blocks[round(SHARE_OF_EXACT_BLOCKS * len(network.blocks)) :]
    return tune_linear_layers(network, in_integers=later if fast else None)


class XClip(nn.Module):
    """Ni et al., 2022: CLIP on each frame, with one more token that carries news of the others."""

    EPSILON = 1e-5

    def __init__(self, checkpoint: Checkpoint, depth: int, heads: int) -> None:
        super().__init__()
        model = checkpoint / "vision_model"
        self.patches = Patches(model["embeddings.patch_embedding.weight"])
        self.class_token = nn.Buffer(model["embeddings.class_embedding"])
        self.positions = nn.Buffer(model["embeddings.position_embedding.weight"])
        self.first_norm = model.norm("pre_layernorm", self.EPSILON)
        self.last_norm = model.norm("post_layernorm", self.EPSILON)
        layers = [model / f"encoder.layers.{index}" for index in range(depth)]
        self.messages = nn.ModuleList(_Message(layer, heads, self.EPSILON) for layer in layers)
        self.blocks = nn.ModuleList(
            _clip_block(x, heads, self.EPSILON, "quick_gelu") for x in layers
        )

    def forward(self, bursts: Tensor) -> Tensor:
        patches = self.patches(bursts).flatten(0, 1)
        x = torch.cat([self.class_token.expand(len(patches), 1, -1), patches], dim=1)
        x = self.first_norm(x + self.positions)
        for message, block in zip(self.messages, self.blocks, strict=True):
            news = message(x[:, 0].unflatten(0, (len(bursts), -1))).flatten(0, 1)
            # Of the last block, only the class token is needed.
            kept = slice(1 if block is self.blocks[-1] else -1)
            x = block(torch.cat([x, news[:, None]], dim=1), kept)
        return _mean_as_map(self.last_norm(x[:, 0]).unflatten(0, (len(bursts), -1)))


class _Message(nn.Module):
    def __init__(self, layer: Checkpoint, heads: int, epsilon: float) -> None:
        super().__init__()
        self.project, self.norm = layer.linear("message_fc"), layer.norm("message_ln", epsilon)
        self.attention = _clip_attention(layer / "message_attn", heads)

    def forward(self, class_tokens: Tensor) -> Tensor:
        x = self.project(class_tokens)
        return x + self.attention(self.norm(x), EVERY_TOKEN)


class Siglip(nn.Module):
    """Tschannen et al., 2025: a transformer over one picture, pooled by a learned query."""

    EPSILON = 1e-6

    def __init__(self, checkpoint: Checkpoint, depth: int, heads: int) -> None:
        super().__init__()
        model, self.heads = checkpoint / "vision_model", heads
        embedding, head = model / "embeddings.patch_embedding", model / "head"
        self.patches = Patches(embedding["weight"], embedding["bias"])
        self.positions = nn.Buffer(model["embeddings.position_embedding.weight"])
        layers = [model / f"encoder.layers.{index}" for index in range(depth)]
        blocks = (_clip_block(layer, heads, self.EPSILON, "gelu_tanh") for layer in layers)
        self.blocks = nn.Sequential(*blocks)
        self.last_norm = model.norm("post_layernorm", self.EPSILON)
        weight, bias = head["attention.in_proj_weight"], head["attention.in_proj_bias"]
        width = weight.shape[1]
        self.query = nn.Buffer(head["probe"] @ weight[:width].T + bias[:width])
        self.keys_and_values = Linear(weight[width:], bias[width:])
        self.project = head.linear("attention.out_proj")
        self.perceptron = _perceptron(head, "layernorm", self.EPSILON, "gelu_tanh")

    def forward(self, keyframes: Tensor) -> Tensor:
        tokens = self.last_norm(self.blocks(self.patches(keyframes)[:, 0] + self.positions))
        keys, values = self.keys_and_values(tokens).chunk(2, dim=-1)
        x = self.project(attend(self.query.expand(len(tokens), 1, -1), keys, values, self.heads))
        return _mean_as_map(x + self.perceptron(x))


class VJepa2(nn.Module):
    """Assran et al., 2025: a transformer over a whole burst, with rotary positions."""

    EPSILON = 1e-6

    def __init__(self, checkpoint: Checkpoint, depth: int, heads: int) -> None:
        super().__init__()
        model, self.heads = checkpoint / "encoder", heads
        embedding = model / "embeddings.patch_embeddings.proj"
        self.patches = Patches(embedding["weight"], embedding["bias"])
        self.blocks = nn.ModuleList(self._block(model / f"layer.{n}") for n in range(depth))
        self.last_norm = model.norm("layernorm", self.EPSILON)

    def _block(self, layer: Checkpoint) -> Block:
        project_in = (layer / "attention").joined("query", "key", "value")
        attention = SelfAttention(project_in, layer.linear("attention.proj"), self.heads)
        perceptron = _perceptron(layer, "norm2", self.EPSILON, "gelu")
        return Block(layer.norm("norm1", self.EPSILON), attention, perceptron)

    def forward(self, bursts: Tensor) -> Tensor:
        patches = self.patches(bursts)
        angles = self._angles(patches).repeat(1, self.heads)
        cosines, sines = angles.cos().to(patches.dtype), angles.sin().to(patches.dtype)
        sines[:, ::2] *= -1

        def rotate(x: Tensor) -> Tensor:
            swapped = torch.stack([x[..., 1::2], x[..., ::2]], dim=-1).flatten(-2)
            return swapped.mul_(sines).addcmul_(x, cosines)

        x = patches.flatten(1, 2)
        for block in self.blocks:
            x = block(x, rotate=rotate)
        return _mean_as_map(self.last_norm(x))

    def _angles(self, patches: Tensor) -> Tensor:
        """For each token and each channel of a head: a third each for time, row and column."""
        _, steps, count, channels = patches.shape
        side, width = round(count**0.5), channels // self.heads
        pairs = width // 6
        places = (torch.arange(n, device=patches.device) for n in (steps, side, side))
        rates = ROTARY_BASE ** (-torch.arange(pairs, device=patches.device) / pairs)
        # The weights were trained with the rates repeated in this order, not pair by pair.
        angles = (torch.cartesian_prod(*places)[:, :, None] * rates.repeat(2)).flatten(1)
        return nn.functional.pad(angles, (0, width - angles.shape[1]))


def _clip_block(layer: Checkpoint, heads: int, epsilon: float, activation: Activation) -> Block:
    return Block(
        layer.norm("layer_norm1", epsilon),
        _clip_attention(layer / "self_attn", heads),
        _perceptron(layer, "layer_norm2", epsilon, activation),
    )


def _clip_attention(part: Checkpoint, heads: int) -> SelfAttention:
    return SelfAttention(part.joined("q_proj", "k_proj", "v_proj"), part.linear("out_proj"), heads)


def _perceptron(layer: Checkpoint, norm: str, epsilon: float, activation: Activation) -> nn.Module:
    widen, narrow = layer.linear("mlp.fc1", activation), layer.linear("mlp.fc2")
    return nn.Sequential(layer.norm(norm, epsilon), widen, narrow)


def _mean_as_map(x: Tensor) -> Tensor:
    return x.float().mean(dim=1)[:, :, None, None]
