"""Keeping what an annotation tool cannot hold: scores, exact times, points, splits and ids.

These go into the tool's file as one piece of JSON. An event that comes back unchanged is restored
from it. One that was corrected has its new times and no score.
"""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from pipeline.annotations.recordings import Recording, checked_event
from stores.events import Event
from stores.regions import Region

KEY = "longact"
_COLUMNS = ("split", "group", "subset")


def as_text(recording: Recording, written: Sequence[Event]) -> str:
    """`written` has each of the recording's events as the tool's file gives it back."""
    events = [
        [shown.start, shown.stop, e.label, e.start, None if math.isinf(e.stop) else e.stop, e.score]
        for shown, e in zip(written, recording.events, strict=True)
    ]
    clip, kept = recording.clip, {column: getattr(recording, column) for column in _COLUMNS}
    name = clip.id.removesuffix(clip.extent)
    # A name that is no file, and that stays below the table's folder, is an imported clip's id.
    if not clip.video.exists() and clip.video.as_posix().endswith(f"/{name}"):
        kept["id"] = name
    return json.dumps({**kept, "region": clip.region, "fps": clip.fps, "events": events})


def imported_id(text: str | None) -> str | None:
    return json.loads(text).get("id") if text else None


def restored(recording: Recording, text: str | None) -> Recording:
    if not text:
        return recording
    saved = json.loads(text)
    unchanged = defaultdict(list)
    for index, (*shown, start, stop, score) in enumerate(saved["events"]):
        original = checked_event(start, start if stop is None else stop, shown[-1])
        stop, score = math.inf if stop is None else original.stop, score and float(score)
        original = replace(original, stop=stop, score=score)
        unchanged[checked_event(*shown)].append((index, original))
    events = [unchanged[e].pop() if unchanged[e] else (math.inf, e) for e in recording.events]
    region = Region.parse(saved["region"]) if saved["region"] else None
    return replace(
        recording,
        clip=replace(recording.clip, region=region, fps=saved["fps"]),
        events=[event for _, event in sorted(events, key=lambda pair: pair[0])],
        split=str(saved["split"]),
        group=str(saved["group"]),
        subset=str(saved.get("subset", "")),
    )
