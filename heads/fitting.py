"""How a model is fitted. It never gets the test clips.

1. The head learns from the training clips, and the validation clips choose its epoch.
2. The linear path, if there is one, is cross-validated. With few validation clips, so is the head.
3. The held-out logits decide whether the head adds to the linear path, and calibrate the scores.
4. With `refit`, both learn again from the training and validation clips together.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch

from heads.base import Head, Tensors
from heads.calibration import LINEAR, NETWORK, Calibration, HeldOut
from heads.familiarity import Familiarity
from heads.feed import Feed
from heads.linear import LinearPath
from heads.loop import ENOUGH_HELD_OUT_CLIPS, Progress, Trainer
from heads.memory import explaining_no_memory
from heads.metrics import measure
from heads.model import Model
from heads.run_files import checkpoint_of
from heads.scoring import BATCH_CLIPS, score
from heads.splits import Fold, group_numbers, validation_folds
from heads.tasks import Metrics
from stores.manifest import Entry

# The linear path is cheap, so it is cross-validated on more clips than the head.
HELD_OUT_CLIPS_FOR_LINEAR = 2000
# The linear path's usual penalty, which is C = 0.01 in scikit-learn. Narrow features get less.
PENALTY, PENALTY_PER_CHANNEL = 100.0, 0.2
PENALTY_STEPS = 3  # how many factors of ten it may move either way
OVERWHELMING = 0.9999  # the confidence that lets a few clips decide for the head


@dataclass(frozen=True)
class Fitted:
    model: Model
    before_refit: Model | None
    """The model that has not learned from the validation clips, if `model` has."""
    progress: Progress
    metrics: Metrics
    """On the validation clips, of the model that has not learned from them."""


class Fitting:
    """Making one checks the head's settings against the data, without writing anything."""

    def __init__(
        self,
        make_head: Callable[[], Head],
        feed_for: Callable[[Head], Feed],
        clips: Fold,
        seed: int,
        device: str,
    ) -> None:
        self._make_head, self._clips, self._seed, self._device = make_head, clips, seed, device
        head = self._new_head()
        self._feed, self._task, self._recipe = feed_for(head), head.task, head.settings
        self._first = Trainer(head, self._feed, clips.train, clips.held_out, seed)
        self._first.prepare()

    def fit(self, folder: Path, show_progress: bool) -> Fitted:
        progress = self._first.fit(checkpoint_of(folder, 0), show_progress)
        head, (train, val) = self._first.head, self._clips

        @cache
        def train_again(number: int, entries: tuple[Entry, ...]) -> Head:
            trainer = Trainer(self._new_head(), self._feed, entries, [], self._seed)
            trainer.prepare()
            share = progress.kept_epoch / self._first.epochs
            trainer.fit(checkpoint_of(folder, number), show_progress, share)
            return trainer.head

        def head_of(number: int, fold: Fold) -> Head:
            return head if fold.train == train else train_again(number + 2, tuple(fold.train))

        penalty, calibration = self._weigh(head_of)
        model = self._around(head, train, penalty, calibration)
        metrics: Metrics = {"epoch": progress.kept_epoch}
        if val:
            ids = _ids(val)
            scored = model.score(ids, self._feed.stream(ids, BATCH_CLIPS), self._recipe.order)
            metrics |= measure(self._task, val, scored.scores)
        if not (val and self._recipe.refit):
            return Fitted(model, None, progress, metrics)
        everything = (*train, *val)
        last = train_again(1, everything) if model.uses_network else head
        return Fitted(
            self._around(last, everything, penalty, calibration), model, progress, metrics
        )

    def _new_head(self) -> Head:
        torch.manual_seed(self._seed)
        with explaining_no_memory("this head", "lower its sizes"):
            return self._make_head().to(self._device)

    def _around(
        self, head: Head, entries: Sequence[Entry], penalty: float, calibration: Calibration
    ) -> Model:
        linear = self._fit_linear(entries, penalty) if self._recipe.linear else None
        familiarity = Familiarity.fit(self._feed.means(_ids(entries)), group_numbers(entries))
        return Model(head, linear, calibration, familiarity)

    def _weigh(self, head_of: Callable[[int, Fold], Head]) -> tuple[float, Calibration]:
        """The linear path's penalty, and the calibration of the paths that earn their place."""
        task, has_linear = self._task, self._recipe.linear
        channels = self._feed.means(_ids(self._clips.train[:1])).shape[1]
        penalty = min(PENALTY, PENALTY_PER_CHANNEL * channels)
        folds = validation_folds(self._clips, HELD_OUT_CLIPS_FOR_LINEAR if has_linear else 0)
        if not folds:
            return penalty, Calibration.neutral(task, [NETWORK, LINEAR][: 1 + has_linear])

        if not has_linear:
            network = self._head_logits(head_of(0, folds[0]), folds[0].held_out)
            return penalty, self._held_out(folds[:1]).calibrate({NETWORK: network})
        penalty, linear = self._choose_penalty(folds, penalty)
        with_head = self._blend(folds, linear, head_of)
        return penalty, with_head or self._held_out(folds).calibrate({LINEAR: linear})

    def _blend(
        self, folds: Sequence[Fold], linear: Tensors, head_of: Callable[[int, Fold], Head]
    ) -> Calibration | None:
        """The calibration of both paths, or None if the head does not improve on the linear one.

        Each further fold costs a training of the head, so it stops as soon as the answer is plain.
        """
        by_fold = []
        for number, fold in enumerate(folds):
            by_fold.append(self._head_logits(head_of(number, fold), fold.held_out))
            held_out = self._held_out(folds[: number + 1])
            network = {NETWORK: _joined(by_fold)}
            alone = {LINEAR: {output: t[: len(held_out)] for output, t in linear.items()}}
            both = network | alone
            scores_better = held_out.main_metric(both) > held_out.main_metric(alone)
            if scores_better and held_out.clearly_prefers(both, alone, OVERWHELMING):
                return held_out.calibrate(both)
            if len(held_out) >= ENOUGH_HELD_OUT_CLIPS or held_out.clearly_prefers(alone, network):
                break
        # Where the linear path is no better than guessing, there is nothing to lose.
        if scores_better and (
            held_out.clearly_prefers(both, alone)
            or not self._held_out(folds).beats_guessing({LINEAR: linear})
        ):
            return held_out.calibrate(both)
        return None

    def _choose_penalty(self, folds: Sequence[Fold], usual: float) -> tuple[float, Tensors]:
        """Move the penalty for as long as that is clearly better. Also gives its logits."""
        held_out = self._held_out(folds)
        penalty, logits = usual, self._linear_logits(folds, usual)
        for factor in (0.1, 10):
            for _ in range(PENALTY_STEPS):
                tried = self._linear_logits(folds, penalty * factor)
                if not held_out.clearly_prefers({LINEAR: tried}, to={LINEAR: logits}):
                    break
                penalty, logits = penalty * factor, tried
            if penalty != usual:
                break
        return penalty, logits

    def _fit_linear(self, entries: Sequence[Entry], penalty: float) -> LinearPath:
        means, targets = self._feed.means(_ids(entries)), self._task.targets(entries)
        return LinearPath.fit(self._task, means, targets, self._class_weights(), penalty)

    def _linear_logits(self, folds: Sequence[Fold], penalty: float) -> Tensors:
        return _joined(
            [
                self._fit_linear(train, penalty).logits(self._task, self._feed.means(_ids(held)))
                for train, held in folds
            ]
        )

    def _head_logits(self, head: Head, entries: Sequence[Entry]) -> Tensors:
        ids = _ids(entries)
        scores = score(head, ids, self._feed.stream(ids, BATCH_CLIPS), self._recipe.order)
        return self._task.logits(scores)

    def _held_out(self, folds: Sequence[Fold]) -> HeldOut:
        return HeldOut(self._task, [e for f in folds for e in f.held_out], self._class_weights())

    def _class_weights(self) -> Tensors:
        return self._task.class_weights(self._recipe.class_weights, self._clips.train)


def _ids(entries: Sequence[Entry]) -> list[str]:
    return [entry.clip.id for entry in entries]


def _joined(parts: Sequence[Tensors]) -> Tensors:
    return {output: torch.cat([part[output] for part in parts]) for output in parts[0]}
