"""The training loop. Each epoch has its own seed, so a resumed run equals an unbroken one."""

import logging
import math
import pickle
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from heads.base import Head
from heads.feed import Feed
from heads.memory import explaining_no_memory
from heads.scoring import BATCH_CLIPS, score
from heads.tasks import Batch
from stores.errors import RunError
from stores.files import replacing
from stores.manifest import Entry
from stores.progress import progress_bar

MIN_STEPS = 150
WARM_UP_SHARE = 0.05
SNAPSHOT_EPOCHS = 10  # snapshots are kept for this many epochs at the start and at the end
# Fewer validation clips than this would choose an epoch mostly by luck, so the last one is kept.
ENOUGH_HELD_OUT_CLIPS = 40
SAMPLE_BYTES = 128 << 20
# Saving checkpoints may take at most this fraction of the training time.
CHECKPOINT_SHARE = 0.05

log = logging.getLogger("longact")


@dataclass
class Progress:
    """The history, and the epoch to keep so far. Checkpoints include it."""

    history: list[dict[str, float]] = field(default_factory=list)
    kept_epoch: int = 0
    kept_weights: dict[str, Tensor] = field(default_factory=dict)
    snapshots: dict[str, Tensor] = field(default_factory=dict)  # by epoch


class Loop(ABC):
    """Trains a head. It never gets the test clips, so they cannot influence the chosen epoch."""

    epochs: int
    _steps: int  # in an epoch

    def __init__(self, head: Head, train: Sequence[Entry], val: Sequence[Entry], seed: int) -> None:
        self.head, self._train, self._val, self._seed = head, train, val, seed
        self._recipe = head.settings
        self._device = next(head.parameters()).device
        weights = head.task.class_weights(self._recipe.class_weights, train)
        self._class_weights = {output: w.to(self._device) for output, w in weights.items()}
        self._optimizer = _optimizer(head)
        self._rates = [group["lr"] for group in self._optimizer.param_groups]

    @abstractmethod
    def _batches(self, rng: np.random.Generator) -> Iterator[Batch]:
        """One epoch's batches."""

    @abstractmethod
    def _validation_row(self) -> dict[str, float]:
        """The history's columns for the validation clips, "val_score" among them."""

    def fit(self, checkpoint: Path, show_progress: bool, share: float = 1.0) -> Progress:
        """Run this share of the schedule, and leave the head with the weights of the kept epoch."""
        epochs = max(1, round(share * self.epochs))
        progress = self._resume(checkpoint) if checkpoint.exists() else Progress()
        first, next_save = len(progress.history), 0.0
        with progress_bar(epochs, "epoch", show_progress, initial=first) as bar:
            for epoch in range(first, epochs):
                row = {"epoch": epoch + 1, "train_loss": self.train_epoch(epoch)}
                row |= self._validate(epoch, progress)
                progress.history.append(row | self._observe(epoch, progress))
                if (start := time.monotonic()) >= next_save or epoch + 1 == epochs:
                    self._save(checkpoint, progress)
                    next_save = start + (time.monotonic() - start) / CHECKPOINT_SHARE
                bar.set_postfix({name: row[name] for name in row if name != "epoch"}, refresh=False)
                bar.update()
        self.head.load_state_dict(progress.kept_weights)
        return progress

    def train_epoch(self, epoch: int) -> float:
        head, optimizer, device = self.head, self._optimizer, self._device
        rng = np.random.default_rng([self._seed, epoch])
        torch.manual_seed(rng.integers(2**63))
        head.train()
        total, count = torch.zeros((), device=device), 0
        for step, batch in enumerate(self._batches(rng), start=epoch * self._steps):
            size = len(batch.features)
            for group, rate in zip(optimizer.param_groups, self._rates, strict=True):
                group["lr"] = rate * self._rate_factor(step)
            with explaining_no_memory(f"{size} clips on {device}", "lower batch_size"):
                total += train_step(head, optimizer, batch, self._class_weights) * size
            count += size
        if not total.isfinite():
            raise RunError(f"the loss is not finite in epoch {epoch + 1}; lower learning_rate")
        return total.item() / count

    def _rate_factor(self, step: int) -> float:
        if self._recipe.schedule == "constant":
            return 1.0
        done = (step + 0.5) / (self.epochs * self._steps)
        return min(1.0, done / WARM_UP_SHARE) * (1 + math.cos(math.pi * done)) / 2

    def _validate(self, epoch: int, progress: Progress) -> dict[str, float]:
        """Keep the weights, unless an earlier epoch scored better by over a standard error."""
        head, is_worse = self.head, False
        row = self._validation_row() if self._val else {}
        if len(self._val) >= ENOUGH_HELD_OUT_CLIPS:
            best = max((earlier["val_score"] for earlier in progress.history), default=0.0)
            is_worse = row["val_score"] < best - math.sqrt(abs(best * (1 - best)) / len(self._val))
        if not is_worse:
            progress.kept_epoch = epoch + 1
            progress.kept_weights = {
                n: t.to("cpu", copy=True) for n, t in head.state_dict().items()
            }
        return row

    @torch.no_grad()
    def _observe(self, epoch: int, progress: Progress) -> dict[str, float]:
        values, snapshot = self.head.eval().observe()
        if snapshot is not None and not SNAPSHOT_EPOCHS <= epoch < self.epochs - SNAPSHOT_EPOCHS:
            progress.snapshots[str(epoch + 1)] = snapshot.to("cpu", torch.float16).contiguous()
        return values

    def _save(self, checkpoint: Path, progress: Progress) -> None:
        state = {
            "head": self.head.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "progress": vars(progress),
        }
        # Through a file object, so that a full disk raises OSError.
        with replacing(checkpoint) as partial, partial.open("wb") as file:
            torch.save(state, file)

    def _resume(self, checkpoint: Path) -> Progress:
        try:
            state = torch.load(checkpoint, map_location="cpu", weights_only=True)
            progress = Progress(**state["progress"])
        except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, TypeError) as error:
            cause = "is damaged, or from another release"
            raise RunError(f"{checkpoint}: {cause}; delete it to train afresh") from error
        self.head.load_state_dict(state["head"])
        self._optimizer.load_state_dict(state["optimizer"])
        log.info("Resuming after epoch %d", len(progress.history))
        return progress


