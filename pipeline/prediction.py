"""Labelling new videos with a run: it extracts their features and applies the trained head."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from extract.decoding.timeline import duration_of
from extract.lengths import from_frame_times
from extract.settings import parse_region
from heads.feed import FeatureSource, read_input
from heads.model import Model
from heads.run import Run
from heads.tasks import Thresholds
from heads.thresholds import ThresholdChoice, parse_thresholds, require_classes
from heads.timeline.scoring import find_timeline
from heads.timeline.steps import StepSource, average_over_space
from heads.workflows import workflow_for
from longact_runtime.cores import obeying_cores
from pipeline.event_prediction import (
    choose_events,
    lenient_with_windows,
    merge_windows,
)
from pipeline.feature_finder import FeatureFinder
from stores.clips import Clip
from stores.errors import SettingsError, VideoError, require_within
from stores.event_files import events_as_csv, events_as_text, events_as_vtt, timelines_as_json
from stores.events import Timeline
from stores.files import PathName, as_paths
from stores.fingerprints import video_files
from stores.location import Where
from stores.manifest import clips_at
from stores.manifest.table import video_cell
from stores.regions import Region
from stores.tables import as_csv

SHORTEST_STEP_SECONDS = 0.01


@dataclass(frozen=True)
class Prediction:
    """A run's prediction for one clip.

    Attributes:
        clip: The video and span.
        label: The class, or a list of them for a multi-label run. For verbs and nouns, the action.
            It is empty if no class reaches its threshold.
        scores: Each class's probability.
        parts: For verbs and nouns, the `label` and `scores` of each, under "verb" and "noun".
        unfamiliar: Whether the clip is unlike anything in training. Its scores then mean little.
    """

    clip: Clip
    label: str | list[str]
    scores: dict[str, float]
    parts: dict[str, Any]
    unfamiliar: bool = False

    @property
    def labels(self) -> list[str]:
        return list(filter(None, [self.label])) if isinstance(self.label, str) else self.label

    @property
    def summary(self) -> str:
        if self.unfamiliar:
            nearest = f" (nearest: {', '.join(self.labels)})" if self.labels else ""
            return f"unlike anything in training{nearest}"
        return ", ".join(f"{name} {self.scores[name]:.0%}" for name in self.labels) or "no label"

    def as_dict(self) -> dict[str, Any]:
        clip = self.clip
        span = {"start": clip.start_seconds, "stop": clip.stop_seconds} if clip.span else {}
        region = {"region": list(clip.region)} if clip.region else {}
        where = {"video": str(clip.video), "id": clip.id, **span, **region}
        answer = {"label": self.label, "unfamiliar": self.unfamiliar, "scores": self.scores}
        return where | answer | self.parts


@dataclass(frozen=True)
class Predictions:
    """What `predict` gives.

    Attributes:
        made: A prediction for each clip that could be read, in the order given.
        failures: For each of the others, its video and the cause.
        timelines: For a timeline run, or with `window`, the events in each recording. Otherwise
            None. With `window`, `made` has each window's own prediction.
    """

    made: list[Prediction]
    failures: list[str]
    timelines: list[Timeline] | None = None

    def as_json(self) -> str:
        if self.timelines is not None:
            return timelines_as_json(self.timelines)
        return json.dumps([prediction.as_dict() for prediction in self.made], indent=2) + "\n"

    def as_vtt(self) -> str:
        """The events of one video, as WebVTT subtitles."""
        if self.timelines is None:
            raise SettingsError("subtitles need events: use a timeline run, or --window")
        return events_as_vtt(self.timelines)

    def as_csv(self) -> str:
        if self.timelines is not None:
            return events_as_csv(self.timelines)
        columns = ["video", "start", "stop", "label", *(f"score:{c}" for c in self.made[0].scores)]
        has_regions = any(prediction.clip.region for prediction in self.made)
        rows = []
        for prediction in self.made:
            clip, scores = prediction.clip, prediction.scores.values()
            row: list[object] = [video_cell(clip.video), clip.start_seconds, clip.stop_seconds]
            row += ["|".join(prediction.labels), *(round(score, 6) for score in scores)]
            row += [str(clip.region or "")] * has_regions
            rows.append([*row, "yes" if prediction.unfamiliar else "no"])
        return as_csv([*columns, *["region"] * has_regions, "unfamiliar"], rows)

    def as_text(self) -> str:
        if self.timelines is not None:
            return events_as_text(self.timelines)
        width = max(len(p.clip.id) for p in self.made)
        return "\n".join(f"{p.clip.id:{width}}  {p.summary}" for p in self.made)


@obeying_cores
def predict(
    run: PathName,
    inputs: PathName | Iterable[PathName],
    *,
    window: float | None = None,
    step: float | None = None,
    region: str | Sequence[float] | None = None,
    threshold: ThresholdChoice = None,
    shortest: float = 0.0,
    classes: Sequence[str] = (),
    merge: bool = True,
    store: Where | None = None,
    with_stores: Sequence[Where] = (),
    weights: PathName | Iterable[PathName] | None = None,
    device: str = "auto",
    cores: int | None = None,
    progress: bool = False,
) -> Predictions:
    """Label new videos. A bad video is listed in the result, and the others are finished.

    Args:
        run: The folder of a finished run.
        inputs: Videos, folders of videos or manifests.
        window: Label each clip in sliding windows of this many seconds.
        step: The seconds between windows. By default, half a window.
        region: The part of the picture to use, instead of the one that the run was trained on.
        threshold: The least score at which a class is predicted: one for all, or a dict by class.
        shortest: Leave out the events that last fewer seconds than this.
        classes: Give only the events of these classes.
        merge: Merge the windows into events.
        store: A store to read the videos' features from, if it has them. A timeline run looks in
            its own by default. For imported features, `inputs` are the clips' ids.
        with_stores: The stores to join to it, instead of the run's own.
        weights: Each backbone's weights, or a folder that holds them, if they are not found.
        device: "auto", "cpu", "cuda" or "cuda:N".
        cores: CPU cores to use. By default all.
        progress: Show a progress bar.
    """
    if window is not None and step is None:
        step = window / 2
    if step is not None and not (window and SHORTEST_STEP_SECONDS <= step <= window < math.inf):
        raise SettingsError(
            f"step needs a window, and must lie between {SHORTEST_STEP_SECONDS} and the window"
        )
    require_within("shortest", shortest, 0, math.inf)
    opened, classes = Run(run), [classes] if isinstance(classes, str) else classes
    task, finds_events = opened.task, workflow_for(opened.task.kind).finds_events
    if finds_events and window:
        raise SettingsError(f"{opened.folder} is a timeline run, which needs no window")
    gives_events = finds_events or bool(window and merge)
    if (shortest or classes) and not gives_events:
        raise SettingsError("shortest and classes choose events: use a timeline run, or --window")
    main = task.outputs[-1]
    require_classes(classes, task.classes[main])
    thresholds = parse_thresholds(threshold, task.classes)
    listed = (clip for path in as_paths(inputs) for clip in clips_at(path, whole=finds_events))
    clips = _with_regions(opened, list(dict.fromkeys(listed)), parse_region(region))
    finder = FeatureFinder(
        opened, store, with_stores, as_paths(weights or []), device, look_in_own=finds_events
    )
    failures: list[str] = []

    def without_failures[T](
        clips: Sequence[Clip], outcomes: Iterable[T | VideoError]
    ) -> dict[Clip, T]:
        found = dict(zip(clips, outcomes, strict=True))
        failures.extend(c.failure_message(o) for c, o in found.items() if isinstance(o, VideoError))
        return {c: o for c, o in found.items() if not isinstance(o, VideoError)}

    if finder.needs_videos:
        clips = list(without_failures(clips, (video_files(clip.video) for clip in clips)))
    windows: dict[Clip, list[Clip]] = {}
    if window and step:
        found = from_frame_times(clips, partial(_windows, window, step))
        windows = without_failures(clips, found.values())
        clips = [clip for own in windows.values() for clip in own]
    made: dict[Clip, Prediction] = {}
    timelines: dict[Clip, Timeline] = {}

    def label(model: Model, clip: Clip, source: StepSource) -> None:
        model = lenient_with_windows(model) if gives_events else model
        made[clip] = _predict_clip(model, opened.input_length, clip, source, thresholds)

    def find_events(model: Model, clip: Clip, source: StepSource) -> None:
        timelines[clip] = find_timeline(model, source, finder.spec, clip)

    if finds_events:
        failures += finder.deliver(clips, find_events, progress, shrink=average_over_space)
    else:
        failures += finder.deliver(clips, label, progress)
    in_order = [made[clip] for clip in clips if clip in made]
    if not gives_events:
        return Predictions(in_order, failures)
    for clip, own in windows.items():
        if any(part in made for part in own):
            scores = [_evidence(made.get(part), len(task.classes[main])) for part in own]
            timelines[clip] = merge_windows(task, clip, own, np.array(scores))
    chosen = [
        choose_events(timelines[clip], thresholds[main], shortest, classes)
        for clip in windows or clips
        if clip in timelines
    ]
    return Predictions(in_order, failures, chosen)


def _predict_clip(
    model: Model,
    length: int,
    clip: Clip,
    source: FeatureSource,
    thresholds: Mapping[str, Thresholds],
) -> Prediction:
    task = model.head.task
    scores, unfamiliar = model.score(
        [clip.id], [read_input(source, clip.id, length, model.head.reduce)]
    )
    answers = task.answers({output: values[0] for output, values in scores.items()}, thresholds)
    main = answers.pop(task.outputs[-1])
    parts = {output: found._asdict() for output, found in answers.items()}
    return Prediction(clip, *main, parts, bool(unfamiliar[0]))


def _evidence(window: Prediction | None, classes: int) -> list[float]:
    """A window's scores. One that is unlike training is background, and one that failed unknown."""
    if window is None or window.unfamiliar:
        return [0.0 if window else math.nan] * classes
    return list(window.scores.values())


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
