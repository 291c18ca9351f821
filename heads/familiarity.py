"""Telling footage that is unlike anything in training, by the nearest training clip."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

MAX_REFERENCES = 4096
VECTORS_AT_ONCE = 512
QUANTILE = 0.99
# Footage counts as blank if it is this much nearer to a black picture than to any training clip.
BLANK_SHARE = 0.3


@dataclass(frozen=True)
class Familiarity:
    references: Tensor  # feature vectors of training clips
    limit: Tensor  # the greatest distance from the nearest of them that is still familiar
    blank: Tensor | None = None
    """A black picture's features, if known. Some backbones put them among real scenes."""

    @classmethod
    def fit(cls, vectors: Tensor, groups: NDArray[np.intp]) -> Self:
        """Set the limit by how far each group of training clips lies from the other groups."""
        kept = torch.linspace(0, len(vectors) - 1, min(len(vectors), MAX_REFERENCES)).long()
        references, own = vectors[kept], torch.from_numpy(groups)[kept] if groups.max() else kept
        distances = _distances(references, references).masked_fill(own[:, None] == own, torch.inf)
        return cls(references.half(), distances.amin(dim=1).quantile(QUANTILE))

    def relaxed(self, margin: float) -> Self:
        """A wider limit, for the steps of recordings. Many of those would pass this one by chance.

        In a single recording a step's nearest is its neighbour, so the limit is no lower than
        the usual distance between any two steps.
        """
        references = self.references.float()
        usual = _distances(references[::8], references).median()
        return replace(self, limit=usual.maximum(margin * self.limit))

    def is_unfamiliar(self, vectors: Tensor) -> NDArray[np.bool_]:
        """For each feature vector, whether it is unlike all those of training."""
        references, parts = self.references.float(), vectors.split(VECTORS_AT_ONCE)
        nearest = torch.cat([_distances(part, references).amin(dim=1) for part in parts])
        unfamiliar = nearest > self.limit
        if self.blank is not None:
            unfamiliar |= _distances(vectors, self.blank[None])[:, 0] < BLANK_SHARE * nearest
        return unfamiliar.numpy()


def _distances(first: Tensor, second: Tensor) -> Tensor:
    """Squared distances relative to the vectors' lengths, so that weak features count as far.

    They are not standardised: the features of an empty scene lie near the mean of all the others.
    """
    lengths = first.norm(dim=1)[:, None] * second.norm(dim=1)
    return torch.cdist(first, second).square() / lengths.clamp_min(1e-20)
