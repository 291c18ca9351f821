"""Both stages at once, on new videos, from nothing but a run."""

import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from threading import Lock
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from tqdm import tqdm

from extract.bursts import ClipFailure, Result
from extract.decoding.faults import FaultWatch
from extract.decoding.timeline import duration_of
from extract.embedding import Embedder
from extract.engine import embed_clips
from extract.lengths import count_rows, from_frame_times
from extract.settings import FeatureSettings, parse_region
from heads.feed import fit_length
from heads.run import Run
from heads.scoring import score
from heads.tasks import Task
from stores.clips import Clip
from stores.errors import RunError, SettingsError, VideoError, differences, listing
from stores.fingerprints import video_files
from stores.manifest import clips_at
from stores.manifest.table import video_cell
from stores.regions import Region
from stores.tables import as_csv

T = TypeVar("T")

SHORTEST_STEP_SECONDS = 0.01

log = logging.getLogger("longact")


@dataclass(frozen=True)
class Prediction:
    """For a verb-noun run, `label` and `scores` are of actions, and `parts` has the rest."""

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
    made: list[Prediction]
    failures: list[str]

    def as_csv(self) -> str:
        columns = ["video", "start", "stop", "label", *(f"score:{c}" for c in self.made[0].scores)]
        has_regions = any(p.clip.region for p in self.made)
        rows = (
            [
                video_cell(p.clip.video),
                p.clip.start_seconds,
                p.clip.stop_seconds,
                "|".join(p.labels),
            ]
            + [round(value, 6) for value in p.scores.values()]
            + [str(p.clip.region or "")] * has_regions
            for p in self.made
        )
        return as_csv(columns + ["region"] * has_regions, rows)

    def as_text(self) -> str:
        width = max(len(p.clip.id) for p in self.made)
        return "\n".join(
            f"{p.clip.id:{width}}  "
            + (", ".join(f"{name} {p.scores[name]:.0%}" for name in p.labels) or "no label")
            for p in self.made
        )


def predict(
    run: str | PathLike[str],
    inputs: Iterable[str | PathLike[str]],
    *,
    window: float | None = None,
    step: float | None = None,
    region: str | Sequence[float] | None = None,
    weights: Path | None = None,
    device: str = "auto",
    progress: bool = False,
) -> Predictions:
    """`inputs` are videos, folders or manifests. `window` and `step` are in seconds.

    `region` takes the place of the one that the run was trained on.
    """
    if window is not None and step is None:
        step = window / 2
    if step is not None and not (window and SHORTEST_STEP_SECONDS <= step <= window < math.inf):
        raise SettingsError(f"step needs a window, and lies between {SHORTEST_STEP_SECONDS} and it")
    opened = Run(run)
    clips = list(dict.fromkeys(clip for path in inputs for clip in clips_at(Path(path))))
    embedder = _rebuild_stage_one(opened, weights, device)
    clips = _with_regions(opened, clips, parse_region(region))
    head = opened.load_head(str(embedder.device))
    failures: dict[Clip, str] = {}

    def sift(clips: Sequence[Clip], outcomes: Iterable[T | VideoError]) -> dict[Clip, T]:
        found = dict(zip(clips, outcomes, strict=True))
        failures.update({c: c.blame(o) for c, o in found.items() if isinstance(o, VideoError)})
        return {c: o for c, o in found.items() if not isinstance(o, VideoError)}

    clips = list(sift(clips, (video_files(clip.video) for clip in clips)))
    if window and step:
        slid = sift(clips, from_frame_times(clips, partial(_windows, window, step)).values())
        clips = [clip for windows in slid.values() for clip in windows]
    rows = sift(clips, count_rows(opened.spec, clips))
    arrived: dict[Clip, dict[int, Tensor]] = {clip: {} for clip in rows}
    made: dict[Clip, Prediction] = {}
    lost: dict[Clip, float] = {}
    faults = FaultWatch(rows)
    bar, lock = tqdm(total=len(rows), unit="clip", disable=not progress or len(rows) < 2), Lock()

    def deliver(result: Result) -> None:
        clip = replace(result.clip, part=0, parts=1)
        with lock:
            if isinstance(result, ClipFailure):
                failures[clip] = clip.blame(result.cause)
                faults.see(clip, result.cause)
                return
            is_gap = np.isnan(result.features[:, 0, 0, 0])
            reduced = head.reduce(torch.from_numpy(result.features))
            arrived[clip][result.clip.part] = reduced[torch.from_numpy(~is_gap)]
            lost[clip] = max(lost.get(clip, 0), result.footage.lost_seconds)
            if len(arrived[clip]) == rows[clip]:
                whole = torch.cat([part for _, part in sorted(arrived.pop(clip).items())])
                scores = score(head, [clip.id], [fit_length(whole, opened.spec.segments)])
                made[clip] = _prediction(opened.task, clip, {o: s[0] for o, s in scores.items()})
                bar.update()

    with bar:
        embed_clips(
            [replace(c, part=p, parts=n) for c, n in rows.items() for p in range(n)],
            embedder,
            deliver,
        )
    if losses := [clip.blame(f"{lost[clip]:g} s lost") for clip in made if lost[clip]]:
        log.warning(
            listing("These clips are damaged in part; their labels rest on the rest:", losses)
        )
    return Predictions([made[clip] for clip in clips if clip in made], list(failures.values()))


def _rebuild_stage_one(run: Run, weights: Path | None, device: str) -> Embedder:
    if run.spec.is_imported:
        raise RunError(f"{run.folder}: was trained on imported features, which longact cannot make")
    backbone, spec = FeatureSettings.like(run.spec, weights).load()
    if differing := differences(run.spec.as_dict(), spec.as_dict()):
        heading = f"{run.folder} was trained on other features; name its weights with --weights:"
        raise RunError(listing(heading, differing))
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
    """The last one ends where the clip does."""
    end = min(clip.stop_seconds or math.inf, duration_of(times))
    last = max(clip.start_seconds, end - window)
    starts = dict.fromkeys(
        round(float(s), 3) for s in [*np.arange(clip.start_seconds, last, step), last]
    )
    spans = [
        replace(clip, start_seconds=s, stop_seconds=round(min(s + window, end), 3)) for s in starts
    ]
    return [replace(span, id=clip.id + span.span) for span in spans]


def _prediction(task: Task, clip: Clip, scores: dict[str, NDArray[np.float64]]) -> Prediction:
    found: dict[str, Any] = {}
    for output, values in scores.items():
        chosen = task.decide(output, values)
        found[output] = {
            "label": chosen if task.is_multi_label else chosen[0],
            "scores": dict(zip(task.classes[output], values.tolist(), strict=True)),
        }
    main = found.pop("action" if task.kind == "verb-noun" else "label")
    return Prediction(clip, main["label"], main["scores"], found)
