"""How a timeline is fitted. It never gets the test recordings."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from heads.base import Head
from heads.familiarity import MAX_REFERENCES, Familiarity
from heads.fitting import Fitted
from heads.loop import Loop
from heads.model import Model
from heads.run_files import checkpoint_of
from heads.splits import Fold, group_numbers
from heads.tasks import Batch, Metrics
from heads.timeline.crops import Crops
from heads.timeline.decoding import EventPrior
from heads.timeline.head import TimelineHead
from heads.timeline.measuring import measure_timelines
from heads.timeline.scoring import timeline_of
from heads.timeline.steps import Scratch, read_steps
from longact_runtime.cores import torch_threads
from stores.joining import JoinedSelection
from stores.manifest import Entry

# With less of a layer's output than this for each, threads spend their time waiting for each other.
VALUES_FOR_A_THREAD = 1 << 16


class TimelineTrainer(Loop):
    head: TimelineHead

    def __init__(self, head: Head, features: JoinedSelection, clips: Fold, seed: int) -> None:
        assert isinstance(head, TimelineHead)
        super().__init__(head, clips.train, clips.held_out, seed)
        task, scratch = head.task, Scratch()
        head.adopt(EventPrior.fit((e.events for e in clips.train), task.names, task.tracks))
        train, self._val_steps = (
            [
                read_steps(features, features.lead_spec, e.clip, head.pool_seconds, scratch)
                for e in s
            ]
            for s in clips
        )
        self._crops = Crops(head, clips.train, train)
        self._steps = self._crops.batches_in_an_epoch
        self.epochs = head.settings.epochs or head.fewest_epochs
        sample, recordings = self._crops.sample(MAX_REFERENCES)
        step_seconds = np.median([np.median(np.diff(steps.pooled_edges)) for steps in train])
        head.look_at(sample, float(step_seconds), sum(steps.vectors.count for steps in train))
        groups = group_numbers(clips.train)[recordings]
        familiarity = Familiarity.fit(sample, np.unique(groups, return_inverse=True)[1])
        self.familiarity = familiarity.relaxed(head.settings.unfamiliar_margin)

    def train_epoch(self, epoch: int) -> float:
        values = self._crops.steps_in_a_batch * self.head.settings.channels
        with torch_threads(at_most=max(1, values // VALUES_FOR_A_THREAD)):
            return super().train_epoch(epoch)

    def _batches(self, rng: np.random.Generator) -> Iterator[Batch]:
        return (self._crops.batch(rng, self._device) for _ in range(self._steps))

    def _validation_row(self) -> dict[str, float]:
        task = self.head.task
        scores = task.as_scores([timeline_of(self.head, s, None) for s in self._val_steps])
        return {"val_score": task.main_metric(task.measure(self._val, scores))}

    def validation_metrics(self) -> Metrics:
        task = self.head.task
        found = [timeline_of(self.head, steps, self.familiarity) for steps in self._val_steps]
        return measure_timelines(task, self._val, task.as_scores(found)) if found else {}


class TimelineFitting:
    """Making one reads the recordings and checks the settings, without writing to the run."""

    def __init__(
        self,
        make_head: Callable[[], Head],
        features: JoinedSelection,
        clips: Fold,
        seed: int,
        device: str,
    ) -> None:
        def trainer(train: Sequence[Entry], val: Sequence[Entry]) -> TimelineTrainer:
            torch.manual_seed(seed)
            head = make_head().to(device)
            return TimelineTrainer(head, features, Fold(list(train), list(val)), seed)

        self._trainer, self._clips, self._first = trainer, clips, trainer(*clips)

    def fit(self, folder: Path, show_progress: bool) -> Fitted:
        first, (train, val) = self._first, self._clips
        progress = first.fit(checkpoint_of(folder, 0), show_progress)
        model = Model(first.head, familiarity=first.familiarity)
        metrics = {"epoch": progress.kept_epoch} | first.validation_metrics()
        if not (val and first.head.settings.refit):
            return Fitted(model, None, progress, metrics)
        last = self._trainer(train + val, [])
        last.fit(checkpoint_of(folder, 1), show_progress, progress.kept_epoch / first.epochs)
        return Fitted(Model(last.head, familiarity=last.familiarity), model, progress, metrics)