class Trainer(Loop):
    """The loop over labelled clips."""

    def __init__(
        self, head: Head, feed: Feed, train: Sequence[Entry], val: Sequence[Entry], seed: int
    ) -> None:
        super().__init__(head, train, val, seed)
        self._feed, recipe = feed, head.settings
        automatic = min(max(8, len(train) // head.batches_in_epoch), head.largest_batch)
        batch_size = recipe.batch_size or automatic
        # Near-equal batches: a last one of a single clip would break the batch norms.
        self._steps = min(math.ceil(len(train) / batch_size), len(train) // 2)
        self._shortest = math.ceil(MIN_STEPS / self._steps)
        self.epochs = recipe.epochs or max(head.fewest_epochs, self._shortest)
        self._targets = head.targets(train)

    def shorten(self) -> None:
        """Take only the fewest steps, unless the recipe sets the epochs."""
        self.epochs = self._recipe.epochs or self._shortest

    def prepare(self) -> None:
        self.head.prepare(self._train, self._sample)

    def _batches(self, rng: np.random.Generator) -> Iterator[Batch]:
        head, order = self.head, self._recipe.order
        shuffled = rng.permutation(len(self._train))
        batches = np.array_split(shuffled, self._steps)
        clips = self._feed.stream((self._train[i].clip.id for i in shuffled), len(batches[0]))
        for rows in batches:
            inputs = [next(clips) for _ in rows]
            targets = {name: t[torch.from_numpy(rows)] for name, t in self._targets.items()}
            yield head.task.batch(inputs, targets, head.segments, order, rng, self._device)

    def _validation_row(self) -> dict[str, float]:
        task, ids = self.head.task, [entry.clip.id for entry in self._val]
        scores = score(self.head, ids, self._feed.stream(ids, BATCH_CLIPS), self._recipe.order)
        return {
            "val_loss": task.log_loss(self._val, scores),
            "val_score": task.main_metric(task.measure(self._val, scores)),
        }

    def _sample(self) -> Tensor:
        order = np.random.default_rng(self._seed).permutation(len(self._train))
        clips: list[Tensor] = []
        for clip in self._feed.stream((self._train[i].clip.id for i in order), BATCH_CLIPS):
            clips.append(clip.features)
            if len(clips) * clip.features.nbytes >= SAMPLE_BYTES:
                break
        return torch.stack(clips).to(self._device).float()


def train_step(
    head: Head, optimizer: torch.optim.Optimizer, batch: Batch, class_weights: dict[str, Tensor]
) -> Tensor:
    on_gpu = batch.features.is_cuda
    half = on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        with torch.autocast(batch.features.device.type, torch.bfloat16, enabled=half):
            loss = head.loss(head.forward_batch(batch), batch, class_weights)
        optimizer.zero_grad()
        loss.backward()
    optimizer.step()
    return loss.detach()


def _optimizer(head: Head) -> torch.optim.Optimizer:
    recipe, groups = head.settings, head.parameter_groups()
    common: dict[str, Any] = {"lr": recipe.learning_rate, "weight_decay": recipe.weight_decay}
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=recipe.momentum, **common)
    adam = torch.optim.AdamW if recipe.optimizer == "adamw" else torch.optim.Adam
    return adam(groups, eps=recipe.adam_epsilon, fused=True, **common)
