"""The user's choices for stage one, and the spec that they come to."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Self

from extract.backbones import Backbone, BackboneRequest, load_backbone
from extract.backbones.weights import recall, remember, sha256_of
from extract.threads import one_torch_thread
from stores.errors import SettingsError
from stores.spec import CropMode, FeatureSpec, Pooling

LIMITS = {
    "segments": (1, 4096),
    "size": (32, 2048),
    "grid": (1, 256),
    "burst": (1, 256),
    "stride": (1, 100_000),
    "fps": (0.001, 1000),
}


@dataclass(frozen=True, kw_only=True)
class FeatureSettings:
    """What features to make. None leaves each choice to the backbone."""

    backbone: str = "i3d"
    weights: str | PathLike[str] | None = None
    layer: str | None = None
    segments: int | None = None
    size: int | None = None
    squash: bool = False
    crop_mode: CropMode | None = None
    grid: int | None = None
    pooling: Pooling = "max"
    burst: int | None = None
    stride: int | None = None
    fps: float | None = None
    fast: bool = False

    def __post_init__(self) -> None:
        for name, (least, most) in LIMITS.items():
            if (value := getattr(self, name)) is not None and not least <= value <= most:
                raise SettingsError(f"{name} must be from {least} to {most}, not {value}")

    @classmethod
    def like(cls, spec: FeatureSpec, weights: Path | None = None) -> Self:
        """The settings that made `spec`, with its weights looked for by their hash."""
        return cls(
            backbone=spec.backbone,
            weights=recall(spec.weights_sha256, weights),
            layer=spec.layer,
            segments=spec.segments,
            size=spec.size,
            squash=spec.short_side is None,
            crop_mode=spec.crop_mode,
            grid=spec.grid,
            pooling=spec.pooling,
            burst=spec.burst_frames,
            stride=spec.stride,
            fps=spec.fps,
            fast=spec.fast,
        )

    @one_torch_thread()  # for steps this small, further threads would mostly spin
    def load(self) -> tuple[Backbone, FeatureSpec]:
        weights = None if self.weights is None else Path(self.weights)
        backbone = load_backbone(BackboneRequest(self.backbone, weights, self.layer, self.size))
        if backbone.burst_frames == 1 and self.burst not in (None, 1):
            raise SettingsError(f"{self.backbone} sees single frames, not bursts of {self.burst}")
        sha256 = sha256_of(backbone.weights)
        if weights is not None:
            remember(backbone.weights, sha256)
        short_side = max(backbone.size, int(backbone.size / backbone.crop_share))
        return backbone, FeatureSpec(
            backbone=self.backbone,
            layer=backbone.layer,
            weights_sha256=sha256,
            segments=self.segments or backbone.segments,
            burst_frames=self.burst or backbone.burst_frames,
            short_side=None if self.squash else short_side,
            size=backbone.size,
            interpolation=backbone.interpolation,
            mean=backbone.mean,
            std=backbone.std,
            crop_mode="center" if self.squash else self.crop_mode or backbone.crop_mode,
            grid=self.grid,
            pooling=self.pooling,
            stride=self.stride,
            fps=self.fps or backbone.fps,
            fast=self.fast,
        )
