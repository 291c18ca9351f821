"""BORIS's exports of aggregated and of tabular events, with the columns of version 7 or later.

An observation may play several files one after another. Its times run on across them, and include
the observation's time offset.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from extract.decoding.timeline import duration_of
from pipeline.annotations.reading import Reading
from pipeline.annotations.recordings import Recording, checked_event
from pipeline.annotations.videos import read_frame_times
from stores.clips import STOP_OVERSHOOT_SECONDS, Clip
from stores.errors import NoHeaderError, TableError, VideoError
from stores.manifest.times import parse_seconds
from stores.tables import Row, Table, read_table, refuse

# Version 7 puts a line for each media file and each independent variable above the header.
HEADER_WITHIN_LINES = 1000
NO_SUBJECT = "No focal subject"
_MEDIA_COLUMNS = ("source", "media file", "media file path")
_NO_MEDIA = ("", "NA", "LIVE")


class _Span(NamedTuple):
    start: float
    stop: float
    row: Row


def is_export(path: Path) -> bool:
    """A table to which the user has added a `video` column is a manifest instead."""
    try:
        read_table(path, ["video"])
    except NoHeaderError:
        try:
            _read(path)
        except NoHeaderError:
            return False
        return True
    return False


def read(path: Path, reading: Reading) -> list[Recording]:
    table = _read(path)
    if not {"time", "start (s)"} & {*table.columns} or not {*_MEDIA_COLUMNS} & {*table.columns}:
        raise TableError(f"{path}: is not BORIS's export of aggregated or tabular events")
    above = {cells[0].lower(): cells[1] for cells in table.above if len(cells) > 1}
    playlist = [cells[1] for cells in table.above if cells[:1] == ["Player #1"] and cells[1:]]
    observations = defaultdict(list)
    for row in table.rows:
        observations[row["observation id"] or above.get("observation id", "")].append(row)
    if playlist and not observations:
        observations[above.get("observation id", "")] = []
    recordings = []
    for name, rows in observations.items():
        origin = f"the observation '{name}' in {path}"
        try:
            offset = _seconds(
                above.get("time offset (s)") or _first(rows, "time offset (s)") or "0"
            )
            spans = _spans(path, rows, offset)
            videos, lengths = _media(path, rows, spans, playlist, reading)
        except TableError:
            raise
        except ValueError as error:
            raise TableError(f"{path}: the observation '{name}': {error}") from None
        _check_within(path, spans, sum(lengths))
        reading.found.update(span.row["subject"] or NO_SUBJECT for span in spans)
        spans = [span for span in spans if reading.wants(span.row["subject"] or NO_SUBJECT)]
        subjects = frozenset(_subject(span.row) for span in spans)
        # The files of one observation show the same animals, so they share a split.
        group = name if len(videos) > 1 else ""
        begins = [0.0, *accumulate(lengths[:-1])]
        for video, begin, end in zip(videos, begins, [*begins[1:], math.inf], strict=True):
            events = [
                checked_event(
                    max(start, begin) - begin,
                    min(stop, end) - begin,
                    reading.label(_subject(row), row["behavior"]),
                )
                for start, stop, row in spans
                if start < end and (stop > begin or start == begin)
            ]
            recordings.append(Recording(Clip("", video), events, "", group, origin, subjects))
    return recordings


def _read(path: Path) -> Table:
    return read_table(path, ["behavior", "subject"], header_within=HEADER_WITHIN_LINES)


def _spans(path: Path, rows: Sequence[Row], offset: float) -> list[_Span]:
    """An aggregated row is a whole event. A tabular one is a point, or one end of a state."""
    spans, problems = [], []
    running: dict[tuple[str, ...], tuple[float, Row]] = {}
    for row in rows:
        try:
            time = _seconds(row["start (s)"] or row["time"]) - offset
            kind = (row["behavior type"] or row["status"]).upper()
            modifiers = (cell for name, cell in row.cells.items() if name.startswith("modifier"))
            state = (row["subject"], row["behavior"], *filter(None, modifiers))
            if not row["behavior"]:
                raise ValueError("names no behavior")
            if kind == "POINT":
                spans.append(_Span(time, time, row))
            elif row["start (s)"]:
                spans.append(_Span(time, _seconds(row["stop (s)"]) - offset, row))
            elif kind == "START" and state not in running:
                running[state] = time, row
            elif kind == "STOP" and state in running:
                spans.append(_Span(running[state][0], time, running.pop(state)[1]))
            else:
                raise ValueError(f"'{kind}' of '{row['behavior']}' has no partner")
        except ValueError as error:
            problems.append(f"line {row.line}: {error}")
    problems += [f"line {row.line}: '{row['behavior']}' never stops" for _, row in running.values()]
    refuse(path, problems)
    return spans


def _media(
    path: Path, rows: Sequence[Row], spans: Sequence[_Span], playlist: list[str], reading: Reading
) -> tuple[list[Path], list[float]]:
    """The first player's videos in their order, and their lengths as far as they are known."""
    names, lengths = playlist, []
    if source := _first(rows, "source"):
        names = next(filter(None, re.split(r"\|?\s*player #\d+:\s*", source)), "").split(";")
        cells = _first(rows, "media duration (s)").split("|")[0].split(";")
        lengths = [_seconds(cell) for cell in cells if cell not in _NO_MEDIA]
    # Without either list, only the files that have events are named.
    is_partial = not names
    if is_partial:
        ordered = (span.row for span in sorted(spans, key=lambda span: span.start))
        names = list(dict.fromkeys(row["media file"] or row["media file path"] for row in ordered))
    if set(names) & set(_NO_MEDIA) or _first(rows, "observation type").startswith("From"):
        raise ValueError("is live or of pictures, and has no video; export the others without it")
    videos = [reading.videos.at([name], path) for name in names]
    if len(lengths) == len(videos):
        return videos, lengths
    stated = _first(rows, "total length")
    total = math.inf if stated in _NO_MEDIA else _seconds(stated)
    if len(videos) == 1 and not (is_partial and videos[0].exists()):
        return videos, [total]
    lengths = list(_lengths(videos))
    if is_partial and STOP_OVERSHOOT_SECONDS < abs(sum(lengths) - total) < math.inf:
        raise ValueError(
            f"lasts {total:g} s, but the videos that it names last {sum(lengths):g} s. If one has "
            "no events, export tabular events or use BORIS 8 or later, which name every file"
        )
    return videos, lengths


