"""The types that describe a backbone. A backbone neither decodes video nor saves features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stores.errors import SettingsError
from stores.spec import CropMode

if TYPE_CHECKING:
    from torch import nn

# The layer that sums up a burst in one vector: a class token, or the model's own pooling.
POOLED = "pooled"


@dataclass(frozen=True)
class BackboneRequest:
    """The user's choices. None leaves each to the backbone."""

    name: str
    weights: Path | None = None
    layer: str | None = None
    size: int | None = None
    grid: int | None = None
    revision: str | None = None
    fast: bool = False

    def choose_layer(self, offered: Sequence[str]) -> str:
        """The requested layer, or else the last one offered."""
        if self.layer is not None and self.layer not in offered:
            choices = ", ".join(offered)
            raise SettingsError(f"{self.name} has no layer '{self.layer}'; choose from: {choices}")
        return self.layer or offered[-1]


@dataclass(frozen=True, kw_only=True)
class Backbone:
    """A network with its weights loaded, and the input that those weights expect.

    The network maps batch x 3 x frames x size x size, scaled to [0, 1] and then normalised with
    `mean` and `std`, to batch x channels x height x width. `network` may also be a function that
    builds it, which is called only if there is something to embed.

    `tune` returns a faster network with the same features. It must not change `network`, which is
    the fallback if the faster one fails.
    """

    network: "nn.Module | Callable[[], nn.Module]"
    layer: str
    weights: Path  # a file, or the folder of a model from the hub
    segments: int
    burst_frames: int
    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    crop_share: float = 1.0  # the fraction of the picture's short side that the crop keeps
    crop_mode: CropMode = "center"
    interpolation: str = "bilinear"
    fps: float | None = None  # the frame rate within a burst; None keeps the video's own
    revision: str = ""
    may_need_float32: bool = False  # on a GPU, half precision is checked before it is used
    has_fixed_burst: bool = False
    spreads_frames: bool = False  # a burst lasts `spread_seconds`, whatever the video's rate
    # With this, short clips get only as many bursts as they need, each of this many frames.
    short_burst_frames: int | None = None
    timeline_burst_frames: int | None = None  # None takes `short_burst_frames`, or `burst_frames`
    blank_frames: int | None = None  # this few black frames give the features of any number
    tune: "Callable[[Any], nn.Module] | None" = None

    def plain_network(self) -> "nn.Module":
        from torch import nn

        return (self.network if isinstance(self.network, nn.Module) else self.network()).eval()


def spread_seconds(burst_frames: int) -> float:
    """Video transformers are usually run on 16 frames over two seconds. More frames last longer."""
    return max(2.0, burst_frames / 8)


@dataclass(frozen=True, kw_only=True)
class BackboneKind:
    """An entry in the registry of backbones: how to load one, and its description for users."""

    load: Callable[[BackboneRequest], Backbone]
    shape: str
    weights_source: str
    licence: str
