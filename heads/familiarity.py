"""Telling footage that is unlike anything in training, by its features' direction and length.

The features are not centred first: those of a blank picture lie near the mean of all the others.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import stdtrit
from torch import Tensor
from torch.nn import functional as F

MAX_REFERENCES = 4096
# The shares of footage like that of training which pass the tests of direction and of length.
DIRECTION_QUANTILE, LENGTH_QUANTILE = 0.99, 0.9999


@dataclass(frozen=True)
class Familiarity:
    references: Tensor  # feature vectors of training clips, at unit length
    least_cosine: Tensor  # with the nearest of them
    log_length_range: Tensor

    @classmethod
    def fit(cls, vectors: Tensor, groups: NDArray[np.intp]) -> Self:
        """Set the limits by how much each group of training clips differs from the other groups."""
        kept = torch.linspace(0, len(vectors) - 1, min(len(vectors), MAX_REFERENCES)).long()
        references = F.normalize(vectors[kept]).half()
        own = torch.from_numpy(groups)[kept] if groups.max() else kept
        cosines = _cosines(vectors[kept], references).masked_fill(own[:, None] == own, -1)
        least_cosine = cosines.amax(dim=1).quantile(1 - DIRECTION_QUANTILE)
        spread, middle = torch.std_mean(_log_lengths(vectors))
        margin = spread * float(stdtrit(len(vectors) - 1, LENGTH_QUANTILE))
        return cls(references, least_cosine, torch.stack([middle - margin, middle + margin]))

    def is_unfamiliar(self, vectors: Tensor) -> NDArray[np.bool_]:
        """For each feature vector, whether it is unlike all those of training."""
        (shortest, longest), lengths = self.log_length_range, _log_lengths(vectors)
        points_away = _cosines(vectors, self.references).amax(dim=1) < self.least_cosine
        return (points_away | (lengths < shortest) | (lengths > longest)).numpy()


def _cosines(vectors: Tensor, references: Tensor) -> Tensor:
    return F.normalize(vectors) @ F.normalize(references.float()).T


def _log_lengths(vectors: Tensor) -> Tensor:
    return vectors.norm(dim=1).clamp_min(1e-12).log()
