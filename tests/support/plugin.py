"""A backbone and a head as a user's package would define them. Both cost next to nothing."""

from pathlib import Path

import torch
from torch import nn

from longact import Backbone, BackboneKind, Head, MeanOverTime, Outputs


def tiny_backbone(request):
    torch.manual_seed(0)
    network = nn.Sequential(nn.AdaptiveAvgPool3d((1, 3, 3)), nn.Conv3d(3, 40, 1), nn.ReLU())
    return backbone_of(MeanOverTime(network))


def backbone_of(network):
    return Backbone(
        network=network,
        layer="last",
        weights=Path(__file__),
        segments=4,
        burst_frames=1,
        size=32,
        mean=(0.5, 0.5, 0.5),
        std=(0.5, 0.5, 0.5),
    )


TINY = BackboneKind(load=tiny_backbone, shape="4x3x3x40", weights_source="seeded", licence="MIT")


class LastSegment(Head):
    summary = "a linear classifier over the last segment"

    def __init__(self, settings, task, row_shape):
        super().__init__(settings, task, row_shape)
        self.outputs = Outputs(row_shape[-1], task)

    def classify(self, embedded):
        return self.outputs(embedded[:, -1].mean(dim=(1, 2)))


def install(folder):
    """Make these two findable by any Python that has `folder` on its path."""
    metadata = folder / "plugin-1.dist-info"
    metadata.mkdir(parents=True, exist_ok=True)
    (metadata / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        f"[longact.backbones]\ntiny = {__name__}:TINY\n"
        f"[longact.heads]\nlast = {__name__}:LastSegment\n"
    )
    return folder
