"""How models from the hub sample a clip, whichever code runs them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from extract.backbones.base import Backbone
from extract.weights.hub_folders import revision_of

SEGMENTS = 16
# V-JEPA 2 takes any number of frames, and its authors classify clips from this many.
VJEPA2_SHORT_FRAMES = 16


def describe(
    network: Callable[..., Any],
    tune: Callable[[Any], Any],
    folder: Path,
    kind: str,
    frames: int,
    **other_fields: Any,
) -> Backbone:
    takes_any_burst = kind == "vjepa2"
    return Backbone(
        network=network,
        tune=tune,
        weights=folder,
        revision=revision_of(folder),
        segments=SEGMENTS,
        burst_frames=frames,
        has_fixed_burst=not takes_any_burst,
        spreads_frames=frames > 1,
        short_burst_frames=min(frames, VJEPA2_SHORT_FRAMES) if takes_any_burst else frames,
        may_need_float32=True,
        **other_fields,
    )
