"""A table of spans seen as whole recordings, each with the events that are annotated in it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from stores.clips import Clip
from stores.errors import TableError
from stores.events import Event
from stores.manifest.model import UNANNOTATED, Entry, Manifest
from stores.tables import refuse

_OF_A_WHOLE_RECORDING = ("split", "group", "subset")


def by_recording(manifest: Manifest, with_scores: bool = False) -> Manifest:
    """An entry for each video and region. A row without a label only names its recording."""
    if manifest.task == "timeline":
        return manifest
    if manifest.task == "verb-noun":
        raise TableError(f"{manifest.source}: a timeline needs a 'label' column, not verb and noun")
    rows_of: dict[Clip, list[Entry]] = defaultdict(list)
    for row in manifest.entries:
        rows_of[row.clip.whole(manifest.source.parent)].append(row)
    entries, problems = [], []
    for clip, rows in rows_of.items():
        shared = {}
        for column in _OF_A_WHOLE_RECORDING:
            first, *others = [row for row in rows if getattr(row, column)] or rows
            shared[column] = getattr(first, column)
            problems += [
                f"{other.where}: the {column} of {clip.id} is '{getattr(other, column)}', but "
                f"'{shared[column]}' at {first.where}; in a timeline it holds for a whole recording"
                for other in others
                if getattr(other, column) != shared[column]
            ][:1]
        if manifest.task == "single-label":
            forgotten = [row for row in rows if row.clip.span and not row.labels]
            problems += [f"{row.where}: has a span but no label" for row in forgotten]
        events = tuple(event for row in rows for event in _events(row, with_scores))
        entries.append(Entry(clip, events=events, line=rows[0].line, **shared))
    refuse(manifest.source, problems)
    return replace(manifest, entries=entries, task="timeline")


def as_rows(manifest: Manifest) -> Manifest:
    """A manifest as a table holds it: each recording's own row is followed by its events' rows."""
    rows = []
    for entry in manifest.entries:
        rows.append(replace(entry, events=()))
        for number, event in enumerate(entry.events, start=1):
            name = f"{entry.clip.id} event {number}"
            stop = None if event.stop == float("inf") else event.stop
            clip = replace(entry.clip, id=name, start_seconds=event.start, stop_seconds=stop)
            rows.append(replace(entry, clip=clip, labels=(event.label,), events=()))
    return replace(manifest, entries=rows)


def from_rows(manifest: Manifest) -> Manifest:
    """The reverse of `as_rows`. Unlike `by_recording`, it keeps the blocks of a recording apart."""
    recordings: list[tuple[Entry, list[Event]]] = []
    for row in manifest.entries:
        if row.labels and recordings:
            recordings[-1][1].extend(_events(row))
        else:
            recordings.append((row, []))
    entries = [replace(entry, events=tuple(events)) for entry, events in recordings]
    return replace(manifest, entries=entries, task="timeline")


def _events(row: Entry, with_score: bool = False) -> Iterator[Event]:
    score = row.score if with_score else None
    for label in [UNANNOTATED] if row.is_unannotated else row.labels:
        yield Event(row.clip.start_seconds, row.clip.end_seconds, label, score)
