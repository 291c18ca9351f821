"""How a model is fitted. It never gets the test clips.

1. The linear path, if there is one, is cross-validated.
2. The head learns from the training clips, and the validation clips choose its epoch. If they are
   few, it is cross-validated too.
3. The held-out logits decide whether the head adds to the linear path, and calibrate the scores.
4. With `refit`, both learn again from the training and validation clips together.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch

from heads.base import Head, Tensors, concatenated
from heads.calibration import LINEAR, NETWORK, Calibration, HeldOut, Trial
from heads.familiarity import Familiarity
from heads.feed import Feed
from heads.linear_tuning import LinearFitter, Tuned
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
        task, recipe, (train, val) = self._task, self._recipe, self._clips
        folds = validation_folds(self._clips, HELD_OUT_CLIPS_FOR_LINEAR if recipe.linear else 0)
        held_out = self._held_out(folds) if folds else None
        linear = tuned = None
        if recipe.linear:
            linear = LinearFitter.usual(task, self._feed, train, self._class_weights, self._device)
        if linear and held_out:
            may_see_order = recipe.linear_terms > 1 and recipe.order == "natural"
            tuned = linear.tuned(folds, held_out, may_see_order)
            linear = tuned.fitter
            if tuned.trial.is_flawless:  # the head will only be looked at, in the report
                self._first.shorten()
        progress, head = self._first.fit(checkpoint_of(folder, 0), show_progress), self._first.head

        @cache
        def train_again(number: int, entries: tuple[Entry, ...]) -> Head:
            trainer = Trainer(self._new_head(), self._feed, entries, [], self._seed)
            trainer.prepare()
            share = progress.kept_epoch / self._first.epochs
            trainer.fit(checkpoint_of(folder, number), show_progress, share)
            return trainer.head

        def head_of(number: int, fold: Fold) -> Head:
            return head if fold.train == train else train_again(number + 2, tuple(fold.train))

        if not held_out:
            calibration = Calibration.neutral(task, [NETWORK, LINEAR] if linear else [NETWORK])
        elif tuned:
            calibration = self._weigh(folds, held_out, tuned, head_of).calibration
        else:
            logits = self._head_logits(head_of(0, folds[0]), folds[0].held_out)
            calibration = held_out.calibrate({NETWORK: logits})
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
        self,
        folds: Sequence[Fold],
        all_held_out: HeldOut,
        linear: Tuned,
        head_of: Callable[[int, Fold], Head],
    ) -> Trial:
        """The trial of both paths if the head improves on the linear one, or else of that alone.

        Each further fold costs a training of the head, so it stops as soon as the answer is plain.
        """
        if linear.trial.is_flawless:
            return linear.trial
        by_fold = []
        for number, fold in enumerate(folds):
            by_fold.append(self._head_logits(head_of(number, fold), fold.held_out))
            held_out = self._held_out(folds[: number + 1])
            network = {NETWORK: concatenated(by_fold)}
            so_far = {LINEAR: {output: t[: len(held_out)] for output, t in linear.logits.items()}}
            alone, both = held_out.trial(so_far), held_out.trial(network | so_far)
            if both.improves(on=alone, confidence=OVERWHELMING):
                return both
            is_enough = len(held_out) >= ENOUGH_HELD_OUT_CLIPS
            if is_enough or alone.has_clearly_less_loss(than=held_out.trial(network)):
                break
        if linear.trial.has_clearly_less_loss(than=all_held_out.guessing()):
            is_better = both.improves(on=alone)
        else:  # there is nothing to lose
            is_better = both.main_metric > alone.main_metric
        return both if is_better else linear.trial

    def _head_logits(self, head: Head, entries: Sequence[Entry]) -> Tensors:
        ids = _ids(entries)
        scores = score(head, ids, self._feed.stream(ids, BATCH_CLIPS), self._recipe.order)
        return self._task.logits(scores)

    def _held_out(self, folds: Sequence[Fold]) -> HeldOut:
        return HeldOut(self._task, [e for f in folds for e in f.held_out], self._class_weights)


def _ids(entries: Sequence[Entry]) -> list[str]:
    return [entry.clip.id for entry in entries]
