"""The user's settings for extraction, and the `FeatureSpec` that they resolve to."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self, get_args

from extract.backbones import Backbone, BackboneRequest, load_backbone
from extract.backbones.base import spread_seconds
from extract.weights.cache import find_by_hash, hash_of_weights, holds_weights, link_by_hash
from stores.errors import SettingsError, require_within
from stores.files import PathName
from stores.regions import Region
from stores.spec import PIXEL_VERSION, CropMode, FeatureSpec, Pooling

DEFAULT_BACKBONE = "i3d"
LIMITS = {
    "segments": (1, 4096),
    "size": (32, 2048),
    "grid": (1, 256),
    "burst": (1, 256),
    "burst_seconds": (0.01, 600),
    "stride": (1, 100_000),
    "fps": (0.001, 1000),
}
SAMPLING = ("segments", "burst", "burst_seconds", "stride", "fps", "timeline")
# A timeline has this many segments a second, and a burst's frames last about a second.
TIMELINE_RATE = 3
TIMELINE_ROW_SEGMENTS = 64


def parse_region(given: str | Sequence[float] | None) -> Region | None:
    try:
        return None if given is None else Region.parse(given)
    except ValueError as error:
        raise SettingsError(str(error)) from None


@dataclass(frozen=True, kw_only=True)
class FeatureSettings:
    """What features to make. A setting left as None comes from the store, or else the backbone.

    Args:
        backbone: A name from `longact list`. By default "i3d".
        weights: The backbone's weights, instead of a download: a file, or the folder of a model
            from the hub.
        revision: The commit to download, for a model from the hub. By default the cached one.
        layer: "grid" for the patches of a model from the hub, "pooled" for a timm model's pooled
            output, or an earlier layer of VGG such as "relu5_2".
        segments: How many evenly spread bursts to take from each clip. If nothing about sampling
            is given, `extract` chooses what suits the clips' lengths.
        size: The side of the square that the backbone sees, in pixels.
        squash: Squash the whole picture into that square, instead of cropping its centre.
        crop_mode: timm's "center", "squash" or "border", instead of the model's own.
        region: The part of the picture to use: left, top, width and height, in pixels or as
            fractions of the picture.
        grid: Pool each feature map to this many cells a side.
        pooling: "max" or "mean", for `grid`.
        burst: Frames in a burst.
        burst_seconds: Spread a burst's frames over this long, or over all of a shorter clip.
        stride: Take a burst every this many frames, so that longer clips have more segments.
        fps: Resample the video to this frame rate first.
        timeline: Give `stride`, `fps`, `burst`, `grid` and `pooling` defaults that suit a timeline.
            `extract` then takes whole videos.
        fast: Move bursts to nearby keyframes, and compute in lower precision.
    """

    backbone: str | None = None
    weights: PathName | None = None
    revision: str | None = None
    layer: str | None = None
    segments: int | None = None
    size: int | None = None
    squash: bool | None = None
    crop_mode: CropMode | None = None
    region: str | Sequence[float] | None = None
    grid: int | None = None
    pooling: Pooling | None = None
    burst: int | None = None
    burst_seconds: float | None = None
    stride: int | None = None
    fps: float | None = None
    timeline: bool | None = None
    fast: bool | None = None

    def __post_init__(self) -> None:
        for name, limits in LIMITS.items():
            require_within(name, getattr(self, name), *limits)
        for name, kind in (("pooling", Pooling), ("crop_mode", CropMode)):
            if (value := getattr(self, name)) not in (None, *get_args(kind)):
                choices = ", ".join(get_args(kind))
                raise SettingsError(f"{name} cannot be '{value}'; choose from: {choices}")
        # As a tuple, the settings can be hashed.
        object.__setattr__(self, "region", parse_region(self.region))

    @property
    def says_how_to_sample(self) -> bool:
        return any(getattr(self, name) for name in SAMPLING)

    @classmethod
    def like(cls, spec: FeatureSpec, weights: Path | None = None) -> Self:
        """Return the settings that made `spec`, looking up its weights by their hash."""
        return cls(
            backbone=spec.backbone,
            weights=find_by_hash(spec.weights_sha256, weights),
            revision=spec.revision or None,
            layer=spec.layer,
            segments=spec.segments,
            size=spec.size,
            squash=spec.short_side is None,
            crop_mode=spec.crop_mode,
            region=spec.region,
            grid=spec.grid,
            pooling=spec.pooling,
            burst=spec.burst_frames,
            burst_seconds=spec.burst_seconds,
            stride=spec.stride,
            fps=spec.fps,
            fast=spec.fast,
        )

    def completed_by(self, spec: FeatureSpec | None) -> Self:
        """Fill in the unset settings from a store's spec, unless it is for another backbone."""
        if spec is None or spec.is_imported or self.backbone not in (None, spec.backbone):
            return self
        given = {name: value for name, value in asdict(self).items() if value is not None}
        weights = given.pop("weights", None)
        return replace(self.like(spec, weights and Path(weights)), **given)

    def repeats(self, spec: FeatureSpec | None) -> bool:
        """Whether these are the very settings that made `spec`, which is told without loading."""
        if spec is None or spec.is_imported or spec.pixel_version != PIXEL_VERSION:
            return False
        same_weights = not self.weights or holds_weights(Path(self.weights), spec.weights_sha256)
        return same_weights and replace(self.like(spec), weights=self.weights) == self

    def load(self) -> tuple[Backbone, FeatureSpec]:
        weights = None if self.weights is None else Path(self.weights)
        name = self.backbone or DEFAULT_BACKBONE
        request = BackboneRequest(
            name, weights, self.layer, self.size, self.grid, self.revision, bool(self.fast)
        )
        backbone = load_backbone(request)
        if backbone.burst_frames == 1 and (self.burst not in (None, 1) or self.burst_seconds):
            raise SettingsError(f"{name} sees single frames, not bursts")
        if backbone.has_fixed_burst and self.burst not in (None, backbone.burst_frames):
            raise SettingsError(
                f"{name} sees bursts of {backbone.burst_frames} frames, not {self.burst}; "
                "--burst-seconds sets how long they last"
            )
        sha256 = hash_of_weights(backbone.weights)
        if weights is not None:
            link_by_hash(backbone.weights, sha256)
        settings = self._for_timeline(backbone) if self.timeline else self
        return backbone, settings._spec(name, backbone, sha256)

    def _for_timeline(self, backbone: Backbone) -> Self:
        """Resampling first makes the stride and the burst last as long in every video."""
        burst = (
            backbone.timeline_burst_frames or backbone.short_burst_frames or backbone.burst_frames
        )
        fps = self.fps or backbone.fps or TIMELINE_RATE * max(1, round(burst / TIMELINE_RATE))
        return replace(
            self,
            burst=self.burst or burst,
            fps=float(fps),
            stride=self.stride or max(1, round(fps / TIMELINE_RATE)),
            segments=self.segments or TIMELINE_ROW_SEGMENTS,
            grid=self.grid or 1,
            pooling=self.pooling or "mean",
        )

    def _spec(self, name: str, backbone: Backbone, sha256: str) -> FeatureSpec:
        short_side = max(backbone.size, int(backbone.size / backbone.crop_share))
        burst = self.burst or backbone.burst_frames
        # With `fps`, the user has said how far apart a burst's frames are.
        spreads = backbone.spreads_frames and not self.fps
        return FeatureSpec(
            backbone=name,
            layer=backbone.layer,
            weights_sha256=sha256,
            revision=backbone.revision,
            segments=self.segments or backbone.segments,
            burst_frames=burst,
            burst_seconds=self.burst_seconds or (spread_seconds(burst) if spreads else None),
            short_side=None if self.squash else short_side,
            size=backbone.size,
            interpolation=backbone.interpolation,
            mean=backbone.mean,
            std=backbone.std,
            crop_mode="center" if self.squash else self.crop_mode or backbone.crop_mode,
            region=parse_region(self.region),
            grid=self.grid,
            pooling=self.pooling or "max",
            stride=self.stride,
            fps=self.fps or backbone.fps,
            fast=bool(self.fast),
        )
