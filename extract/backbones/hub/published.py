"""The models that longact runs without transformers, and what their settings files say."""

import hashlib
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from extract.backbones.base import POOLED, Backbone, BackboneRequest
from extract.backbones.hub.description import describe
from stores.spec import PILLOW, CropMode

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True, kw_only=True)
class Published:
    kind: str  # the `model_type` in its config.json
    depth: int
    heads: int
    frames: int
    size: int
    short_side: int
    crop_mode: CropMode = "center"
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)

    def backbone(self, folder: Path, fast: bool) -> Backbone:
        return describe(
            partial(self._network, folder / "model.safetensors"),
            partial(_tune, fast=fast),
            folder,
            self.kind,
            self.frames,
            layer=POOLED,
            size=self.size,
            crop_share=self.size / (self.short_side + 0.5),
            crop_mode=self.crop_mode,
            mean=self.mean,
            std=self.std,
            # V-JEPA 2's positions act only on attention, so equal patches stay equal throughout.
            blank_frames=2 if self.kind == "vjepa2" else None,
            interpolation=f"{PILLOW}bilinear",
        )

    def _network(self, weights: Path) -> "nn.Module":
        from extract.backbones.hub.networks import read_network

        return read_network(self.kind, weights, self.depth, self.heads)


# By `settings_hash`, so that a model whose settings differ at all is left to transformers.
PUBLISHED = {
    "24c360a33eb6fd63": Published(
        kind="xclip", depth=12, heads=12, frames=8, size=224, short_side=224
    ),
    "67b02b044b4bba1a": Published(
        kind="siglip",
        depth=12,
        heads=12,
        frames=1,
        size=224,
        short_side=224,
        crop_mode="squash",
        mean=(0.5, 0.5, 0.5),
        std=(0.5, 0.5, 0.5),
    ),
    "df27774a0cde129d": Published(
        kind="vjepa2", depth=24, heads=16, frames=64, size=256, short_side=292
    ),
}


def find_published(folder: Path, layer: str, request: BackboneRequest) -> Backbone | None:
    """The folder's model, if it is one of `PUBLISHED` and is wanted at its own layer and size."""
    model = PUBLISHED.get(settings_hash(folder))
    is_one_file = (folder / "model.safetensors").is_file()
    if model and is_one_file and layer == POOLED and request.size in (None, model.size):
        return model.backbone(folder, request.fast)
    return None


def settings_hash(folder: Path) -> str:
    files = [folder / "config.json", *sorted(folder.glob("*processor_config.json"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


def _tune(network: "nn.Module", fast: bool) -> "nn.Module":
    from extract.backbones.hub.networks import tune

    return tune(network, fast)
