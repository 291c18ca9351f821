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

from heads.base import Head, Tensors, concatenated
from heads.calibration import LINEAR, NETWORK, Calibration, HeldOut
from heads.familiarity import Familiarity
from heads.feed import Feed
from heads.linear_tuning import LinearFitter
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
        self._class_weights = self._task.class_weights(self._recipe.class_weights, clips.train)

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

        linear, calibration = self._weigh(head_of)
        model = self._around(head, train, linear, calibration)
        metrics: Metrics = {"epoch": progress.kept_epoch, **model.describe()}
        if val:
            ids = _ids(val)
            scored = model.score(ids, self._feed.stream(ids, BATCH_CLIPS), self._recipe.order)
            metrics |= measure(self._task, val, scored.scores)
        if not (val and self._recipe.refit):
            return Fitted(model, None, progress, metrics)
        everything = (*train, *val)
        last = train_again(1, everything) if model.uses_network else head
        return Fitted(self._around(last, everything, linear, calibration), model, progress, metrics)

    def _new_head(self) -> Head:
        torch.manual_seed(self._seed)
        with explaining_no_memory("this head", "lower its sizes"):
            return self._make_head().to(self._device)

    def _around(
        self,
        head: Head,
        entries: Sequence[Entry],
        linear: LinearFitter | None,
        calibration: Calibration,
    ) -> Model:
        means = self._feed.profiles(_ids(entries))[:, 0]
        familiarity = Familiarity.fit(means, group_numbers(entries))
        return Model(head, linear.fit(entries) if linear else None, calibration, familiarity)

    def _weigh(
        self, head_of: Callable[[int, Fold], Head]
    ) -> tuple[LinearFitter | None, Calibration]:
        """How to fit the linear path, and the calibration of the paths that earn their place."""
        task, recipe = self._task, self._recipe
        folds = validation_folds(self._clips, HELD_OUT_CLIPS_FOR_LINEAR if recipe.linear else 0)
        if not recipe.linear:
            if not folds:
                return None, Calibration.neutral(task, [NETWORK])
            network = self._head_logits(head_of(0, folds[0]), folds[0].held_out)
            return None, self._held_out(folds).calibrate({NETWORK: network})

        fitter = LinearFitter.usual(
            task, self._feed, self._clips.train, self._class_weights, self._device
        )
        if not folds:
            return fitter, Calibration.neutral(task, [NETWORK, LINEAR])
        held_out = self._held_out(folds)
        may_see_order = recipe.linear_terms > 1 and recipe.order == "natural"
        fitter, linear = fitter.tuned(folds, held_out, may_see_order)
        return fitter, self._blend(folds, linear, head_of) or held_out.calibrate({LINEAR: linear})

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
            network = {NETWORK: concatenated(by_fold)}
            alone = {LINEAR: {output: t[: len(held_out)] for output, t in linear.items()}}
            both = network | alone
            if held_out.improves(both, on=alone, confidence=OVERWHELMING):
                return held_out.calibrate(both)
            if len(held_out) >= ENOUGH_HELD_OUT_CLIPS or held_out.clearly_prefers(alone, network):
                break
        if self._held_out(folds).beats_guessing({LINEAR: linear}):
            is_better = held_out.improves(both, on=alone)
        else:  # there is nothing to lose
            is_better = held_out.main_metric(both) > held_out.main_metric(alone)
        return held_out.calibrate(both) if is_better else None

    def _head_logits(self, head: Head, entries: Sequence[Entry]) -> Tensors:
        ids = _ids(entries)
        scores = score(head, ids, self._feed.stream(ids, BATCH_CLIPS), self._recipe.order)
        return self._task.logits(scores)

    def _held_out(self, folds: Sequence[Fold]) -> HeldOut:
        return HeldOut(self._task, [e for f in folds for e in f.held_out], self._class_weights)


def _ids(entries: Sequence[Entry]) -> list[str]:
    return [entry.clip.id for entry in entries]
