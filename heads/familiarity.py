"""Telling footage that is unlike anything in training, by the nearest training clip."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from heads.linear import standardisation

MAX_REFERENCES = 4096
QUANTILE = 0.99


@dataclass(frozen=True)
class Familiarity:
    centre: Tensor
    scale: Tensor
    references: Tensor  # standardised feature vectors of training clips
    limit: Tensor  # the greatest distance to the nearest of them that is still familiar

    @classmethod
    def fit(cls, vectors: Tensor, groups: NDArray[np.intp]) -> Self:
        """Set the limit by how far each group of training clips lies from the other groups."""
        kept = torch.linspace(0, len(vectors) - 1, min(len(vectors), MAX_REFERENCES)).long()
        centre, scale = standardisation(vectors)
        references = (vectors[kept] - centre) * scale
        own = torch.from_numpy(groups)[kept] if groups.max() else kept
        distances = torch.cdist(references, references).masked_fill(own[:, None] == own, torch.inf)
        return cls(centre, scale, references.half(), distances.amin(dim=1).quantile(QUANTILE))

    def is_unfamiliar(self, vectors: Tensor) -> NDArray[np.bool_]:
        """For each feature vector, whether it is unlike all those of training."""
        standardised = (vectors - self.centre) * self.scale
        return (torch.cdist(standardised, self.references.float()).amin(dim=1) > self.limit).numpy()
