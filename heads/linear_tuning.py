"""Choosing the linear path's form and penalty. It leaves the usual ones only on clear evidence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from heads.base import Tensors, concatenated
from heads.calibration import LINEAR, HeldOut
from heads.feed import Feed
from heads.linear import LinearPath, slow_whitening
from heads.scoring import BATCH_CLIPS
from heads.splits import Fold
from heads.tasks import Task
from stores.manifest import Entry

# The usual penalty is C = 0.01 in scikit-learn. Narrow features get less.
PENALTY, PENALTY_PER_CHANNEL = 100.0, 0.2
PENALTY_STEPS = 3  # how many factors of ten it may move either way
WHITENING_CLIPS = 256


@dataclass(frozen=True)
class LinearFitter:
    task: Task
    feed: Feed
    class_weights: Tensors
    penalty: float
    whitening: Tensor | None = None
    """With it, the path sees the order of time."""

    @classmethod
    def usual(cls, task: Task, feed: Feed, train: Sequence[Entry], class_weights: Tensors) -> Self:
        channels = feed.profiles([train[0].clip.id]).shape[-1]
        return cls(task, feed, class_weights, min(PENALTY, PENALTY_PER_CHANNEL * channels))

    def fit(self, entries: Sequence[Entry]) -> LinearPath:
        examples = self._profiles(entries), self.task.targets(entries)
        return LinearPath.fit(
            self.task, *examples, self.class_weights, self.penalty, self.whitening
        )

    def tuned(
        self, folds: Sequence[Fold], held_out: HeldOut, may_see_order: bool
    ) -> tuple[Self, Tensors]:
        """The fitter that the held-out clips speak for, and its logits for them."""
        best, logits = self, self._held_out_logits(folds)

        def adopts(candidate: Self) -> bool:
            nonlocal best, logits
            tried = candidate._held_out_logits(folds)
            if is_better := held_out.improves({LINEAR: tried}, on={LINEAR: logits}):
                best, logits = candidate, tried
            return is_better

        if may_see_order and (whitening := self._whitening(folds[0].train)) is not None:
            adopts(replace(self, whitening=whitening))
        for factor in (0.1, 10):
            for _ in range(PENALTY_STEPS):
                if not adopts(replace(best, penalty=best.penalty * factor)):
                    break
            if best.penalty != self.penalty:
                break
        return best, logits

    def _whitening(self, train: Sequence[Entry]) -> Tensor | None:
        """None for clips of a single segment, which have no order."""
        sample = train[:: max(1, len(train) // WHITENING_CLIPS)]
        inputs = self.feed.stream([entry.clip.id for entry in sample], BATCH_CLIPS)
        sequences = [clip.pooled for clip in inputs]
        return slow_whitening(sequences, self._profiles(sample)) if len(sequences[0]) > 1 else None

    def _held_out_logits(self, folds: Sequence[Fold]) -> Tensors:
        return concatenated(
            [self.fit(train).logits(self.task, self._profiles(held)) for train, held in folds]
        )

    def _profiles(self, entries: Sequence[Entry]) -> Tensor:
        return self.feed.profiles([entry.clip.id for entry in entries])