def _lengths(videos: Sequence[Path]) -> Iterator[float]:
    found = read_frame_times(Clip("", video) for video in videos)
    for video in videos:
        if isinstance(times := found[Clip("", video)], VideoError):
            raise ValueError(
                f"its times depend on the length of {video}, which {times}; "
                "name the folder of its videos with --videos"
            )
        yield duration_of(times)


def _check_within(path: Path, spans: Sequence[_Span], total: float) -> None:
    """A spreadsheet may have made 1800 of 1.800, and version 7 leaves out the time offset."""
    refuse(
        path,
        [
            f"line {row.line}: {start:g} to {stop:g} s is not a span of the observation's videos"
            for start, stop, row in spans
            if not -STOP_OVERSHOOT_SECONDS <= start <= stop <= total + STOP_OVERSHOOT_SECONDS
        ],
    )


def _first(rows: Sequence[Row], column: str) -> str:
    return rows[0][column] if rows else ""


def _subject(row: Row) -> str:
    return "" if row["subject"] == NO_SUBJECT else row["subject"]


def _seconds(cell: str) -> float:
    """BORIS writes three decimals and no thousands separator, so a comma is a decimal one."""
    if cell.startswith("-"):
        return -_seconds(cell.lstrip("-"))
    return parse_seconds(cell.replace(",", ".") if "," in cell else cell)
