"""Reading a manifest from a CSV or .xlsx table, and writing one as CSV."""

import os
import posixpath
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

from stores.classes import ClassList, read_class_list, write_class_list
from stores.clips import Clip
from stores.errors import TableError
from stores.files import PathName, refuse_foreign_file
from stores.manifest.columns import CLIP_COLUMNS, LABEL_COLUMNS, find_columns
from stores.manifest.model import COLUMN_OF_TASK, SPLITS, Entry, Manifest, TaskKind, split_named
from stores.manifest.times import parse_seconds
from stores.regions import Region
from stores.tables import Row, printable, read_table, refuse, write_table
from stores.video_files import holds_stills

URL_PREFIX = "file:"
MAX_FPS = 1e6
# What a cell would lose or change: line breaks, bytes that are not UTF-8, and so on.
_UNFIT_FOR_A_CELL = re.compile(rf"[\r\n\\\udc80-\udcff]|^\s|\s$|^{URL_PREFIX}")


def read_csv(
    path: Path, with_labels: bool = True, whole: bool = False, may_be_empty: bool = False
) -> Manifest:
    table = read_table(path, ["video"], CLIP_COLUMNS + LABEL_COLUMNS * with_labels)
    columns, problems = find_columns(table, with_labels)
    # Rows that are read by the wrong columns would each add a misleading problem.
    refuse(path, problems if table.rows or may_be_empty else ["lists no clips"])
    task = _task(path, columns)
    if whole:  # an id names a span, so it is left out too
        columns = {m: name for m, name in columns.items() if m not in ("id", "start", "stop")}
    if blank := [row.line for row in table.rows if not row["video"]]:
        more = f", nor do {len(blank) - 1} more" if blank[1:] else ""
        problems.append(
            f"line {blank[0]}: names no video{more}; repeat the name on each of its rows"
        )
    folder = path.parent.resolve()
    entries: dict[str, Entry] = {}
    for row in (row for row in table.rows if row["video"]):
        cells = {meaning: row[name] for meaning, name in columns.items()}
        try:
            entry = _entry(Row(row.line, cells | {"score": row["score"]}), folder)
        except ValueError as error:
            problems.append(f"line {row.line}: {error}")
            continue
        # Events of different classes may have the same span, and each needs an id of its own.
        if entry.clip.span and not row["id"] and (same := entries.get(entry.clip.id)):
            if not with_labels:
                continue
            if entry.labels != same.labels:
                name = f"{entry.clip.id} {'|'.join(entry.labels)}".strip()
                entry = replace(entry, clip=replace(entry.clip, id=name))
        first = entries.setdefault(entry.clip.id, entry)
        if first is not entry and not (whole and first.clip == entry.clip):
            problems.append(f"line {row.line}: the id '{entry.clip.id}' repeats {first.where}")
    refuse(path, problems)
    classes = read_class_list(path) if with_labels else ClassList()
    return Manifest(path, list(entries.values()), task, classes)


