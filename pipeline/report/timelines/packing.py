"""The data that the page's script reads.

A source's summary is JSON. Each recording is packed apart, and unpacked only while it is on show:
base64 of zlib of its JSON, a zero byte, and a byte for each step of each class in `scored`, which
is the probability in percent. Classes are named by their index in the source's list.
"""

import base64
import json
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from heads.timeline.metrics import Comparison, Scoreboard
from pipeline.report.timelines.playback import Playback
from pipeline.report.timelines.sources import Recording, Source
from pipeline.report.timelines.stretches import (
    Disagreement,
    Doubt,
    disagreements,
    doubts,
    lost_stretches,
)
from pipeline.report.timelines.tradeoff import tradeoffs
from stores.events import Event
from stores.manifest import UNANNOTATED

METRICS = {
    "accuracy": "accuracy",
    "edit": "edit",
    "f1_10": "F1@10",
    "f1_25": "F1@25",
    "f1_50": "F1@50",
}
# The page lists this many stretches, of all classes or of one.
MOST_STRETCHES = 50

Json = dict[str, Any]


def pack_source(source: Source, videos: Sequence[Playback], packed: list[str]) -> Json:
    """Return the source's summary, and append each of its recordings to `packed`."""
    listed: list[Json] = []
    comparisons: list[Comparison] = []
    stretches: dict[str, list[tuple[int, Disagreement | Doubt]]] = {}
    names = source.recording_names()
    for number, (recording, video) in enumerate(zip(source.recordings, videos, strict=True)):
        timeline, wrong = recording.timeline, None
        own: dict[str, Sequence[Disagreement | Doubt]] = {"disagreements": []}
        own["doubts"] = doubts(timeline)
        if recording.truth is not None:
            comparisons.append(comparison := Comparison(timeline, recording.truth))
            own["disagreements"] = disagreements(timeline, recording.truth)
            if comparison.seconds:
                wrong = round(1 - comparison.right_seconds() / comparison.seconds, 4)
        for kind, found in own.items():
            stretches.setdefault(kind, []).extend((number, stretch) for stretch in found)
        listed.append(
            {
                "number": len(packed),
                "name": names[number],
                "seconds": float(timeline.edges[-1] - timeline.edges[0]),
                "events": len(timeline.events),
                "wrong": wrong,
                "video": {
                    "url": video.url,
                    "problem": video.problem,
                    "frameSeconds": video.frame_seconds or Playback.frame_seconds,
                },
            }
        )
        packed.append(_pack_recording(recording, video, own))

    metrics = Scoreboard(comparisons, with_map=False).metrics() if comparisons else {}
    by_class, overall = (
        tradeoffs(comparisons) if comparisons else ([{}] * len(source.classes), None)
    )
    bouts, seconds = Counter[str](), dict.fromkeys(source.classes, 0.0)
    for event in (e for recording in source.recordings for e in recording.timeline.events):
        bouts[event.label] += 1
        seconds[event.label] += event.seconds
    return {
        "name": source.name,
        "about": source.about,
        "notes": source.notes,
        "hasScores": source.has_scores,
        "metrics": [(title, metrics[key]) for key, title in METRICS.items() if metrics],
        "classes": [
            {"name": name, "bouts": bouts[name], "seconds": seconds[name], **figures}
            for name, figures in zip(source.classes, by_class, strict=True)
        ],
        "overall": overall,
        "recordings": listed,
        **{kind: _weightiest(found) for kind, found in stretches.items()},
    }


def _weightiest(stretches: Sequence[tuple[int, Disagreement | Doubt]]) -> list[Json]:
    """Those that are among the weightiest of any class, each with its recording's index."""
    kept, counts = [], Counter[int]()
    for number, stretch in sorted(stretches, key=lambda pair: -pair[1].weight):
        if any(counts[label] < MOST_STRETCHES for label in stretch.labels):
            counts.update(stretch.labels)
            kept.append(asdict(stretch) | {"recording": number})
    return kept


def _pack_recording(
    recording: Recording, video: Playback, stretches: Mapping[str, Sequence[Disagreement | Doubt]]
) -> str:
    timeline, truth = recording.timeline, recording.truth
    first, last = timeline.edges[[0, -1]].tolist()
    end = max(last, video.seconds, *(event.stop for event in timeline.events), 0.001)
    index = {name: number for number, name in enumerate(timeline.classes)}

    def listed(events: Sequence[Event]) -> list[Json]:
        return [
            vars(event) | {"label": index[event.label], "stop": min(event.stop, end)}
            for event in sorted(events, key=lambda event: event.start)
            if event.label != UNANNOTATED and event.start <= end
        ]

    def explained(why: str, spans: Sequence[tuple[float, float]]) -> list[Json]:
        return [{"start": a, "stop": min(b, end), "why": why} for a, b in spans if a < b]

    outside = [(0, first), (last, end)]
    skipped = [(e.start, e.stop) for e in truth or () if e.label == UNANNOTATED]
    lost = [(event.start, event.stop) for event in lost_stretches(timeline)]
    percentages = np.rint(100 * np.nan_to_num(timeline.scores).clip(0, 1)).astype(np.uint8).T
    scored = np.flatnonzero(percentages.any(axis=1))
    fields = {
        "end": end,
        "stepMilliseconds": np.diff(np.rint(1000 * timeline.edges).astype(int), prepend=0).tolist(),
        "scored": scored.tolist(),
        "truth": None if truth is None else listed(truth),
        "predicted": listed(timeline.events),
        "unannotated": explained("not annotated", skipped) + explained("not scored", outside),
        "unseen": explained("lost to damage", lost) + explained("not predicted", outside),
        **{kind: list(map(vars, found)) for kind, found in stretches.items()},
    }
    content = json.dumps(fields).encode() + b"\0" + percentages[scored].tobytes()
    return base64.b64encode(zlib.compress(content)).decode()
