"""Each moment of a recording has some classes, or none. An entry is a whole recording.

An entry's row of the scores is its `Timeline`, since recordings differ in length.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from heads.intervals import Statistic
from heads.tasks.base import Metrics, Scores, Task
from heads.timeline.metrics import Comparison, Scoreboard
from heads.timeline.spans import coverage, step_targets
from heads.timeline.tracks import find_tracks
from stores.errors import TableError
from stores.event_files import events_as_csv
from stores.events import Event, Timeline
from stores.files import replacing
from stores.manifest import UNANNOTATED, Entry, Manifest
from stores.manifest.recordings import from_rows


@dataclass(frozen=True)
class TimelineTask(Task):
    """The outputs of a step are the classes, and then the background of each of the `tracks`."""

    tracks: Sequence[Sequence[int]] = ()

    kind = "timeline"
    main_metric_name = "F1 at 50% overlap"
    predictions_file = "events.csv"
    predictions_signature = rb"video,start,stop,label,score(,region)?\n"

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> Self:
        training = manifest.split("train")
        found = sorted({name for entry in training for _, name in entry.classes})
        if not found:
            raise TableError(f"{manifest.source}: has no labelled span in train to learn from")
        names = [n for n in manifest.classes.names("label") if n != UNANNOTATED] or found
        tracks = find_tracks((entry.events for entry in training), names)
        task = cls({"label": names}, manifest.classes, tracks)
        task.require_known(manifest, manifest.entries)
        return task

    def entries_from(self, rows: Manifest) -> Manifest:
        return from_rows(rows)

    def as_dict(self) -> dict[str, Any]:
        return super().as_dict() | {"tracks": self.tracks}

    @property
    def names(self) -> list[str]:
        return self.classes["label"]

    @property
    def output_count(self) -> int:
        return len(self.names) + len(self.tracks)

    # Training

    def step_targets(self, events: Sequence[Event], edges: NDArray[np.float64]) -> Tensor:
        """Steps x outputs. Each track's sum to the share of the step that was annotated."""
        targets = np.zeros((len(edges) - 1, self.output_count), np.float32)
        shares = step_targets(events, self.names, edges)
        for background, track in enumerate(self.tracks, start=len(self.names)):
            total = shares[:, track].sum(axis=1, keepdims=True)
            targets[:, track] = shares[:, track] / total.clip(1)
            targets[:, background] = 1 - total[:, 0].clip(max=1)
        return torch.from_numpy(targets * (1 - coverage(events, [UNANNOTATED], edges)).clip(0))

    def log_probabilities(self, logits: Tensor) -> Tensor:
        """A softmax over each track's classes and background, along the last axis."""
        if len(self.tracks) == 1:  # picking columns would take a twentieth of the training time
            return logits.float().log_softmax(-1)
        found = torch.empty_like(logits, dtype=torch.float32)
        for background, track in enumerate(self.tracks, start=len(self.names)):
            columns = [*track, background]
            found[..., columns] = logits[..., columns].float().log_softmax(-1)
        return found

    def loss(
        self,
        logits: Mapping[str, Tensor],
        targets: Mapping[str, Tensor],
        weights: Mapping[str, Tensor],
    ) -> Tensor:
        """The cross-entropy of a step in a track. `logits` are log-probabilities already."""
        wanted = targets["label"]
        weighted = wanted * weights.get("label", 1)
        return -(logits["label"] * weighted).sum() / wanted.sum().clamp_min(1)

    def class_weights(self, choice: str, training: Sequence[Entry]) -> dict[str, Tensor]:
        """The background keeps a weight of 1. "balanced" evens out the classes' total times."""
        if choice.lower() == "balanced":
            seconds: Counter[str] = Counter()
            for event in (event for entry in training for event in entry.events):
                seconds.update({event.label: max(1, round(event.seconds))})
            totals = torch.tensor([max(1, seconds[name]) for name in self.names]).float()
            weights = {"label": totals.mean() / totals}
        else:
            weights = super().class_weights(choice, training)
        return {o: torch.cat([w, torch.ones(len(self.tracks))]) for o, w in weights.items()}

    # Answers

    @staticmethod
    def as_scores(timelines: Sequence[Timeline]) -> Scores:
        return {"label": np.array(timelines, object)}

    def timelines(self, scores: Scores) -> list[Timeline]:
        return scores["label"].tolist()

    def save_predictions(self, folder: Path, entries: Sequence[Entry], scores: Scores) -> None:
        with replacing(folder / self.predictions_file) as partial:
            text = events_as_csv(self.timelines(scores), folder)
            partial.write_text(text, encoding="utf-8", errors="backslashreplace")

    def pool(self, folds: Sequence[tuple[Task, Scores]]) -> tuple[Self, Scores]:
        widest = max((task for task, _ in folds), key=lambda task: len(task.as_dict()["tracks"]))
        task = replace(self, tracks=widest.as_dict()["tracks"])
        return task, {"label": np.concatenate([scores["label"] for _, scores in folds])}

    # Metrics

    def scoreboard(self, entries: Sequence[Entry], scores: Scores) -> Scoreboard:
        pairs = zip(self.timelines(scores), entries, strict=True)
        return Scoreboard([Comparison(t, e.events) for t, e in pairs], len(self.tracks) > 1)

    def _measure(self, entries: Sequence[Entry], scores: Scores) -> Metrics:
        metrics = self.scoreboard(entries, scores).metrics()
        del metrics["classes"]
        return metrics

    def headline_statistic(self, entries: Sequence[Entry], scores: Scores) -> Statistic:
        return self.scoreboard(entries, scores).statistic

    def main_metric(self, metrics: Metrics) -> float:
        return metrics["f1_50"]
