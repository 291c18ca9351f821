"""Turning the outputs of transformers' video and image models into feature maps."""

import inspect
from typing import Any

from torch import Tensor, nn

from extract.backbones.base import POOLED

# These have no class token, so their pooled output is the mean of their patches.
WITHOUT_CLASS_TOKEN = ("ijepa", "videomae", "videoprism_vision_model", "vjepa2")


def frames_of(config: Any) -> int:
    """How many frames a model takes at once."""
    return getattr(config, "num_frames", None) or getattr(config, "frames_per_clip", 1)


class Encoder(nn.Module):
    """A model's pooled output as a map of one cell, or its patches averaged over time."""

    def __init__(self, model: Any, layer: str, is_resized: bool) -> None:
        super().__init__()
        self.model, self.layer = model, layer
        self.kind: str = model.config.model_type
        # X-CLIP takes a burst's frames as a batch of pictures, and groups them itself.
        self.takes_pictures = frames_of(model.config) == 1 or self.kind == "xclip_vision_model"
        wanted = {"skip_predictor": True, "interpolate_pos_encoding": is_resized}
        known = inspect.signature(model.forward).parameters
        self.options = {name: value for name, value in wanted.items() if name in known}

    def forward(self, bursts: Tensor) -> Tensor:
        videos = bursts.transpose(1, 2)
        pixels = videos.flatten(end_dim=1) if self.takes_pictures else videos
        output = self.model(pixels, **self.options)
        if self.layer == POOLED:
            maps = self._pooled(output).flatten(1)[:, :, None, None]
        else:
            maps = self._grid(output.last_hidden_state, bursts.shape[-1])
        return maps.unflatten(0, (len(bursts), -1)).float().mean(dim=1)

    def _pooled(self, output: Any) -> Tensor:
        if (pooled := output.get("pooler_output")) is not None:
            return pooled
        tokens = output.last_hidden_state
        if tokens.ndim == 4:
            return tokens.mean(dim=(2, 3))
        return tokens.mean(dim=1) if self.kind in WITHOUT_CLASS_TOKEN else tokens[:, 0]

    def _grid(self, tokens: Tensor, size: int) -> Tensor:
        """A map of channels x height x width for each time step of each input."""
        if tokens.ndim == 4:
            return tokens
        config, count = self.model.config, tokens.shape[1]
        # Swin and its like merge patches, so they end with fewer than they start with.
        side = min(
            size // (getattr(config, "patch_size", 0) or config.tubelet_size[-1]), count**0.5
        )
        side = int(side)
        patches = tokens[:, count % side**2 :]  # class and register tokens come first
        if self.kind == "timesformer":  # which lists all the times of a patch together
            patches = patches.unflatten(1, (side**2, -1)).transpose(1, 2)
        return patches.reshape(-1, side, side, tokens.shape[-1]).movedim(-1, 1)
