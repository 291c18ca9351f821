"""Which of a table's columns are the span, the label and the split, whatever they are called.

A span's edges are its start and stop. Ignoring one would silently widen the span, so an
unrecognised column that may hold an edge is refused.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import pairwise

from stores.manifest.model import split_named
from stores.manifest.times import parse_seconds
from stores.tables import Table

CLIP_COLUMNS = ("video", "id", "start", "stop", "fps")
LABEL_COLUMNS = ("label", "labels", "verb", "noun", "nouns", "split", "subset", "group")
LABEL_SYNONYMS = {"class": "label", "behaviour": "label", "behavior": "label", "classes": "labels"}
# Matches names such as `end`, `time_start` and `Start (s)`, once `_words` has normalised them.
_EDGE_IN_SECONDS = re.compile(
    r"(?:(?:t|time|clip|segment) ?)?(?:(?P<start>start|begin)|(?P<stop>stop|end))"
    r"(?: ?time(?:stamp)?)?(?: (?:in )?(?:s|secs?|seconds?|hh? mm ss(?: \w+)?))?"
)
_EDGE_WORD = re.compile(r"start|stop|begin|finish|onset|offset|\bend|\b(?:first|last) frame")
_CALENDAR_WORD = re.compile(r"\b(?:date|day|week|month|year)\b")
# These may name an edge too, unless they stand beside a descriptive word.
_TIME_WORD = re.compile(r"^(?:from|to|until|in|out|t)\b|\b(?:time|timestamp|timecode|frame)\b")
_LENGTH_WORD = re.compile(r"\bdur|\b(?:len|length|frames)\b")
# Numbers and clock times under these names describe a recording as a whole.
_DESCRIPTIVE_WORD = re.compile(
    r"\b(?:actor|age|animal|bitrate|bytes|cage|cam|camera|confidence|count|created|date|day|distance"
    r"|dose|fold|fps|height|humidity|id|idx|index|modified|month|mouse|no|number|participant|patient"
    r"|person|quality|rate|rater|rating|recorded|repetition|room|run|score|session|site|size|subject"
    r"|take|temperature|trial|unnamed|version|views|week|weight|width|x|y|year)\b"
)
_SPLIT_NAMES = ("subset", "set", "partition")
_QUANTITY = re.compile(r"\d[\d.,:;]*(?:e[+-]?\d+)?[ a-z\d.:]{0,12}", re.IGNORECASE)
_NUMBERS = re.compile(r"[\[( ]*-?[\d.]+([,;\s]+-?[\d.]+){2,}[\]) ]*")
_RANGE = re.compile(r"[\[(]?([\d.:]+) ?(?:-+>?|\u2013|, |to|\.\.) ?([\d.:]+)[\])]?")


def find_columns(table: Table, with_labels: bool) -> tuple[dict[str, str], list[str]]:
    """Return the column for each meaning, such as "stop", and a list of the problems found."""
    known = {*CLIP_COLUMNS, *LABEL_COLUMNS}
    filled = {name: [row[name] for row in table.rows if row[name]] for name in table.columns}
    found = {
        name: name
        for name, cells in filled.items()
        if name in known and (cells or name not in ("start", "stop", "split"))
    }
    values = {
        name: cells
        for name, cells in filled.items()
        if cells and (name not in known or name == "subset") and not name.startswith("note")
    }
    candidates: dict[str, list[str]] = {}
    for name, cells in values.items():
        if (meaning := _meaning(name, cells, found)) and meaning not in found:
            candidates.setdefault(meaning, []).append(name)
    found |= {meaning: names[0] for meaning, names in candidates.items()}
    if found.get("split") == "subset":
        del found["subset"]
    problems = [
        f"the columns '{names[0]}' and '{names[1]}' may both be '{meaning}'; rename the right one"
        for meaning, names in candidates.items()
        if len(names) > 1 and (with_labels or meaning not in LABEL_COLUMNS)
    ]
    if not {"start", "stop"} <= found.keys():
        unread = {n: cells for n, cells in values.items() if n not in {*found.values(), *known}}
        problems += [
            f"column '{name}' may be part of a span, but is not read. If it is, give seconds or "
            "h:mm:ss under 'start' and 'stop'; if not, put 'note' before its name"
            for name in dict.fromkeys(_possible_edges(table, unread, found))
        ]
    return {m: name for m, name in found.items() if with_labels or m not in LABEL_COLUMNS}, problems


def _meaning(name: str, cells: list[str], found: Mapping[str, str]) -> str | None:
    if match := _EDGE_IN_SECONDS.fullmatch(_words(name)):
        return match.lastgroup
    # Such a column is a region of interest only if it holds numbers, not text such as "north".
    if name in ("region", "roi") and any(_NUMBERS.fullmatch(cell) for cell in cells):
        return "region"
    if name in LABEL_SYNONYMS and not found.keys() & {"label", "labels", "verb"}:
        return LABEL_SYNONYMS[name]
    splits = set(map(split_named, set(cells)))
    if name in _SPLIT_NAMES:
        return "split" if "train" in splits or None not in splits else None
    return "split" if len(splits) > 1 and None not in splits else None


def _possible_edges(
    table: Table, unread: Mapping[str, list[str]], found: Mapping[str, str]
) -> Iterator[str]:
    """Yield the unread columns that may be a start or stop, judged by name or else by content."""
    has_an_edge = "start" in found or "stop" in found
    numeric = set()
    for name, cells in unread.items():
        words, quantities = _words(name), list(filter(_QUANTITY.fullmatch, cells))
        has_ranges = any(map(_is_range, cells))
        if not (quantities or has_ranges):
            continue
        if _EDGE_WORD.search(words) and not _CALENDAR_WORD.search(words):
            yield name
        elif _DESCRIPTIVE_WORD.search(words):
            continue
        elif has_ranges or _TIME_WORD.search(words):
            yield name
        elif 2 * len(quantities) >= len(cells):
            if has_an_edge:  # it may be the other edge, or the span's length
                yield name
            elif not _LENGTH_WORD.search(words) and not _counts_rows(cells):
                yield from [name] * any(":" in cell for cell in quantities)
                numeric.add(name)
    for left, right in pairwise(table.columns):
        if {left, right} <= numeric:
            both = [(row[left], row[right]) for row in table.rows if row[left] and row[right]]
            if both and sum(_ascends(*pair) for pair in both) >= 0.9 * len(both):
                yield from (left, right)


def _counts_rows(cells: list[str]) -> bool:
    counts = ([str(n) for n in range(first, first + len(cells))] for first in (0, 1))
    return len(cells) > 2 and cells in counts


def _is_range(cell: str) -> bool:
    """Whether the cell is a range of times, such as `0:02-0:05`, and not a date like `2024-05`."""
    return bool((match := _RANGE.fullmatch(cell)) and _ascends(match[1], match[2]))


def _ascends(earlier: str, later: str) -> bool:
    with suppress(ValueError):
        return parse_seconds(earlier) < parse_seconds(later)
    return False


def _words(name: str) -> str:
    return re.sub(r"[\W_]+", " ", name).strip()
