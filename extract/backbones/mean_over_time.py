"""Turning a video network into one that gives a feature map."""

from torch import Tensor, nn


class MeanOverTime(nn.Module):
    """Makes a video network's last stage a feature map, by averaging its remaining time steps."""

    def __init__(self, stages: nn.Module) -> None:
        super().__init__()
        self.stages = stages

    def forward(self, bursts: Tensor) -> Tensor:
        return self.stages(bursts).mean(dim=2)
