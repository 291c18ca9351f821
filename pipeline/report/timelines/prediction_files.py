"""A source from what `predict` printed, as JSON or as a table, with or without the true events."""

import logging
import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from unicodedata import normalize

import numpy as np

from extract.decoding.timeline import duration_of
from heads.timeline.spans import joined, widened
from pipeline.annotations.recordings import Recording as ListedEvents
from pipeline.annotations.recordings import recordings_of
from pipeline.annotations.videos import read_frame_times
from pipeline.report.timelines.sources import Recording, Source
from stores.clips import Clip
from stores.documents import expecting, read_json
from stores.errors import TableError, VideoError, listing
from stores.event_files import read_timelines
from stores.events import Event, Timeline
from stores.manifest import UNANNOTATED, Entry, Manifest, read_manifest
from stores.manifest.table import read_csv
from stores.regions import Region
from stores.tables import printable, read_text
from stores.video_files import holds_stills

UNKNOWN_LENGTH = (
    "A table does not say how long a recording is. Where its video cannot be read, it is taken to "
    "end with its last event, so false alarms an hour may be overstated."
)

log = logging.getLogger("longact")


def source_from_file(path: Path, truth: Path | None) -> Source | None:
    """`truth` is a manifest of the annotated spans. A table without rows has nothing to show."""
    annotations = _Annotations(truth, _events_in(read_manifest(truth))) if truth else None
    is_json = path.suffix.lower() == ".json"
    notes: list[str] = []
    has_scores = True
    if is_json and '"edges"' in read_text(path):
        recordings = _from_timelines(path, annotations, notes)
    else:
        manifest = _read_clip_predictions(path) if is_json else read_csv(path, may_be_empty=True)
        if not (is_json or manifest.entries):
            log.warning("%s: holds no event. Unlike a table, --json names quiet recordings", path)
            return None
        has_scores = any(entry.score is not None for entry in manifest.entries)
        recordings = _from_events(path, _events_in(manifest), annotations, notes)
    if not recordings:
        raise TableError(f"{path}: holds no recordings")
    if annotations:
        notes += annotations.unmatched(path, recordings)
    about = f"compared with {printable(str(truth))}" if truth else ""
    return Source(printable(str(path)), about, recordings, notes, has_scores)


class _Annotations:
    """Finds the true events of a predicted recording."""

    def __init__(self, path: Path, recordings: Sequence[ListedEvents]) -> None:
        self._path = path
        self._by_video: dict[Path, list[ListedEvents]] = {}
        for recording in recordings:
            video = recording.clip.video
            self._by_video.setdefault(_identity(video, path), []).append(recording)

    def of(self, video: Path, region: Region | None, listed_in: Path) -> ListedEvents | None:
        """Events that name no region also hold for a prediction from a part of the picture."""
        found = {r.clip.region: r for r in self._by_video.get(_identity(video, listed_in), [])}
        return found.get(region) or found.get(None)

    def unmatched(self, path: Path, recordings: Sequence[Recording]) -> list[str]:
        """Notes on the recordings that only one of the two files has."""
        videos = [r.timeline.video for r in recordings if r.truth is None]
        if len(videos) == len(recordings):
            raise TableError(f"{self._path}: has none of the videos of {path}, such as {videos[0]}")
        notes = []
        if videos:
            heading = f"{self._path} does not list these recordings, so they are not scored:"
            notes.append(listing(heading, [video.name for video in videos]))
        if left := self._by_video.keys() - {_identity(r.timeline.video, path) for r in recordings}:
            notes.append(
                f"{path} lacks {len(left)} of the recordings in {self._path}, which are left out."
                + " A table has no row for a recording in which nothing was found, unlike JSON."
                * (path.suffix.lower() != ".json")
            )
        return notes


def _identity(video: Path, listed_in: Path) -> Path:
    """A video is known by its file. Without one, as for imported features, it goes by its name."""
    if os.path.exists(video):  # noqa: PTH110 (unlike Path's, it takes any name)
        return video.resolve()
    return Path(os.path.relpath(video, listed_in.parent.resolve()))


def _located(video: Path, listed_in: Path) -> Path:
    """`predict` names videos from where it ran, which need not be where its output was saved."""
    beside = Path(os.path.normpath(listed_in.parent.resolve() / video))
    as_named = Path(os.path.relpath(beside, listed_in.parent.resolve()))
    return next(filter(os.path.exists, [beside, as_named.absolute()]), beside)


