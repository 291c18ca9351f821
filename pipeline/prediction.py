"""Labelling new videos with a run: it extracts their features and applies the trained head."""

import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from extract.bursts import ClipFailure, ClipFeatures, Result
from extract.decoding.faults import FaultWatch
from extract.decoding.timeline import duration_of
from extract.embedding import Embedder
from extract.lengths import count_rows, from_frame_times
from extract.settings import FeatureSettings, parse_region
from extract.slices import embed_and_join_slices
from heads.base import Head
from heads.feed import read_input
from heads.run import Run
from heads.scoring import score
from stores.clips import Clip
from stores.errors import RunError, SettingsError, VideoError, listing
from stores.files import PathName, as_paths
from stores.fingerprints import video_files
from stores.manifest import clips_at
from stores.manifest.table import video_cell
from stores.progress import progress_bar
from stores.records import require_same
from stores.regions import Region
from stores.tables import as_csv

T = TypeVar("T")

SHORTEST_STEP_SECONDS = 0.01

log = logging.getLogger("longact")


@dataclass(frozen=True)
class Prediction:
    """A run's prediction for one clip.

    Attributes:
        clip: The video and span.
        label: The class, or a list of them for a multi-label run. For verbs and nouns, the action.
        scores: Each class's probability.
        parts: For verbs and nouns, the `label` and `scores` of each, under "verb" and "noun".
    """

    clip: Clip
    label: str | list[str]
    scores: dict[str, float]
    parts: dict[str, Any]

    @property
    def labels(self) -> list[str]:
        return [self.label] if isinstance(self.label, str) else self.label

    def as_dict(self) -> dict[str, Any]:
        clip = self.clip
        span = {"start": clip.start_seconds, "stop": clip.stop_seconds} if clip.span else {}
        region = {"region": list(clip.region)} if clip.region else {}
        where = {"video": str(clip.video), "id": clip.id, **span, **region}
        return {**where, "label": self.label, "scores": self.scores, **self.parts}


@dataclass(frozen=True)
class Predictions:
    """What `predict` gives.

    Attributes:
        made: A prediction for each clip that could be read, in the order given.
        failures: For each of the others, its video and the cause.
    """

    made: list[Prediction]
    failures: list[str]

    def as_csv(self) -> str:
        columns = ["video", "start", "stop", "label", *(f"score:{c}" for c in self.made[0].scores)]
        has_regions = any(prediction.clip.region for prediction in self.made)
        rows = []
        for prediction in self.made:
            clip, scores = prediction.clip, prediction.scores.values()
            row: list[object] = [video_cell(clip.video), clip.start_seconds, clip.stop_seconds]
            row += ["|".join(prediction.labels), *(round(score, 6) for score in scores)]
            rows.append([*row, str(clip.region or "")] if has_regions else row)
        return as_csv([*columns, "region"] if has_regions else columns, rows)

    def as_text(self) -> str:
        width = max(len(p.clip.id) for p in self.made)
        return "\n".join(
            f"{p.clip.id:{width}}  "
            + (", ".join(f"{name} {p.scores[name]:.0%}" for name in p.labels) or "no label")
            for p in self.made
        )


