"""The steps that differ between labelling clips and finding events in whole recordings."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch

from heads.base import Head
from heads.feed import MEMORY_GB, Feed
from heads.fitting import Fitting
from heads.metrics import measure
from heads.model import Model, Scored
from heads.recipe import Order
from heads.scoring import BATCH_CLIPS
from heads.splits import Fold
from heads.tasks import Metrics, Scores, Task
from heads.tasks.timeline import TimelineTask
from heads.timeline.fitting import TimelineFitting
from heads.timeline.measuring import measure_timelines
from heads.timeline.recordings import in_blocks_if_few, select_recordings
from heads.timeline.scoring import find_timeline
from stores.errors import SettingsError, TableError
from stores.joining import JoinedSelection, select_joined
from stores.manifest import Entry, Manifest, TaskKind
from stores.manifest.recordings import by_recording
from stores.store import FeatureStore

Selected = tuple[Manifest, JoinedSelection]


class Workflow:
    """For the tasks that give each clip its labels."""

    needs_validation = True
    finds_events = False

    def entries_of(self, manifest: Manifest) -> Manifest:
        """The manifest with an entry for each thing that is labelled."""
        kept = [e for e in manifest.entries if not (e.is_unannotated and e.clip.span)]
        return replace(manifest, entries=kept)

    def select(self, stores: Sequence[FeatureStore], manifest: Manifest) -> Selected:
        return manifest, select_joined(stores, manifest, manifest.entries)

    def divide(self, manifest: Manifest, features: JoinedSelection) -> Selected:
        """Entries of which some can be held out."""
        return manifest, features

    def fitting(
        self,
        make_head: Callable[[], Head],
        features: JoinedSelection,
        shape: Sequence[int],
        clips: Fold,
        seed: int,
        device: str,
        memory_gb: float,
    ) -> Fitting | TimelineFitting:
        def feed_for(new_head: Head) -> Feed:
            new_head.reduce(torch.zeros(tuple(shape)))
            return Feed(
                features, shape[0], new_head.reduce, memory_gb, new_head.settings.linear_terms
            )

        return Fitting(make_head, feed_for, clips, seed, device)

    def score(
        self,
        model: Model,
        features: JoinedSelection,
        entries: Sequence[Entry],
        length: int,
        orders: Sequence[Order],
    ) -> list[Scored]:
        """The scores in each of the orders. As far as memory allows, each clip is read once."""
        ids = [entry.clip.id for entry in entries]
        feed = Feed(features, length, model.reduce, MEMORY_GB if len(orders) > 1 else 0)
        return [model.score(ids, feed.stream(ids, BATCH_CLIPS), order) for order in orders]

    def measure(self, task: Task, entries: Sequence[Entry], scores: Scores) -> Metrics:
        return measure(task, entries, scores)


class TimelineWorkflow(Workflow):
    # A few recordings would choose an epoch by luck, and are missed in training.
    needs_validation = False
    finds_events = True

    def entries_of(self, manifest: Manifest) -> Manifest:
        if manifest.task is None:
            raise TableError(f"{manifest.source}: a timeline needs a table with a 'label' column")
        return by_recording(manifest)

    def select(self, stores: Sequence[FeatureStore], manifest: Manifest) -> Selected:
        return select_recordings(stores, manifest)

    def divide(self, manifest: Manifest, features: JoinedSelection) -> Selected:
        return in_blocks_if_few(manifest, features)

    def fitting(
        self,
        make_head: Callable[[], Head],
        features: JoinedSelection,
        shape: Sequence[int],
        clips: Fold,
        seed: int,
        device: str,
        memory_gb: float,
    ) -> TimelineFitting:
        return TimelineFitting(make_head, features, clips, seed, device)

    def score(
        self,
        model: Model,
        features: JoinedSelection,
        entries: Sequence[Entry],
        length: int,
        orders: Sequence[Order],
    ) -> list[Scored]:
        if order := next((order for order in orders if order != "natural"), None):
            raise SettingsError(f"a timeline is scored in its natural order, not in a {order} one")
        found = [find_timeline(model, features, features.lead_spec, e.clip) for e in entries]
        return [Scored(TimelineTask.as_scores(found), np.zeros(len(found), bool))]

    def measure(self, task: Task, entries: Sequence[Entry], scores: Scores) -> Metrics:
        return measure_timelines(task, entries, scores)


def workflow_for(kind: TaskKind | None) -> Workflow:
    """`kind` is a task's own, or a head's `task_kind`."""
    return TimelineWorkflow() if kind == "timeline" else Workflow()