def write_manifest(manifest: Manifest, path: PathName, replace: bool = False) -> None:
    """Write a manifest as CSV, with its class list beside it if it has one.

    Args:
        manifest: What `read_manifest` or `read_dataset` returned.
        path: The file to write. Videos are named relative to it.
        replace: Overwrite a manifest that has other content.
    """
    path = Path(path)
    if path.suffix.lower() == ".xlsx":
        raise TableError(f"{path}: manifests are written as CSV; name a .csv file")
    refuse_foreign_file(path, "a manifest", rb"(?i)[^\0]*\bvideo\b")
    folder = path.parent.resolve()
    cells: dict[str, Callable[[Entry], object]] = {
        "id": lambda entry: entry.clip.id,
        "video": lambda entry: video_cell(os.path.relpath(entry.clip.video, folder)),
        "start": lambda entry: entry.clip.start_seconds if entry.clip.span else "",
        "stop": lambda entry: _or_blank(entry.clip.stop_seconds),
        "fps": lambda entry: entry.clip.fps or "",
        "region": lambda entry: str(entry.clip.region or ""),
        manifest.label_column: lambda entry: entry.verb or "|".join(entry.labels),
        "noun": lambda entry: entry.nouns[0] if entry.nouns else "",
        "nouns": lambda entry: "|".join(entry.nouns),
        "split": lambda entry: entry.split,
        "subset": lambda entry: entry.subset,
        "group": lambda entry: entry.group,
        "score": lambda entry: _or_blank(entry.score),
    }
    columns = {name: [cell(entry) for entry in manifest.entries] for name, cell in cells.items()}
    used = {name: values for name, values in columns.items() if set(values) - {""}}
    used = used or {name: [] for name in ("video", "start", "stop", manifest.label_column)}
    write_table(path, list(used), zip(*used.values(), strict=True), replace)
    write_class_list(manifest.classes, path, replace)


def video_cell(path: PathName) -> str:
    """The path itself or, where a cell could not hold that, its percent-encoded form."""
    text = os.fspath(path)
    return URL_PREFIX + quote(os.fsencode(text)) if _UNFIT_FOR_A_CELL.search(text) else text


def _or_blank(value: float | None) -> float | str:
    return "" if value is None else value


def _task(path: Path, columns: Collection[str]) -> TaskKind | None:
    has_noun = "noun" in columns or "nouns" in columns
    if ("verb" in columns) != has_noun:
        raise TableError(f"{path}: a 'verb' column and a 'noun' or 'nouns' column go together")
    found = {name: kind for kind, name in COLUMN_OF_TASK.items() if name in columns}
    if len(found) > 1:
        raise TableError(f"{path}: the columns {' and '.join(found)} name different tasks")
    return next(iter(found.values()), None)


def _entry(row: Row, folder: Path) -> Entry:
    split = split_named(row["split"]) or ""
    if row["split"] and not split:
        raise ValueError(f"the split '{row['split']}' is none of {', '.join(SPLITS)}")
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
        score=_score(row["score"]),
        line=row.line,
    )


def _clip(row: Row, folder: Path) -> Clip:
    name = row["video"]
    if name.startswith(URL_PREFIX) and not os.path.lexists(folder / name):
        name = os.fsdecode(unquote_to_bytes(name.removeprefix(URL_PREFIX)))
    elif "\\" in name and not os.path.lexists(folder / name):
        name = name.replace("\\", "/")
    if "\0" in name:
        raise ValueError("names no video")
    start = parse_seconds(row["start"]) if row["start"] else 0.0
    stop = parse_seconds(row["stop"]) if row["stop"] else None
    if stop is not None and stop < start:
        raise ValueError(f"stop ({row['stop']}) is before start ({row['start'] or 0})")
    video = Path(os.path.normpath(folder / name))
    # A video file records its own frame rate, so the `fps` cell is ignored for it.
    fps = _rate(row["fps"]) if row["fps"] and holds_stills(video) else None
    region = Region.parse(row["region"]) if row["region"] else None
    clip = Clip(row["id"], video, start, stop, fps, region)
    return clip if clip.id else replace(clip, id=printable(posixpath.normpath(name)) + clip.extent)


def _rate(text: str) -> float:
    fps = float(text.replace(",", ".")) if re.fullmatch(r"\d+([.,]\d+)?", text) else 0
    if not 1 / MAX_FPS <= fps <= MAX_FPS:
        raise ValueError(f"fps '{text:.40}' is not a frame rate")
    return fps


def _score(text: str) -> float | None:
    """A predicted event's probability. A column of that name may also hold the user's own notes."""
    with suppress(ValueError):
        if 0 <= (score := float(text.replace(",", "."))) <= 1:
            return score
    return None


def _several(cell: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for part in cell.split("|") if (name := part.strip())))
