"""What all tasks share. The defaults suit outputs for which exactly one class is right."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from heads.draws import training_draw
from heads.feed import ClipInput
from heads.intervals import Statistic, unresampled
from heads.recipe import Order
from heads.tasks.batch import Batch
from heads.tasks.score_tables import write_score_table
from stores.classes import ClassList
from stores.errors import SettingsError, TableError
from stores.events import Timeline
from stores.manifest import Entry, Manifest, TaskKind
from stores.tables import Row, refuse

# The target of a clip whose class the head has no output for. The loss ignores it.
UNKNOWN = -1

Scores = Mapping[str, NDArray[np.float64]]
"""For each output, the probabilities as clips x classes."""
Thresholds = NDArray[np.float64]
"""The least score for each class of one output, or NaN for a class that has none."""
Metrics = dict[str, Any]


class Answer(NamedTuple):
    """One clip's predicted label and class probabilities, for one output."""

    label: str | list[str]
    scores: dict[str, float]


@dataclass(frozen=True)
class Task(ABC):
    """A kind of label with its classes: targets, batches, loss, metrics and answers.

    Args:
        classes: The class names for each of the task's outputs, such as "label" or "verb".
        listed: The user's class list, whose tags ask for further metrics.
    """

    classes: dict[str, list[str]]
    listed: ClassList

    kind: ClassVar[TaskKind]
    outputs: ClassVar[tuple[str, ...]] = ("label",)
    """The names of what the task predicts. The last one is the main answer."""
    fewest_classes: ClassVar[int] = 2
    main_metric_name: ClassVar[str]
    class_metric_name: ClassVar[str] = "recall"
    is_exclusive: ClassVar[bool] = True
    """Whether exactly one class is right."""
    predictions_file: ClassVar[str] = "predictions.csv"
    predictions_signature: ClassVar[bytes] = rb"id,(\w+),predicted_\1,"
    class_means: ClassVar[tuple[str, ...]] = ()
    """The leading metrics that are means over the classes, in which a rare one counts in full."""

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> Self:
        """Takes the classes from the class list if there is one, or else from the train split."""
        training = manifest.split("train")
        unlabelled = [e for e in training + manifest.split("val") if not manifest.is_labelled(e)]
        refuse(manifest.source, [f"{entry.where}: has no label" for entry in unlabelled])
        if len(training) < 2:
            raise TableError(f"{manifest.source}: training needs at least two clips in train")
        classes = {
            output: cls._listed_names(manifest.classes, output)
            or sorted({name for entry in training for name in cls.names_of(entry, output)})
            for output in cls.outputs
        }
        if len(classes[cls.outputs[-1]]) < cls.fewest_classes:
            raise TableError(f"{manifest.source}: training needs at least two classes")
        task = cls(classes, manifest.classes)
        task.require_known(manifest, manifest.entries)
        return task

    @classmethod
    def _listed_names(cls, listed: ClassList, output: str) -> list[str]:
        return listed.names(output)

    @classmethod
    def names_of(cls, entry: Entry, output: str) -> Sequence[str]:
        """The entry's classes for one output, the main one first."""
        return entry.labels

    def entries_from(self, rows: Manifest) -> Manifest:
        """A run's entries, given the rows of its clips.csv."""
        return rows

    def as_dict(self) -> dict[str, Any]:
        return {"kind": self.kind, "classes": self.classes, "listed": {"tags": self.listed.tags}}

    @cached_property
    def class_indices(self) -> dict[str, dict[str, int]]:
        """For each output, the index of each class."""
        return {
            out: {name: i for i, name in enumerate(names)} for out, names in self.classes.items()
        }

    def require_known(self, manifest: Manifest, entries: Sequence[Entry]) -> None:
        """Refuse a manifest of another kind, and entries whose classes the task lacks."""
        if manifest.task not in (None, self.kind):
            raise TableError(f"{manifest.source}: is {manifest.task}, but the run is {self.kind}")
        problems = [
            f"{entry.where}: the {kind} '{name}' is never seen in training"
            for entry in entries
            for kind, name in entry.classes
            if name not in self.class_indices[kind]
        ]
        refuse(manifest.source, problems)

    # Training

    def targets(self, entries: Sequence[Entry]) -> dict[str, Tensor]:
        """For each output, the index of each entry's main class, or UNKNOWN."""
        return {
            output: torch.tensor(
                [indices.get("".join(self.names_of(e, output)[:1]), UNKNOWN) for e in entries]
            )
            for output, indices in self.class_indices.items()
        }

    def multi_hot(self, entries: Sequence[Entry], output: str) -> Tensor:
        """Entries x classes, with a 1 for each class that an entry names."""
        indices = self.class_indices[output]
        present = [
            (row, indices[name])
            for row, entry in enumerate(entries)
            for name in self.names_of(entry, output)
        ]
        hot = torch.zeros(len(entries), len(indices))
        hot[tuple(torch.tensor(present, dtype=torch.long).view(-1, 2).T)] = 1
        return hot

    def batch(
        self,
        clips: Sequence[ClipInput],
        targets: Mapping[str, Tensor],
        segments: int,
        order: Order,
        rng: np.random.Generator,
        device: torch.device,
    ) -> Batch:
        """Draw the same number of segments from each clip, so that no mask is needed."""
        length = len(clips[0].features)
        draws = torch.from_numpy(
            np.stack([training_draw(length, segments, order, rng) for _ in clips])
        )
        pairs = list(zip(clips, draws, strict=True))
        return Batch(
            features=torch.stack([clip.features[draw] for clip, draw in pairs]).to(device).float(),
            positions=(draws / max(1, length - 1)).to(device),
            targets={name: target.to(device) for name, target in targets.items()},
            times=torch.stack([clip.times[draw] for clip, draw in pairs]).to(device),
        )

    def loss(
        self,
        logits: Mapping[str, Tensor],
        targets: Mapping[str, Tensor],
        weights: Mapping[str, Tensor],
    ) -> Tensor:
        # A mean over clips, not over their weights, which would cancel in a batch of one class.
        return self.clip_losses(logits, targets, weights).mean()

    def clip_losses(
        self,
        logits: Mapping[str, Tensor],
        targets: Mapping[str, Tensor],
        weights: Mapping[str, Tensor],
    ) -> Tensor:
        """Each clip's negative log-likelihood."""
        losses = [
            F.cross_entropy(
                logits[o], targets[o], weights.get(o), ignore_index=UNKNOWN, reduction="none"
            )
            for o in self.classes
        ]
        return torch.stack(losses).sum(dim=0)

    def log_loss(self, entries: Sequence[Entry], scores: Scores) -> float:
        """The unweighted loss, from probabilities."""
        return self.loss(self.logits(scores), self.targets(entries), {}).item()

    def class_weights(self, choice: str, training: Sequence[Entry]) -> dict[str, Tensor]:
        """Each output's class weights for the loss. `choice` is the setting `class_weights`."""
        if choice.lower() == "none":
            return {}
        if choice.lower() == "balanced":
            return {o: self._balanced_weights(o, t) for o, t in self.targets(training).items()}
        given = {}
        for item in choice.split("|"):
            name, _, weight = (part.strip() for part in item.rpartition(":"))
            known = any(name in indices for indices in self.class_indices.values())
            if not known or not re.fullmatch(r"\d{1,9}(\.\d*)?|\.\d+", weight):
                raise SettingsError(
                    "class_weights takes none, balanced, or CLASS:WEIGHT items joined by |; "
                    f"'{item}' is not a known class with a weight"
                )
            given[name] = float(weight)
        return {o: torch.tensor([given.get(n, 1.0) for n in ns]) for o, ns in self.classes.items()}

    def _balanced_weights(self, output: str, targets: Tensor) -> Tensor:
        targets = targets[targets != UNKNOWN]
        counts = targets.bincount(minlength=len(self.classes[output]))
        return len(targets) / (counts.count_nonzero() * counts.clamp_min(1))

    # From logits to answers

    def scores(self, logits: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Probabilities, in float64 so that those near 1 do not round to a tie."""
        return {output: self._probabilities(logits[output].double()) for output in self.classes}

    def logits(self, scores: Scores) -> dict[str, Tensor]:
        """The reverse of `scores`."""
        clamped = {o: torch.from_numpy(s).clamp(1e-15, 1 - 1e-15) for o, s in scores.items()}
        return {output: self._logits(values).float() for output, values in clamped.items()}

    def _probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1)

    def _logits(self, probabilities: Tensor) -> Tensor:
        return probabilities.log()

    def decisions(
        self, scores: NDArray[np.float64], thresholds: Thresholds | None = None
    ) -> NDArray[np.bool_]:
        """Which classes are predicted, in the shape of one output's `scores`.

        A class with a threshold is predicted only if it reaches that, and then before the others.
        """
        ranks = scores
        if thresholds is not None:
            ranks = np.select([scores >= thresholds, scores < thresholds], [scores + 2, -1], scores)
        return (np.arange(scores.shape[-1]) == ranks.argmax(axis=-1)[..., None]) & (ranks >= 0)

    def decide(
        self, output: str, scores: NDArray[np.float64], thresholds: Thresholds | None = None
    ) -> list[str]:
        """The predicted classes of one clip."""
        return [self.classes[output][i] for i in np.flatnonzero(self.decisions(scores, thresholds))]

    def answer(
        self, output: str, scores: NDArray[np.float64], thresholds: Thresholds | None = None
    ) -> Answer:
        label = "".join(self.decide(output, scores, thresholds))
        return Answer(label, self._by_class(output, scores))

    def answers(self, scores: Scores, thresholds: Mapping[str, Thresholds]) -> dict[str, Answer]:
        """One clip's answer for each output. `scores` has a row of classes for each."""
        return {o: self.answer(o, values, thresholds[o]) for o, values in scores.items()}

    def _by_class(self, output: str, scores: NDArray[np.float64]) -> dict[str, float]:
        return dict(zip(self.classes[output], scores.tolist(), strict=True))

    def timelines(self, scores: Scores) -> list[Timeline]:
        """What was found in each recording. Clips' scores hold no timelines."""
        return []

    def pool(self, folds: Sequence[tuple["Task", Scores]]) -> tuple[Self, Scores]:
        """One task for the folds of a cross-validation, and their scores one after the other."""
        # The actions of a verb-noun task are those seen in training, and so differ between folds.
        classes = {
            output: list(dict.fromkeys(name for own, _ in folds for name in own.classes[output]))
            for output in self.classes
        }
        task = replace(self, classes=classes)

        def widened(own: Task, output: str, values: NDArray[np.float64]) -> NDArray[np.float64]:
            wide = np.zeros((len(values), len(classes[output])))
            wide[:, [task.class_indices[output][name] for name in own.classes[output]]] = values
            return wide

        return task, {
            output: np.concatenate([widened(own, output, scores[output]) for own, scores in folds])
            for output in classes
        }

    def save_predictions(self, folder: Path, entries: Sequence[Entry], scores: Scores) -> None:
        columns = {"id": [entry.clip.id for entry in entries]}
        columns |= self._label_columns(entries, "label", scores["label"])
        path = folder / self.predictions_file
        write_score_table(path, columns, self.classes["label"], scores["label"])

    def _label_columns(
        self, entries: Sequence[Entry], output: str, scores: NDArray[np.float64]
    ) -> dict[str, list[str]]:
        """One output's true and predicted classes, for predictions.csv."""
        return {
            output: ["|".join(self.names_of(entry, output)) for entry in entries],
            f"predicted_{output}": ["|".join(self.decide(output, row)) for row in scores],
        }

    def saved_scores(self, rows: Sequence[Row]) -> Scores:
        """Read the scores back from predictions.csv, whose columns must be in the saved order."""
        width = len(self.classes["label"])
        return {"label": np.array([list(row.cells.values())[-width:] for row in rows], float)}

    # Metrics, all as fractions

    def measure(self, entries: Sequence[Entry], scores: Scores) -> Metrics:
        """The metrics of all the entries, which must be labelled, and of each named subset."""
        metrics = {"clips": len(entries), **self._measure(entries, scores)}
        for subset in sorted({entry.subset for entry in entries} - {""}):
            rows = [row for row, entry in enumerate(entries) if entry.subset == subset]
            own_scores = {output: values[rows] for output, values in scores.items()}
            found = self._measure([entries[row] for row in rows], own_scores)
            metrics.setdefault("subsets", {})[subset] = {"clips": len(rows), **found}
        return metrics

    @abstractmethod
    def _measure(self, entries: Sequence[Entry], scores: Scores) -> Metrics: ...

    @abstractmethod
    def headline_statistic(self, entries: Sequence[Entry], scores: Scores) -> Statistic:
        """The leading metrics as a function of how often each clip is drawn, for resampling."""

    @abstractmethod
    def main_metric(self, metrics: Metrics) -> float:
        """The main metric, by which the best epoch is chosen."""

    @property
    def outputs_to_plot(self) -> Sequence[str]:
        """The outputs that a report shows class by class."""
        return self.outputs

    def truth(self, entries: Sequence[Entry], output: str) -> NDArray[np.bool_]:
        """Entries x classes: which classes are right."""
        targets = self.targets(entries)[output].numpy()
        return targets[:, None] == np.arange(len(self.classes[output]))

    def baseline(self, entries: Sequence[Entry]) -> dict[str, float]:
        """The leading metrics of a guess that does not look at the clips."""
        return unresampled(
            self.headline_statistic(entries, self.frequencies(entries)), len(entries)
        )

    def frequencies(self, entries: Sequence[Entry]) -> Scores:
        """The scores of a guess that knows only how frequent each class is among the entries."""
        shares = {output: self.truth(entries, output).mean(axis=0) for output in self.classes}
        return {output: np.tile(values, (len(entries), 1)) for output, values in shares.items()}

    def class_metric(
        self, truth: NDArray[np.bool_], scores: NDArray[np.float64], number: int
    ) -> float:
        """How well one class is recognised, by the metric that `class_metric_name` names."""
        return float((scores.argmax(axis=1)[truth[:, number]] == number).mean())

    def confusions(
        self, truth: NDArray[np.bool_], scores: NDArray[np.float64]
    ) -> NDArray[np.int64] | None:
        """The confusion matrix, as true x predicted, or None if a clip can have many classes."""
        counts = np.zeros((truth.shape[1],) * 2, np.int64)
        np.add.at(counts, (truth.argmax(axis=1), scores.argmax(axis=1)), 1)
        return counts
