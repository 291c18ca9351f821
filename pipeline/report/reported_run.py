"""A run as the report looks at it: its held-out clips, their scores, features and pictures."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from extract.decoding.pool import first_pictures
from extract.decoding.stills import ASSUMED_FPS
from heads.base import Head
from heads.evaluation import Evaluation, assess, saved_evaluation
from heads.feed import Feed, read_input
from heads.recipe import Order
from heads.run import Run
from heads.run_data import own_features
from pipeline.experiments.results import fractions
from stores.errors import VideoError
from stores.fingerprints import fingerprints
from stores.location import Where
from stores.manifest import Entry
from stores.selection import Selection

ORDERS: tuple[Order, ...] = ("natural", "random")
MAIN_SCORES = ("accuracy", "balanced_accuracy", "map", "verb.top1", "noun.top1", "action.top1")
THUMBNAIL_SIDE = 112
NO_PICTURE = np.full((THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3), 225, np.uint8)
MOVED = "Some videos have moved or changed; grey squares stand for their frames."


class ReportedRun:
    def __init__(self, run: Run, device: str, store: Where | None) -> None:
        self.run, self._device, self._store = run, device, store
        self.has_named_store = store is not None
        self.name = str(run.folder)
        self.notes: list[str] = []
        self.evaluations: dict[Order, Evaluation] = {}
        self._times: dict[Entry, NDArray[np.float64]] = {}
        manifest = run.manifest
        labelled = {entry.split for entry in manifest.entries if manifest.is_labelled(entry)}
        self.split = next(split for split in ("test", "val", "train") if split in labelled)

    @cached_property
    def head(self) -> Head:
        return self.run.load_head().requires_grad_(False)

    @cached_property
    def selection(self) -> Selection:
        """The features of the split that is shown."""
        run = self.run
        return own_features(run, run.open_store(self._store), run.manifest.split(self.split))[0]

    def evaluation(self, order: Order = "natural") -> Evaluation:
        """The evaluation of the shown split's labelled clips, computed on first use."""
        if order not in self.evaluations:
            found = assess(self.run, self.split, order, store=self._store, device=self._device)
            self._keep_labelled(order, found)
        return self.evaluations[order]

    def load_saved_evaluations(self) -> None:
        """Without the features, take what `longact evaluate` has saved in the run."""
        for order in ORDERS:
            if found := saved_evaluation(self.run, self.split, order):
                self._keep_labelled(order, found)

    def _keep_labelled(self, order: Order, found: Evaluation) -> None:
        rows = [r for r, e in enumerate(found.entries) if self.run.manifest.is_labelled(e)]
        scores = {output: values[rows] for output, values in found.scores.items()}
        entries = [found.entries[row] for row in rows]
        self.evaluations[order] = replace(found, entries=entries, scores=scores)

    def main_scores(self) -> list[tuple[str, float]]:
        metrics = self.evaluations["natural"].metrics if "natural" in self.evaluations else {}
        return [(name, value) for name, value in fractions(metrics) if name in MAIN_SCORES]

    def features(self, entries: Sequence[Entry]) -> Iterator[Tensor]:
        """Each entry's features as the head takes them, in a batch of one."""
        ids = [entry.clip.id for entry in entries]
        feed = Feed(self.selection, self.run.input_length, self.head.reduce, memory_gb=0)
        return (clip.features[None].float() for clip in feed.stream(ids, 4))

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
        matches = self.selection.store.ledger.matches(clips, fingerprints(clips))
        unchanged = [
            moment
            for moment, clip in zip(moments, clips, strict=True)
            if self.selection.stored[clip.id].fingerprint
            in [m.fingerprint for m in matches.get(clip, [])]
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
        del self.head
