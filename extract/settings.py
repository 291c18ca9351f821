"""The user's choices for stage one, and the spec that they come to."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from extract.backbones import Backbone, BackboneRequest, load_backbone
from stores.errors import SettingsError
from stores.spec import FeatureSpec

LIMITS = {"segments": (1, 4096), "size": (32, 2048), "grid": (1, 256)}


@dataclass(frozen=True, kw_only=True)
class FeatureSettings:
    """What features to make. None leaves each choice to the backbone."""

    backbone: str = "i3d"
    weights: str | PathLike[str] | None = None
    layer: str | None = None
    segments: int | None = None
    size: int | None = None
    squash: bool = False
    grid: int | None = None

    def __post_init__(self) -> None:
        for name, (least, most) in LIMITS.items():
            if (value := getattr(self, name)) is not None and not least <= value <= most:
                raise SettingsError(f"{name} must be from {least} to {most}, not {value}")

    def load(self) -> tuple[Backbone, FeatureSpec]:
        weights = None if self.weights is None else Path(self.weights)
        backbone = load_backbone(BackboneRequest(self.backbone, weights, self.layer, self.size))
        return backbone, FeatureSpec(
            backbone=self.backbone,
            layer=backbone.layer,
            weights_sha256=backbone.weights_sha256,
            segments=self.segments or backbone.segments,
            burst_frames=backbone.burst_frames,
            short_side=None
            if self.squash
            else max(backbone.size, int(backbone.size / backbone.crop_share)),
            size=backbone.size,
            interpolation=backbone.interpolation,
            mean=backbone.mean,
            std=backbone.std,
            grid=self.grid,
        )
