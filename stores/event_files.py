"""Timelines as text, CSV, JSON and WebVTT subtitles, and reading the JSON back."""

import html
import json
import math
import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np

from stores.errors import SettingsError, TableError, first_line
from stores.events import Event, Timeline
from stores.files import PathName
from stores.manifest.table import video_cell
from stores.manifest.times import MAX_SECONDS
from stores.regions import Region
from stores.tables import as_csv, printable, read_text

EVENT_COLUMNS = ("video", "start", "stop", "label", "score")
SCORE_DECIMALS = 4


def events_as_csv(timelines: Sequence[Timeline], folder: Path | None = None) -> str:
    """A manifest with a row for each event.

    Videos are named relative to `folder` or, if it is unknown where the table goes, absolutely.
    """
    has_regions = any(timeline.region for timeline in timelines)
    rows = []
    for timeline in timelines:
        video = os.fspath(timeline.video)
        if folder is not None and timeline.video.is_absolute():
            video = os.path.relpath(video, folder.resolve())
        elif folder is None and timeline.video.exists():
            video = str(timeline.video.absolute())
        region = [str(timeline.region or "")] * has_regions
        rows += [
            [video_cell(video), event.start, event.stop, event.label, event.score, *region]
            for event in timeline.events
        ]
    return as_csv([*EVENT_COLUMNS, *["region"] * has_regions], rows)


def events_as_text(timelines: Sequence[Timeline]) -> str:
    """Each recording's events, and then a line for each class."""
    blocks = []
    for timeline in timelines:
        region = f"[{timeline.region}]" if timeline.region else ""
        lines = [printable(str(timeline.video)) + region]
        width = max(map(len, timeline.classes), default=0)
        lines += [
            f"  {clock_time(e.start)} - {clock_time(e.stop)}  {e.label:{width}}  {e.score:4.0%}"
            for e in timeline.events
        ]
        lines += [""] if timeline.events else ["  no events"]
        lines += [
            f"  {name:{width}}  {bouts} bout{'s' * (bouts > 1)}, {total:.1f} s in all, "
            f"{mean:.1f} s on average"
            for name, (bouts, total, mean) in timeline.summary.items()
            if bouts
        ]
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def events_as_vtt(timelines: Sequence[Timeline]) -> str:
    """WebVTT subtitles, with a cue for each event."""
    if len({timeline.video for timeline in timelines}) > 1:
        raise SettingsError("subtitles belong to one video; name only one")
    events = sorted((e for timeline in timelines for e in timeline.events), key=lambda e: e.start)
    cues = [
        f"{clock_time(event.start)} --> {clock_time(event.stop)}\n"
        f"{html.escape(' '.join(event.label.split()), quote=False)}\n"
        for event in events
    ]
    return "\n".join(["WEBVTT\n", *cues])


def timelines_as_json(timelines: Sequence[Timeline]) -> str:
    """A list with a line for each recording. A step that was lost to damage has null scores."""
    return "[" + ",\n".join(json.dumps(_as_dict(timeline)) for timeline in timelines) + "]\n"


def read_timelines(path: PathName) -> list[Timeline]:
    """Read what `longact predict --json` printed for a timeline run, or with `--window`.

    Args:
        path: The JSON file.
    """
    text = read_text(Path(path))
    try:
        return [_from_dict(saved) for saved in json.loads(text)]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else first_line(error)
        raise TableError(f"{path}: is not the timelines of `predict --json` ({cause})") from error


def clock_time(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def _as_dict(timeline: Timeline) -> dict[str, Any]:
    return {
        "video": str(timeline.video),
        **({"region": list(timeline.region)} if timeline.region else {}),
        **({"fps": timeline.fps} if timeline.fps else {}),
        "classes": timeline.classes,
        "events": list(map(asdict, timeline.events)),
        "summary": {name: found._asdict() for name, found in timeline.summary.items()},
        "edges": timeline.edges.tolist(),
        "labels": timeline.labels,
        "scores": [
            [None if math.isnan(score) else round(score, SCORE_DECIMALS) for score in step.tolist()]
            for step in timeline.scores
        ],
    }


def _label(saved: object) -> str:
    """One form for an accent, however it was encoded."""
    return normalize("NFC", str(saved))


def _from_dict(saved: dict[str, Any]) -> Timeline:
    classes, edges = list(map(_label, saved["classes"])), np.array(saved["edges"], np.float64)
    scores = np.array(saved["scores"], np.float32)
    if edges.ndim != 1 or scores.shape != (len(edges) - 1, len(classes)):
        raise ValueError("its scores do not match its edges and classes")
    events = [
        Event(float(e["start"]), float(e["stop"]), _label(e["label"]), float(e["score"]))
        for e in saved["events"]
    ]
    times = np.abs([*edges, *(time for event in events for time in (event.start, event.stop))])
    if not (times < MAX_SECONDS).all():
        raise ValueError("a time is not a number of seconds")
    if (np.diff(edges) < 0).any() or any(event.stop < event.start for event in events):
        raise ValueError("its times run backwards")
    if unknown := {event.label for event in events} - set(classes):
        raise ValueError(f"'{min(unknown)}' is not one of its classes")
    region = Region.parse(saved["region"]) if "region" in saved else None
    fps = float(saved["fps"]) if "fps" in saved else None
    return Timeline(Path(saved["video"]), classes, edges, scores, events, region, fps)
