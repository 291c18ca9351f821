"""What a head and its loss are given in one training step."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Batch:
    """Each tensor begins with the axes clips x segments, except for the targets."""

    features: Tensor
    """Clips x segments x height x width x channels."""
    positions: Tensor
    """Where in its clip each segment lies, from 0 to 1."""
    targets: dict[str, Tensor]
    """A tensor for each of the task's outputs, with a row for each clip."""
    times: Tensor | None = None
    """Each segment's time in its video, in seconds."""
    mask: Tensor | None = None
    """False where a segment is only padding. None means that all the segments are real."""
