"""Label Studio's timeline labels, whose ranges count frames from 1 and include both ends.

A frame there is a tick of the `frameRate` in the project's `Video` tag, whatever the video's own
rate is. An export does not record that rate.
"""

import json
import logging
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, quote, unquote, urlsplit
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from pipeline.annotations import originals
from pipeline.annotations.reading import Reading
from pipeline.annotations.recordings import Recording, checked_event
from stores.clips import Clip
from stores.documents import expecting, read_json
from stores.errors import TableError
from stores.events import Event
from stores.manifest import UNANNOTATED
from stores.video_files import VIDEO_SUFFIXES

LOCAL_FILES = "/data/local-files/?d="
# What Label Studio assumes where a `Video` tag has no rate.
DEFAULT_FPS = 24.0
_TYPE = "timelinelabels"
_CONTROL = "events"
_PATH_KEY = "longact_video"
_RATE_KEYS = ("fps", "framerate", "frame_rate")

log = logging.getLogger("longact")


@dataclass(frozen=True)
class _Task:
    id: object
    data: dict[str, Any]
    annotations: list[dict[str, Any]]
    config: str = ""


def read(path: Path, reading: Reading) -> list[Recording]:
    with expecting(path, "Label Studio's export"):
        tasks = _tasks(read_json(path))
        results = [r for task in tasks for a in task.annotations for r in a["result"]]
        if results and not _regions(results):
            raise TableError(f"{path}: has annotations, but none of them are timeline labels")
    recordings = []
    for task in tasks:
        with expecting(f"{path}: task {task.id}", "timeline labels"):
            if (annotation := _chosen(path, task, reading)) is None:
                continue
            events = [
                _event(int(span["start"]), int(span["end"]), label, reading.fps or _fps(path, task))
                for region in _regions(annotation["result"])
                for span in region["ranges"]
                for label in region.get(_TYPE) or [UNANNOTATED]
            ]
            kept = task.data.get(originals.KEY)
            video = reading.videos.at(_stated_paths(task.data), path, originals.imported_id(kept))
            recording = Recording(Clip("", video), events, origin=f"task {task.id} of {path}")
            recordings.append(originals.restored(recording, kept))
    if left_out := len(tasks) - len(recordings):
        log.warning("%s: leaving out %d tasks that are skipped or not annotated", path, left_out)
    return recordings