def _events_in(manifest: Manifest) -> list[ListedEvents]:
    """The page has no use for splits, which may differ within a recording.

    Labels are normalised, since two files may encode the same accent differently.
    """
    entries = [
        Entry(e.clip, tuple(normalize("NFC", label) for label in e.labels), score=e.score)
        for e in manifest.entries
    ]
    return recordings_of(replace(manifest, entries=entries))


def _read_clip_predictions(path: Path) -> Manifest:
    """The JSON of a run that labels whole clips, as a table with a row for each label."""
    entries = []
    with expecting(path, "the output of `predict --json`"):
        for made in read_json(path):
            start, stop = float(made.get("start", 0)), made.get("stop") and float(made["stop"])
            region = Region.parse(made["region"]) if "region" in made else None
            clip = Clip("", Path(made["video"]), start, stop, region=region)
            labels = made["label"] or []
            entries += [
                Entry(clip, (label,), score=float(made["scores"][label]))
                for label in ([labels] if isinstance(labels, str) else labels)
            ] or [Entry(clip)]
    return Manifest(path, entries, "single-label")


def _from_timelines(
    path: Path, annotations: _Annotations | None, notes: list[str]
) -> list[Recording]:
    recordings, unknown = [], set()
    timelines = read_timelines(path)
    if any(timeline.classes != timelines[0].classes for timeline in timelines):
        raise TableError(f"{path}: its recordings have different classes; keep a file for each run")
    for timeline in timelines:
        timeline = replace(timeline, video=_located(timeline.video, path))
        if not (true := annotations and annotations.of(timeline.video, timeline.region, path)):
            recordings.append(Recording(timeline))
            continue
        known = {*timeline.classes, UNANNOTATED}
        unknown |= {event.label for event in true.events} - known
        events = [event for event in true.events if event.label in known]
        recordings.append(Recording(timeline, _ending(events, timeline.edges[-1])))
    if unknown:
        names = ", ".join(sorted(unknown))
        notes.append(f"These true classes were not looked for, and are left out: {names:.300}")
    return recordings


def _from_events(
    path: Path, listed: Sequence[ListedEvents], annotations: _Annotations | None, notes: list[str]
) -> list[Recording]:
    rows = []
    for own in listed:
        clip = replace(own.clip, video=_located(own.clip.video, path))
        true = annotations.of(clip.video, clip.region, path) if annotations else None
        clip = replace(clip, fps=clip.fps or (true.clip.fps if true else None))
        predicted = [event for event in own.events if event.label != UNANNOTATED]
        if holds_stills(clip.video) and not clip.fps and any(e.stop < math.inf for e in predicted):
            raise TableError(f"{path}: {clip.video} is a series of pictures; add an 'fps' column")
        rows.append((clip, predicted, true.events if true else None))
    labels = {e.label for _, predicted, truth in rows for e in [*predicted, *(truth or [])]}
    if not (classes := sorted(labels - {UNANNOTATED})):
        raise TableError(f"{path}: holds no events")

    recordings = []
    frame_times = read_frame_times(clip for clip, _, _ in rows)
    for clip, predicted, truth in rows:
        times = [t for e in [*predicted, *(truth or [])] for t in (e.start, e.stop)]
        if isinstance(frames := frame_times[clip], VideoError):
            end = max(filter(math.isfinite, times), default=0) or 1.0
            notes[:] = [UNKNOWN_LENGTH] if annotations else []
        else:
            end = max([duration_of(frames), *(e.stop for e in predicted if e.stop < math.inf)])
        timeline = _as_timeline(clip, classes, _ending(predicted, end), end)
        recordings.append(Recording(timeline, truth and _ending(truth, end)))
    return recordings


def _ending(events: Sequence[Event], end: float) -> list[Event]:
    """Give the events that have no stop the recording's end."""
    return [replace(e, stop=max(e.start, float(end))) if e.stop == math.inf else e for e in events]


def _as_timeline(clip: Clip, classes: list[str], events: Sequence[Event], end: float) -> Timeline:
    """Steps begin wherever an event begins or ends, and each has the scores of its events."""
    spans = list(map(widened, events))
    edges = np.unique(np.clip([0, end, *(t for e in spans for t in (e.start, e.stop))], 0, end))
    scores = np.zeros((len(edges) - 1, len(classes)), np.float32)
    columns = {name: column for column, name in enumerate(classes)}
    for span in spans:
        steps = slice(*np.searchsorted(edges, [span.start, span.stop]))
        scores[steps, columns[span.label]] = 1 if span.score is None else span.score
    return Timeline(
        clip.video, classes, edges, scores, joined(events, gap=0), clip.region, clip.fps
    )
