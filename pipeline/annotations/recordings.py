"""A recording with its events, which is what every annotation format is read into."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from unicodedata import normalize

from stores.classes import ClassList
from stores.clips import Clip
from stores.errors import TableError
from stores.events import Event
from stores.manifest import Entry, Manifest
from stores.manifest.recordings import by_recording
from stores.manifest.times import MAX_SECONDS
from stores.tables import refuse


@dataclass(frozen=True)
class Recording:
    """A whole video, or one region of it, with all its events.

    Attributes:
        clip: The video, without a span.
        events: An event that lasts to the end of the video may have an infinite stop.
        origin: How a message names the file, observation or task that it was read from.
        tracks: The tiers or subjects that the events were read from.
    """

    clip: Clip
    events: list[Event]
    split: str = ""
    group: str = ""
    origin: str = ""
    tracks: frozenset[str] = field(default_factory=frozenset)
    subset: str = ""


def checked_event(start: float, stop: float, label: str) -> Event:
    """An event in the form that a manifest can hold. Raises ValueError if there is none."""
    # In a manifest, "|" separates labels.
    label = re.sub(r"\s*[\r\n\xa0]\s*", " ", normalize("NFC", label).strip()).replace("|", "/")
    if not label:
        raise ValueError(f"the event at {start:g} s has no label")
    if not 0 <= start <= stop < MAX_SECONDS:
        raise ValueError(f"'{label}' runs from {start:g} to {stop:g} s")
    return Event(round(start, 6), round(stop, 6), label)


def recordings_of(manifest: Manifest) -> list[Recording]:
    if manifest.task is None:
        raise TableError(f"{manifest.source}: has no 'label' column, and so no events")
    entries = by_recording(manifest, with_scores=True).entries
    return [Recording(e.clip, list(e.events), e.split, e.group, subset=e.subset) for e in entries]


def classes_of(manifest: Manifest) -> list[str]:
    used = {label for e in manifest.entries if not e.is_unannotated for label in e.labels}
    return manifest.classes.names("label") or sorted(used)


def as_manifest(source: Path, recordings: Iterable[Recording], classes: ClassList) -> Manifest:
    """A row for each event, and one without a label for a recording that has none.

    The rows have no ids, so that none are written.
    """
    by_clip: dict[Clip, list[Recording]] = defaultdict(list)
    for recording in recordings:
        by_clip[recording.clip].append(recording)
    refuse(source, [problem for parts in by_clip.values() for problem in _annotated_twice(parts)])
    entries = []
    for clip, parts in by_clip.items():
        blank = Entry(clip, split=parts[0].split, group=parts[0].group, subset=parts[0].subset)
        events = {(e.start, e.stop, e.label): e for part in parts for e in part.events}
        entries += [_row(blank, event) for event in in_order(events.values())] or [blank]
    return Manifest(source, entries, "single-label", classes)


def in_order(events: Iterable[Event]) -> list[Event]:
    """Events that start together keep their order."""
    return sorted(events, key=lambda event: event.start)


def _row(blank: Entry, event: Event) -> Entry:
    stop = None if math.isinf(event.stop) else event.stop
    clip = replace(blank.clip, start_seconds=event.start, stop_seconds=stop)
    return replace(blank, clip=clip, labels=(event.label,), score=event.score)


def _annotated_twice(parts: Sequence[Recording]) -> list[str]:
    """Two people's versions of the same events must not be added up."""
    latest: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    events = sorted(((e, part) for part in parts for e in part.events), key=lambda e: e[0].start)
    for event, part in events if len(parts) > 1 else []:
        for track in part.tracks or [""]:
            stops = latest[track, event.label]
            for origin, stop in stops.items():
                if origin != part.origin and event.start < stop:
                    return [
                        f"{part.clip.video.name} is annotated twice: {origin} and {part.origin} "
                        f"both have '{event.label}' at {event.start:g} s. Keep one of them"
                    ]
            stop = max(event.stop, math.nextafter(event.start, math.inf))
            stops[part.origin] = max(stop, stops.get(part.origin, 0))
    return []
