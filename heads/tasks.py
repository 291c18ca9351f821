"""The three kinds of label: their classes, targets, losses and scores."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from stores.classes import ClassList, action_name
from stores.errors import SettingsError, TableError
from stores.manifest import Entry, Manifest, TaskKind
from stores.tables import refuse

UNKNOWN = -1
EPIC_100_CLASSES = {"verb": 97, "noun": 300}


@dataclass(frozen=True)
class Task:
    """`classes` has the names for each output: "label", or "verb", "noun" and "action"."""

    kind: TaskKind
    classes: dict[str, list[str]]
    listed: ClassList

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        """The classes of the class list where there is one, and else of the training split."""
        if manifest.task is None:
            raise TableError(
                f"{manifest.source}: has no labels. A folder needs a sub-folder for each class; "
                "a table needs a 'label' or 'labels' column, or 'verb' and 'noun'"
            )
        learned_from = manifest.split("train") + manifest.split("val")
        unlabelled = [entry for entry in learned_from if not manifest.is_labelled(entry)]
        refuse(manifest.source, [f"{entry.where}: has no label" for entry in unlabelled])
        outputs = ("verb", "noun", "action") if manifest.task == "verb-noun" else ("label",)
        classes = {}
        for output in outputs:
            seen = {name for entry in manifest.split("train") for name in names_of(entry, output)}
            listed = manifest.classes.names(output) if output != "action" else []
            classes[output] = listed or sorted(seen)
        task = cls(manifest.task, classes, manifest.classes)
        if len(manifest.split("train")) < 2:
            raise TableError(f"{manifest.source}: training needs at least two clips in train")
        if len(classes[outputs[-1]]) < (1 if task.is_multi_label else 2):
            raise TableError(f"{manifest.source}: training needs at least two classes")
        task.require_known(manifest, manifest.entries)
        return task

    @property
    def is_multi_label(self) -> bool:
        return self.kind == "multi-label"

    @property
    def multiplies_actions(self) -> bool:
        """EPIC-KITCHENS-100, which is known by its class list, ranks actions by verb times noun."""
        counts = {kind: len(self.listed.names(kind)) for kind in EPIC_100_CLASSES}
        return counts == EPIC_100_CLASSES and bool(self.listed.tagged("verb", "tail"))

    @cached_property
    def numbers(self) -> dict[str, dict[str, int]]:
        return {
            out: {name: n for n, name in enumerate(names)} for out, names in self.classes.items()
        }

    def require_known(self, manifest: Manifest, entries: Sequence[Entry]) -> None:
        problems = [
            f"{entry.where}: the {kind} '{name}' is never seen in training"
            for entry in entries
            for kind, name in entry.classes
            if name not in self.numbers[kind]
        ]
        refuse(manifest.source, problems)

    def targets(self, entries: Sequence[Entry]) -> dict[str, Tensor]:
        """A multi-hot row, or a class number that is UNKNOWN for an action not seen in training."""
        if self.is_multi_label:
            return {"label": self.multi_hot(entries, "label")}
        return {
            output: torch.tensor([numbers.get(names_of(e, output)[0], UNKNOWN) for e in entries])
            for output, numbers in self.numbers.items()
        }

    def multi_hot(self, entries: Sequence[Entry], output: str) -> Tensor:
        numbers = self.numbers[output]
        present = [(row, numbers[n]) for row, e in enumerate(entries) for n in names_of(e, output)]
        hot = torch.zeros(len(entries), len(numbers))
        hot[tuple(torch.tensor(present, dtype=torch.long).view(-1, 2).T)] = 1
        return hot

    def loss(
        self,
        logits: Mapping[str, Tensor],
        targets: Mapping[str, Tensor],
        weights: Mapping[str, Tensor],
    ) -> Tensor:
        if self.is_multi_label:
            return F.binary_cross_entropy_with_logits(
                logits["label"], targets["label"], pos_weight=weights.get("label")
            )
        # A mean over clips, not over their weights, which would cancel in a batch of one class.
        losses = [
            F.cross_entropy(
                logits[o], targets[o], weights.get(o), ignore_index=UNKNOWN, reduction="none"
            )
            for o in self.classes
        ]
        return torch.stack(losses).sum(dim=0).mean()

    def scores(self, logits: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Probabilities, in float64 so that confident ones stay apart."""
        exact = {output: logits[output].double() for output in self.classes}
        return {o: x.sigmoid() if self.is_multi_label else x.softmax(-1) for o, x in exact.items()}

    def decide(self, output: str, scores: NDArray[np.float64]) -> list[str]:
        """One clip's best class, or every class that is more likely than not."""
        chosen = np.flatnonzero(scores > 0.5) if self.is_multi_label else [scores.argmax()]
        return [self.classes[output][number] for number in chosen]

    def class_weights(self, choice: str, training: Sequence[Entry]) -> dict[str, Tensor]:
        if choice.lower() == "none":
            return {}
        if choice.lower() == "balanced":
            return {output: self._balanced(output, training) for output in self.classes}
        given = {}
        for item in choice.split("|"):
            name, _, weight = (part.strip() for part in item.rpartition(":"))
            known = any(name in numbers for numbers in self.numbers.values())
            if not known or not re.fullmatch(r"\d{1,9}(\.\d*)?|\.\d+", weight):
                raise SettingsError(
                    "class_weights takes none, balanced, or CLASS:WEIGHT items joined by |; "
                    f"'{item}' is not a known class with a weight"
                )
            given[name] = float(weight)
        return {o: torch.tensor([given.get(n, 1.0) for n in ns]) for o, ns in self.classes.items()}

    def _balanced(self, output: str, training: Sequence[Entry]) -> Tensor:
        targets = self.targets(training)[output]
        if self.is_multi_label:
            positives = targets.sum(dim=0)
            return (len(training) - positives).clamp_min(1) / positives.clamp_min(1)
        counts = targets.bincount(minlength=len(self.classes[output]))
        return len(training) / (counts.count_nonzero() * counts.clamp_min(1))


def names_of(entry: Entry, output: str) -> Sequence[str]:
    """The entry's classes for one output, the main one first."""
    if output == "label":
        return entry.labels
    if output == "noun" or not entry.verb:
        return entry.nouns
    return [entry.verb if output == "verb" else action_name(entry.verb, entry.nouns[0])]