def _regions(results: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """The labelled ranges. A choice or a text that is attached to a region repeats its ranges."""
    return [
        result["value"]
        for result in results
        if _TYPE in result.get("value", {}) or result.get("type") == _TYPE
    ]


def _event(first: int, last: int, label: str, fps: float) -> Event:
    # Some models' predictions count from 0.
    return checked_event((first - 1 if first else 0) / fps, last / fps, label)


def _tasks(document: Any) -> list[_Task]:
    """The tasks of any form that Label Studio writes. Some have an item for each annotation."""
    tasks: dict[object, _Task] = {}
    for number, item in enumerate(document if isinstance(document, list) else [document], start=1):
        if isinstance(item.get("task"), dict):  # from a webhook, or from a target storage
            project = item.get("project")
            config = project["label_config"] if isinstance(project, dict) else ""
            annotations = [item.get("annotation", item)]
            task = _Task(item["task"]["id"], item["task"]["data"], annotations, config)
        elif "data" in item:
            # An export always has `annotations`. A file without them is one for importing.
            annotations = item.get("annotations", item.get("predictions", []))
            task = _Task(item.get("id", number), item["data"], annotations)
        else:
            task = _Task(item["id"], item, [_from_json_min(item)] * bool(item.get("annotation_id")))
        if (first := tasks.setdefault(task.id, task)) is not task:
            first.annotations.extend(task.annotations)
    return list(tasks.values())


def _from_json_min(item: dict[str, Any]) -> dict[str, Any]:
    values = (value for cell in item.values() if isinstance(cell, list) for value in cell)
    result = [{"value": value} for value in values if isinstance(value, dict)]
    return item | {"result": result, "completed_by": item.get("annotator")}


def _chosen(path: Path, task: _Task, reading: Reading) -> dict[str, Any] | None:
    """The annotation of the first annotator who was asked for, or else the ground truth."""
    submitted = [a for a in task.annotations if not a.get("was_cancelled")]
    by_annotator = defaultdict(list)
    for annotation in submitted:
        who = annotation.get("completed_by") or annotation.get("model_version") or "unknown"
        by_annotator[str(who.get("email") or who["id"] if isinstance(who, dict) else who)].append(
            annotation
        )
    reading.found.update(by_annotator.keys())
    if reading.tracks:
        candidates = next((by_annotator[who] for who in reading.tracks if who in by_annotator), [])
    elif truths := [a for a in submitted if a.get("ground_truth")]:
        candidates = truths
    elif len(by_annotator) > 1:
        raise TableError(
            f"{path}: task {task.id} was annotated by each of {', '.join(by_annotator)}. Choose "
            "with --annotator, which may be repeated in order of preference"
        )
    else:
        candidates = submitted
    return max(reversed(candidates), key=lambda a: a.get("updated_at") or "", default=None)


def _fps(path: Path, task: _Task) -> float:
    stated: Any
    if task.config:
        tag = re.search(r"""<Video\s[^>]*?\bframerate=["']([^"']*)""", task.config, re.IGNORECASE)
        stated = tag[1] if tag else str(DEFAULT_FPS)
        stated = task.data[stated[1:]] if stated.startswith("$") else stated
    else:
        stated = next((v for key, v in task.data.items() if key.lower() in _RATE_KEYS), None)
    if not stated:
        raise TableError(
            f"{path}: counts frames at a rate that it does not state. Pass --fps with the "
            f"frameRate of the project's <Video> tag, or with {DEFAULT_FPS:g} if that has none. "
            "It may differ from the video's own rate"
        )
    # Label Studio takes a number below 1 for the seconds that a frame lasts.
    return max(float(stated), 1 / float(stated))


def _stated_paths(data: dict[str, Any]) -> list[str]:
    cells = (data.get("video"), data.get("video_url"))
    urls = [*filter(None, cells), *filter(_names_a_video, data.values())]
    if not urls:
        raise ValueError("its data name no video")
    path = _path_in(urls[0])
    # An uploaded file gets eight random digits before its name.
    upload = re.search(r"(?:^|/)upload/(?:\d+/)?[0-9a-f]{8}-([^/]+)$", path)
    return [*filter(None, [data.get(_PATH_KEY), upload and upload[1], path])]


def _names_a_video(cell: object) -> bool:
    return isinstance(cell, str) and any(suffix in cell.lower() for suffix in VIDEO_SUFFIXES)


def _path_in(url: str) -> str:
    parts = urlsplit(url)
    if "local-files" in parts.path:
        return parse_qs(parts.query)["d"][0]
    if parts.scheme in ("http", "https", "file") or parts.path.startswith("/data/"):
        return unquote(parts.path)
    return re.sub(r"^[\w-]+://", "/", url)  # the keys of a bucket are not escaped


def write_task(recording: Recording, length: float, fps: float, url: str) -> dict[str, Any]:
    """A task whose prediction holds the events. An open-ended event stops at `length`."""
    regions, written = [], []
    for number, event in enumerate(recording.events, start=1):
        first = round(event.start * fps) + 1
        last = max(first, round((length if math.isinf(event.stop) else event.stop) * fps))
        value = {"ranges": [{"start": first, "end": last}], _TYPE: [event.label]}
        region = {"id": f"event{number}", "from_name": _CONTROL, "to_name": "video", "type": _TYPE}
        score = {} if event.score is None else {"score": event.score}
        regions.append({**region, "value": value, **score})
        written.append(_event(first, last, event.label, fps))
    data = {
        "video": url,
        "fps": fps,
        _PATH_KEY: os.fspath(recording.clip.video),
        originals.KEY: originals.as_text(recording, written),
    }
    return {"data": data, "predictions": [{"model_version": "longact", "result": regions}]}


def url_of(video: Path, root: Path, prefix: str) -> str:
    path = os.path.relpath(video, root)
    return prefix + (quote(os.fsencode(path)) if re.match("/|https?:", prefix) else path)


def write_project(
    tasks: Sequence[dict[str, Any]], classes: Sequence[str]
) -> Iterator[tuple[str, bytes]]:
    """The names and contents of a project's files: its tasks, and its labelling interface."""
    view = Element("View")
    control = SubElement(view, "TimelineLabels", name=_CONTROL, toName="video")
    for label in [*classes, UNANNOTATED]:
        SubElement(control, "Label", value=label)
    SubElement(view, "Video", name="video", value="$video", frameRate="$fps", timelineHeight="160")
    indent(view)
    yield "config.xml", tostring(view, "unicode").encode() + b"\n"
    yield "tasks.json", json.dumps(tasks, indent=1).encode() + b"\n"
