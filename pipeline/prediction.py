"""Labelling new videos with a run: it extracts their features and applies the trained head."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from extract.decoding.timeline import duration_of
from extract.lengths import from_frame_times
from extract.settings import parse_region
from heads.feed import read_input
from heads.model import Model
from heads.run import Run
from heads.tasks import Thresholds
from heads.thresholds import ThresholdChoice, parse_thresholds
from pipeline.fresh_features import FreshClip, FreshFeatures
from stores.clips import Clip
from stores.errors import SettingsError, VideoError
from stores.files import PathName, as_paths
from stores.fingerprints import video_files
from stores.manifest import clips_at
from stores.manifest.table import video_cell
from stores.regions import Region
from stores.tables import as_csv

T = TypeVar("T")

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
            row += [str(clip.region or "")] * has_regions
            rows.append([*row, "yes" if prediction.unfamiliar else "no"])
        return as_csv([*columns, *["region"] * has_regions, "unfamiliar"], rows)

    def as_text(self) -> str:
        width = max(len(p.clip.id) for p in self.made)
        return "\n".join(f"{p.clip.id:{width}}  {p.summary}" for p in self.made)


def predict(
    run: PathName,
    inputs: PathName | Iterable[PathName],
    *,
    window: float | None = None,
    step: float | None = None,
    region: str | Sequence[float] | None = None,
    threshold: ThresholdChoice = None,
    weights: PathName | Iterable[PathName] | None = None,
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
        threshold: The least score at which a class is predicted: one for all, or a dict by class.
        weights: Each backbone's weights, or a folder that holds them, if they are not found.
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
    thresholds = parse_thresholds(threshold, opened.task.classes)
    stage_one = FreshFeatures(opened, as_paths(weights or []), device)
    clips = _with_regions(opened, clips, parse_region(region))
    model = stage_one.load_model()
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
    made: dict[Clip, Prediction] = {}

    def deliver(fresh: FreshClip) -> None:
        made[fresh.clip] = _predict_clip(model, opened.input_length, fresh, thresholds)

    failures += stage_one.embed(list(dict.fromkeys(clips)), deliver, progress)
    return Predictions([made[clip] for clip in clips if clip in made], failures)


def _predict_clip(
    model: Model, length: int, fresh: FreshClip, thresholds: Mapping[str, Thresholds]
) -> Prediction:
    clip, task = fresh.clip, model.head.task
    scores, unfamiliar = model.score(
        [clip.id], [read_input(fresh, clip.id, length, model.head.reduce)]
    )
    answers = {o: task.answer(o, values[0], thresholds[o]) for o, values in scores.items()}
    main = answers.pop(task.outputs[-1])
    parts = {output: found._asdict() for output, found in answers.items()}
    return Prediction(clip, *main, parts, bool(unfamiliar[0]))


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
