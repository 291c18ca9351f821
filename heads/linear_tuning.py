"""Choosing the linear path's form and penalty. It leaves the usual ones only on clear evidence."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from torch import Tensor

from heads.base import Tensors, concatenated
from heads.calibration import LINEAR, HeldOut, Trial
from heads.feed import Feed
from heads.linear import LinearPath, slow_whitening
from heads.scoring import BATCH_CLIPS
from heads.splits import Fold
from heads.tasks import Task
from stores.manifest import Entry

# The usual penalty is alpha = 100 in scikit-learn. Narrow features get less.
PENALTY, PENALTY_PER_CHANNEL = 100.0, 0.2
PENALTY_STEPS = 3  # how many factors of ten it may move either way
WHITENING_CLIPS = 256
TUNING_CLIPS = 8000  # the trial fits learn from no more than this
# Long clips usually have an order, so for them the form that sees it may score a point less.
LONG_CLIP_SEGMENTS, TIE = 16, 0.01


class Tuned(NamedTuple):
    fitter: "LinearFitter"
    logits: Tensors  # for the held-out clips
    trial: Trial


@dataclass(frozen=True)
class LinearFitter:
    task: Task
    feed: Feed
    class_weights: Tensors
    device: str
    penalty: float
    whitening: Tensor | None = None
    """With it, the path sees the order of time."""

    @classmethod
    def usual(
        cls, task: Task, feed: Feed, train: Sequence[Entry], class_weights: Tensors, device: str
    ) -> Self:
        channels = feed.profiles([train[0].clip.id]).shape[-1]
        return cls(task, feed, class_weights, device, min(PENALTY, PENALTY_PER_CHANNEL * channels))

    def fit(self, entries: Sequence[Entry]) -> LinearPath:
        profiles = self._profiles(entries).to(self.device)
        targets, weights = (
            {output: t.to(self.device) for output, t in tensors.items()}
            for tensors in (self.task.targets(entries), self.class_weights)
        )
        return LinearPath.fit(self.task, profiles, targets, weights, self.penalty, self.whitening)

    def tuned(self, folds: Sequence[Fold], held_out: HeldOut, may_see_order: bool) -> Tuned:
        """The fitter that the held-out clips speak for."""

        def tried(fitter: LinearFitter) -> Tuned:
            logits = fitter._held_out_logits(folds)
            return Tuned(fitter, logits, held_out.trial({LINEAR: logits}))

        best = tried(self)
        if may_see_order and (segments := self.feed.length) > 1:
            ordered = tried(replace(self, whitening=self._whitening(folds[0].train)))
            is_close = ordered.trial.main_metric >= best.trial.main_metric - TIE
            if is_close if segments >= LONG_CLIP_SEGMENTS else ordered.trial.improves(best.trial):
                best = ordered
        for factor in (0.1, 10):
            for _ in range(PENALTY_STEPS):
                if best.trial.is_flawless:
                    return best
                moved = tried(replace(best.fitter, penalty=best.fitter.penalty * factor))
                if not moved.trial.improves(on=best.trial):
                    break
                best = moved
            if best.fitter.penalty != self.penalty:
                break
        return best

    def _whitening(self, train: Sequence[Entry]) -> Tensor:
        sample = _some(train, WHITENING_CLIPS)
        inputs = self.feed.stream([entry.clip.id for entry in sample], BATCH_CLIPS)
        return slow_whitening((clip.pooled for clip in inputs), self._profiles(sample))

    def _held_out_logits(self, folds: Sequence[Fold]) -> Tensors:
        return concatenated(
            [
                self.fit(_some(train, TUNING_CLIPS)).logits(self.task, self._profiles(held))
                for train, held in folds
            ]
        )

    def _profiles(self, entries: Sequence[Entry]) -> Tensor:
        return self.feed.profiles([entry.clip.id for entry in entries])


def _some(entries: Sequence[Entry], most: int) -> Sequence[Entry]:
    return entries[:: math.ceil(len(entries) / most)]
