"""Layers that several heads share."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from heads.base import Outputs
from heads.tasks import Task
from stores.errors import SettingsError


class Standardiser(nn.Module):
    """Centres and scales each channel by the training set's statistics, once it is fitted."""

    # A fraction of the mean variance, added so that a rarely active channel is not blown up.
    VARIANCE_FLOOR = 0.1

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.mean, self.scale = nn.Buffer(torch.zeros(channels)), nn.Buffer(torch.ones(channels))

    def fit(self, sample: Tensor) -> None:
        variance, mean = torch.var_mean(sample.flatten(end_dim=-2), dim=0)
        self.mean.copy_(mean)
        self.scale.copy_((variance + self.VARIANCE_FLOOR * variance.mean() + 1e-12).rsqrt())

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) * self.scale


class Classifier(nn.Sequential):
    """Two layers with a batch norm between them."""

    def __init__(
        self, inputs: int, hidden: int, task: Task, dropout: tuple[float, float], leak: float = 0.0
    ) -> None:
        super().__init__(
            nn.Dropout(dropout[0]),
            nn.Linear(inputs, hidden),
            nn.BatchNorm1d(hidden),
            nn.LeakyReLU(leak),
            nn.Dropout(dropout[1]),
            Outputs(hidden, task),
        )


def pool_space(features: Tensor, grid: int) -> Tensor:
    """Max-pool segments x height x width x channels as `longact extract --grid` does."""
    if grid > features.shape[1]:
        raise SettingsError(f"grid is {grid}, but the store's maps are {features.shape[1]} wide")
    if grid == features.shape[1]:
        return features
    if grid == 1:
        return features.amax(dim=(1, 2), keepdim=True)
    return F.adaptive_max_pool2d(features.movedim(-1, 1), grid).movedim(1, -1).contiguous()