def predict(
    run: PathName,
    inputs: PathName | Iterable[PathName],
    *,
    window: float | None = None,
    step: float | None = None,
    region: str | Sequence[float] | None = None,
    weights: PathName | None = None,
    device: str = "auto",
    progress: bool = False,
) -> Predictions:
    """Label new videos. A bad video is listed in the result, and the others are finished.

    Args:
        run: The folder of a finished run.
        inputs: Videos, folders of videos or manifests.
        window: Label each clip in sliding windows of this many seconds.
        step: The seconds between windows. By default, half a window.
        region: The part of the picture to use, instead of the one that the run was trained on.
        weights: The backbone's weights, or a folder that holds them, if they are not found.
        device: "auto", "cpu", "cuda" or "cuda:N".
        progress: Show a progress bar.
    """
    if window is not None and step is None:
        step = window / 2
    if step is not None and not (window and SHORTEST_STEP_SECONDS <= step <= window < math.inf):
        raise SettingsError(
            f"step needs a window, and must lie between {SHORTEST_STEP_SECONDS} and the window"
        )
    opened = Run(run)
    clips = list(dict.fromkeys(clip for path in as_paths(inputs) for clip in clips_at(path)))
    embedder = _rebuild_embedder(opened, None if weights is None else Path(weights), device)
    clips = _with_regions(opened, clips, parse_region(region))
    head = opened.load_head(str(embedder.device))
    failures: list[str] = []

    def without_failures(
        clips: Sequence[Clip], outcomes: Iterable[T | VideoError]
    ) -> dict[Clip, T]:
        found = dict(zip(clips, outcomes, strict=True))
        failures.extend(c.failure_message(o) for c, o in found.items() if isinstance(o, VideoError))
        return {c: o for c, o in found.items() if not isinstance(o, VideoError)}

    clips = list(without_failures(clips, (video_files(clip.video) for clip in clips)))
    if window and step:
        windows = from_frame_times(clips, partial(_windows, window, step)).values()
        clips = [clip for own in without_failures(clips, windows).values() for clip in own]
    slice_counts = without_failures(clips, count_rows(opened.spec, clips))
    made: dict[Clip, Prediction] = {}
    damaged: list[str] = []
    faults = FaultWatch(slice_counts)

    def deliver(result: Result) -> None:
        bar.update()
        if isinstance(result, ClipFailure):
            failures.append(result.clip.failure_message(result.cause))
            faults.record(result.clip, result.cause)
            return
        made[result.clip] = _predict_clip(head, opened.input_length, result)
        if seconds := result.footage.lost_seconds:
            damaged.append(result.clip.failure_message(f"{seconds:g} s lost"))

    with progress_bar(len(slice_counts), "clip", progress and len(slice_counts) > 1) as bar:
        embed_and_join_slices(slice_counts, embedder, deliver)
    if damaged:
        log.warning(
            listing("These clips are damaged in part, and labelled from the rest:", damaged)
        )
    return Predictions([made[clip] for clip in clips if clip in made], failures)


@dataclass(frozen=True)
class _FreshFeatures:
    """A `FeatureSource` of one clip that has just been embedded."""

    result: ClipFeatures

    def features(self, clip_id: str) -> NDArray[np.float16]:
        return self.result.features

    def times(self, clip_id: str) -> NDArray[np.float64]:
        return self.result.times


def _predict_clip(head: Head, length: int, result: ClipFeatures) -> Prediction:
    clip, task = result.clip, head.task
    scores = score(
        head, [clip.id], [read_input(_FreshFeatures(result), clip.id, length, head.reduce)]
    )
    answers = {output: task.answer(output, values[0]) for output, values in scores.items()}
    main = answers.pop(task.outputs[-1])
    return Prediction(clip, *main, {output: found._asdict() for output, found in answers.items()})


def _rebuild_embedder(run: Run, weights: Path | None, device: str) -> Embedder:
    if run.spec.is_imported:
        raise RunError(f"{run.folder}: was trained on imported features, which longact cannot make")
    backbone, spec = FeatureSettings.like(run.spec, weights).load()
    heading = f"{run.folder} was trained on other features; name its weights with --weights:"
    require_same(run.spec.value_fields(), spec.value_fields(), heading, RunError)
    return Embedder(backbone, spec, device)


def _with_regions(run: Run, clips: list[Clip], given: Region | None) -> list[Clip]:
    """A clip without a region of its own gets the one that the run was trained on."""
    if given is None and not all(clip.region for clip in clips):
        trained = {entry.clip.region for entry in run.manifest.entries}
        if len(trained) > 1 and None not in trained:
            raise SettingsError(
                f"{run.folder} was trained on a region of each clip. Name one with --region or in "
                "a manifest; 0,0,1,1 is the whole picture"
            )
        given = trained.pop() if len(trained) == 1 else None
    return [replace(clip, region=clip.region or given) for clip in clips]


def _windows(window: float, step: float, clip: Clip, times: NDArray[np.float64]) -> list[Clip]:
    """The sliding windows over a clip. The last one ends where the clip does."""
    end = min(clip.stop_seconds or math.inf, duration_of(times))
    last = max(clip.start_seconds, end - window)
    starts = dict.fromkeys(
        round(float(s), 3) for s in [*np.arange(clip.start_seconds, last, step), last]
    )
    spans = [
        replace(clip, start_seconds=s, stop_seconds=round(min(s + window, end), 3)) for s in starts
    ]
    return [replace(span, id=clip.id + span.span) for span in spans]
