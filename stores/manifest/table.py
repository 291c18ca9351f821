"""The manifest's CSV form."""

import os
import posixpath
import re
from collections.abc import Callable, Collection
from os import PathLike
from pathlib import Path

from stores.classes import ClassList, read_class_list, write_class_list
from stores.clips import Clip
from stores.errors import TableError
from stores.manifest.model import SPLITS, Entry, Manifest, TaskKind
from stores.tables import Row, read_table, refuse, write_table

CLIP_COLUMNS = ("id", "start", "stop", "fps")
LABEL_COLUMNS = ("label", "labels", "verb", "noun", "nouns", "split", "subset", "group")
# Ignored like other extra columns, these would silently widen a span.
LOOKALIKES = {
    "start": ("begin", "start_time", "start time", "start_seconds", "start_timestamp"),
    "stop": ("end", "end_time", "end time", "stop_time", "stop time", "stop_timestamp"),
}
SPLIT_SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
_TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?((?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d\d?)?)")


def read_csv(path: Path, with_labels: bool = True) -> Manifest:
    lookalikes = [name for names in LOOKALIKES.values() for name in names]
    optional = [*CLIP_COLUMNS, *lookalikes, *(LABEL_COLUMNS if with_labels else ())]
    table = read_table(path, ["video"], optional)
    task = _task(path, table.columns)
    problems = [
        f"column '{name}' is not read; rename it to '{meant}', or to a name that is not like it"
        for meant, names in LOOKALIKES.items()
        for name in names
        if name in table.columns and meant not in table.columns
    ]
    folder = path.parent.resolve()
    entries: dict[str, Entry] = {}
    for row in table.rows:
        try:
            entry = _entry(row, folder)
        except ValueError as error:
            problems.append(f"line {row.line}: {error}")
            continue
        if (first := entries.setdefault(entry.clip.id, entry)) is not entry:
            problems.append(f"line {row.line}: the id '{entry.clip.id}' repeats {first.where}")
    refuse(path, problems if table.rows else ["lists no clips"])
    classes = read_class_list(path) if with_labels else ClassList()
    return Manifest(path, list(entries.values()), task, classes)


def write_manifest(manifest: Manifest, path: str | PathLike[str], replace: bool = False) -> None:
    """Write CSV with paths relative to it, and the class list beside it if there is one."""
    path = Path(path)
    folder = path.parent.resolve()
    cells: dict[str, Callable[[Entry], object]] = {
        "id": lambda entry: entry.clip.id,
        "video": lambda entry: re.sub(r"^(?=\s)", "./", os.path.relpath(entry.clip.video, folder)),
        "start": lambda entry: entry.clip.start_seconds if entry.clip.span else "",
        "stop": lambda entry: entry.clip.stop_seconds or "",
        "fps": lambda entry: entry.clip.fps or "",
        "labels" if manifest.task == "multi-label" else "label": lambda e: "|".join(e.labels),
        "verb": lambda entry: entry.verb,
        "noun": lambda entry: entry.nouns[0] if entry.nouns else "",
        "nouns": lambda entry: "|".join(entry.nouns),
        "split": lambda entry: entry.split,
        "subset": lambda entry: entry.subset,
        "group": lambda entry: entry.group,
    }
    columns = {name: [cell(entry) for entry in manifest.entries] for name, cell in cells.items()}
    used = {name: values for name, values in columns.items() if set(values) != {""}}
    write_table(path, list(used), zip(*used.values(), strict=True), replace)
    write_class_list(manifest.classes, path, replace)


def parse_seconds(text: str) -> float:
    """Seconds from `83.5`, `83,5`, `1:23.5` or `0:01:23.5`."""
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise ValueError(
            f"the time '{text}' is ambiguous; write {text.replace(',', '.')} "
            f"or {text.replace(',', '')}"
        )
    match = _TIME.fullmatch(text.replace(",", "."))
    if match:
        hours, minutes, seconds = (float(part or 0) for part in match.groups())
        if not (match[2] and seconds >= 60) and not (match[1] and minutes >= 60):
            # Rounded so that clock time and plain seconds give the very same number.
            return round(hours * 3600 + minutes * 60 + seconds, 6)
    raise ValueError(f"'{text}' is not a time; write seconds or h:mm:ss.ff")


def _task(path: Path, columns: Collection[str]) -> TaskKind | None:
    has_noun = "noun" in columns or "nouns" in columns
    if ("verb" in columns) != has_noun:
        raise TableError(f"{path}: a 'verb' column and a 'noun' or 'nouns' column go together")
    by_column: dict[str, TaskKind] = {
        "label": "single-label",
        "labels": "multi-label",
        "verb": "verb-noun",
    }
    found = [name for name in by_column if name in columns]
    if len(found) > 1:
        raise TableError(f"{path}: the columns {' and '.join(found)} name different tasks")
    return by_column[found[0]] if found else None


def _entry(row: Row, folder: Path) -> Entry:
    split = SPLIT_SPELLINGS.get(row["split"].lower(), row["split"].lower())
    if split and split not in SPLITS:
        raise ValueError(f"split '{row['split']}' is none of {', '.join(SPLITS)}")
    for column in ("label", "verb", "noun"):
        if "|" in row[column]:
            raise ValueError(f"'{row[column]}': only 'labels' and 'nouns' take several values")
    nouns = _several(f"{row['noun']}|{row['nouns']}")
    if bool(row["verb"]) != bool(nouns):
        raise ValueError("a verb needs a noun, and a noun a verb")
    return Entry(
        _clip(row, folder),
        labels=_several(row["label"] or row["labels"]),
        verb=row["verb"],
        nouns=nouns,
        split=split,
        subset=row["subset"],
        group=row["group"],
        line=row.line,
    )


def _clip(row: Row, folder: Path) -> Clip:
    name = row["video"]
    if not name or "\0" in name:
        raise ValueError("names no video")
    if "\\" in name and not (folder / name).exists():
        name = name.replace("\\", "/")
    start = parse_seconds(row["start"]) if row["start"] else 0.0
    stop = parse_seconds(row["stop"]) if row["stop"] else None
    if stop is not None and stop <= start:
        raise ValueError(f"stop ({row['stop']}) is not after start ({row['start'] or 0})")
    video = Path(os.path.normpath(folder / name))
    span = Clip("", video, start, stop).span
    # A video file knows its own rate, whatever a spreadsheet says of it.
    fps = _rate(row["fps"]) if row["fps"] and video.is_dir() else None
    return Clip(row["id"] or posixpath.normpath(name) + span, video, start, stop, fps)


def _rate(text: str) -> float:
    if not re.fullmatch(r"\d+([.,]\d+)?", text) or not (fps := float(text.replace(",", "."))):
        raise ValueError(f"fps '{text}' is not a frame rate")
    return fps


def _several(cell: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for part in cell.split("|") if (name := part.strip())))
