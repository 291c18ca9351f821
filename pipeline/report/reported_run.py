"""A run as the report looks at it: its held-out clips, their scores, features and pictures."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from extract.decoding.pool import first_pictures
from extract.decoding.stills import ASSUMED_FPS
from heads.evaluation import Evaluation, assess, pooled, saved_evaluation
from heads.feed import Feed, read_input
from heads.model import Model
from heads.recipe import Order
from heads.run import Run
from heads.run_data import own_features
from heads.tasks import Metrics
from pipeline.experiments.results import fractions
from stores.errors import VideoError
from stores.fingerprints import fingerprints
from stores.joining import JoinedSelection
from stores.location import Where
from stores.manifest import Entry

ORDERS: tuple[Order, ...] = ("natural", "random")
MAIN_SCORES = ("accuracy", "balanced_accuracy", "map", "verb.top1", "noun.top1", "action.top1")
THUMBNAIL_SIDE = 112
NO_PICTURE = np.full((THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3), 225, np.uint8)
MOVED = "Some videos have moved or changed; grey squares stand for their frames."


class ReportedRun:
    """One run, or the folds of a cross-validation, which are scored as a whole."""

    def __init__(
        self, folds: Sequence[Run], device: str, store: Where | None, with_stores: Sequence[Where]
    ) -> None:
        self.folds, self._device, self._stores = folds, device, (store, with_stores)
        run = self.run = folds[0]
        self.has_named_store = store is not None or bool(with_stores)
        self.name = str(run.folder) if len(folds) == 1 else str(run.folder.parent)
        self.notes: list[str] = []
        self.evaluations: dict[Order, Evaluation] = {}
        self._times: dict[Entry, NDArray[np.float64]] = {}
        manifest = run.manifest
        labelled = {entry.split for entry in manifest.entries if manifest.is_labelled(entry)}
        self.split = next(split for split in ("test", "val", "train") if split in labelled)

    @cached_property
    def model(self) -> Model:
        """Of a cross-validation, the first fold's."""
        model = self.run.load_model(before_refit=self.split == "val")
        model.head.requires_grad_(False)
        return model

    @cached_property
    def selection(self) -> JoinedSelection:
        """The features of the split that is shown."""
        entries = [entry for fold in self.folds for entry in fold.manifest.split(self.split)]
        return own_features(self.run, self.run.open_stores(*self._stores), entries)[0]

    def evaluation(self) -> Evaluation:
        """The evaluation of the shown split's labelled clips, computed on first use."""
        if "natural" not in self.evaluations:
            self.score(["natural"])
        return self.evaluations["natural"]

    def score(self, orders: Sequence[Order]) -> None:
        options = self.split, orders, None, *self._stores, self._device
        by_order = zip(*(assess(fold, *options) for fold in self.folds), strict=True)
        for order, by_fold in zip(orders, by_order, strict=True):
            self._keep_labelled(order, by_fold)

    def load_saved_evaluations(self) -> None:
        """Without the features, take what `longact evaluate` has saved in the run."""
        for order in ORDERS:
            saved = [saved_evaluation(fold, self.split, order) for fold in self.folds]
            if None not in saved:
                self._keep_labelled(order, list(filter(None, saved)))

    def _keep_labelled(self, order: Order, by_fold: Sequence[Evaluation]) -> None:
        found = pooled(by_fold) if len(by_fold) > 1 else by_fold[0]
        rows = [r for r, e in enumerate(found.entries) if self.run.manifest.is_labelled(e)]
        scores = {output: values[rows] for output, values in found.scores.items()}
        entries = [found.entries[row] for row in rows]
        self.evaluations[order] = replace(found, entries=entries, scores=scores)

    @property
    def metrics(self) -> Metrics:
        return self.evaluations["natural"].metrics if "natural" in self.evaluations else {}

    def main_scores(self) -> list[tuple[str, float]]:
        return [(name, value) for name, value in fractions(self.metrics) if name in MAIN_SCORES]

    def features(self, entries: Sequence[Entry]) -> Iterator[Tensor]:
        """Each entry's features as the head takes them, in a batch of one."""
        ids = [entry.clip.id for entry in entries]
        feed = Feed(self.selection, self.run.input_length, self.model.head.reduce, memory_gb=0)
        for entry, clip in zip(entries, feed.stream(ids, 4), strict=True):
            self._times[entry] = clip.times.numpy()
            yield clip.features[None].float()

    def times(self, entry: Entry) -> NDArray[np.float64]:
        """The time of each of the segments that `features` gives."""
        if entry not in self._times:
            clip = read_input(self.selection, entry.clip.id, self.run.input_length, lambda x: x)
            self._times[entry] = clip.times.numpy()
        return self._times[entry]

    def thumbnails(self, wanted: Sequence[tuple[Entry, int]]) -> list[NDArray[np.uint8]]:
        """The first frame at each (entry, segment index), cropped as the backbone saw it."""
        spec = self.run.spec
        short_side = spec.short_side and round(spec.short_side * THUMBNAIL_SIDE / spec.size)
        spec = replace(spec, segments=1, burst_frames=1, stride=None, fps=None, fast=False)
        spec = replace(spec, burst_seconds=None)
        spec = replace(spec, size=THUMBNAIL_SIDE, short_side=short_side, interpolation="bilinear")
        clips = [replace(e.clip, video=self.run.locate(e.clip.video)) for e, _ in wanted]
        times = [self.times(entry)[index] for entry, index in wanted]
        moments = [
            replace(
                clip, start_seconds=time, stop_seconds=time + 0.002, fps=clip.fps or ASSUMED_FPS
            )
            for clip, time in zip(clips, times, strict=True)
        ]
        # A span may have been cut out of its whole video's features.
        wholes = [clip.whole(self.run.folder) for clip in clips]
        matches = self.selection.main.store.ledger.matches(
            clips + wholes, fingerprints(clips + wholes)
        )
        unchanged = [
            moment
            for moment, clip, whole in zip(moments, clips, wholes, strict=True)
            if self.selection.main.stored[clip.id].fingerprint
            in [m.fingerprint for own in (clip, whole) for m in matches.get(own, [])]
        ]
        decoded = first_pictures(list(dict.fromkeys(unchanged)), spec)
        found = {
            moment: pixels
            for moment, tiles in decoded.items()
            if not isinstance(tiles, VideoError)
            for pixels in tiles.values()
        }
        if set(moments) - found.keys() and MOVED not in self.notes:
            self.notes.append(MOVED)
        return [found.get(moment, NO_PICTURE) for moment in moments]

    def release(self) -> None:
        """Free the head, so that a report on many runs holds only one in memory."""
        del self.model
