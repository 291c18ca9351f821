"""All that turns a clip's features into scores: a head, and what is fitted around it."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from heads.base import Head, Tensors
from heads.calibration import LINEAR, NETWORK, Calibration
from heads.draws import evaluation_draws
from heads.familiarity import Familiarity
from heads.feed import ClipInput, profile_of
from heads.linear import LinearPath
from heads.recipe import Order
from heads.scoring import score
from heads.tasks import Scores

LINEAR_ALONE = "the linear path alone"
PARTS: dict[str, Any] = {
    "linear": LinearPath,
    "calibration": Calibration,
    "familiarity": Familiarity,
}


class Scored(NamedTuple):
    scores: Scores
    unfamiliar: NDArray[np.bool_]
    """For each clip, whether it is unlike anything in training."""


@dataclass(frozen=True)
class Model:
    """Runs from before version 0.4 have only the head."""

    head: Head
    linear: LinearPath | None = None
    calibration: Calibration | None = None
    familiarity: Familiarity | None = None

    @classmethod
    def with_parts(cls, head: Head, tensors: Mapping[str, Tensor]) -> Self:
        """The reverse of `part_tensors`."""
        fields: dict[str, Tensors] = {}
        for key, tensor in tensors.items():
            part, field = key.split(".")
            fields.setdefault(part, {})[field] = tensor
        return cls(head, **{part: PARTS[part](**given) for part, given in fields.items()})

    def knowing_blank(self, blank: Sequence[float] | None) -> Self:
        """A copy that also takes features near these for unfamiliar."""
        if blank is None or self.familiarity is None:
            return self
        return replace(self, familiarity=replace(self.familiarity, blank=torch.tensor(blank)))

    def part_tensors(self) -> Tensors:
        parts = {name: part for name in PARTS if (part := getattr(self, name))}
        return {
            f"{name}.{field}": tensor
            for name, part in parts.items()
            for field, tensor in vars(part).items()
            if tensor is not None
        }

    @property
    def uses_network(self) -> bool:
        """False if the linear path gives all the answers."""
        return self.calibration is None or self.calibration.weight_of(NETWORK) > 0

    def reduce(self, features: Tensor) -> Tensor:
        """What the network needs of a clip's stored features."""
        return self.head.reduce(features) if self.uses_network else torch.empty(0)

    def describe(self) -> dict[str, str]:
        """For the metrics: which path gives the answers, where there is a choice."""
        paths = "the network and the linear path" if self.uses_network else LINEAR_ALONE
        return {"answered_by": paths} if self.linear else {}

    def score(
        self, clip_ids: Sequence[str], inputs: Iterable[ClipInput], order: Order = "natural"
    ) -> Scored:
        """Each output's probabilities, as clips x classes. `inputs` follow `clip_ids`."""
        task, seen, logits = self.head.task, [], {}
        terms = len(self.linear.weight) if self.linear else 1

        def noting_profiles() -> Iterator[ClipInput]:
            for clip_id, clip in zip(clip_ids, inputs, strict=True):
                (ordered,) = evaluation_draws(len(clip.pooled), len(clip.pooled), 1, order, clip_id)
                seen.append(profile_of(clip.pooled[ordered], terms))
                yield clip

        if self.uses_network:
            scores = score(self.head, clip_ids, noting_profiles(), order)
            logits[NETWORK] = task.logits(scores)
        else:
            deque(noting_profiles(), maxlen=0)
        profiles = torch.stack(seen)
        if self.linear:
            logits[LINEAR] = self.linear.logits(task, profiles)
        if self.calibration:
            calibrated = task.scores(self.calibration.apply(task, logits))
            scores = {output: values.numpy() for output, values in calibrated.items()}
        if self.familiarity:
            return Scored(scores, self.familiarity.is_unfamiliar(profiles[:, 0]))
        return Scored(scores, np.zeros(len(profiles), bool))
