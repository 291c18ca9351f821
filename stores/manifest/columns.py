"""Which of a table's columns are the span, the label and the split, whatever they are called.

A column that is ignored can silently widen a span, so one that may be its edge is refused.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import pairwise

from stores.manifest.model import names_splits
from stores.manifest.times import parse_seconds
from stores.tables import Table

CLIP_COLUMNS = ("video", "id", "start", "stop", "fps")
LABEL_COLUMNS = ("label", "labels", "verb", "noun", "nouns", "split", "subset", "group")
LABEL_SYNONYMS = {"class": "label", "behaviour": "label", "behavior": "label", "classes": "labels"}
# Such as `end`, `time_start` and `Start (s)`, with each run of other characters as one space.
_EDGE_IN_SECONDS = re.compile(
    r"(?:(?:t|time|clip|segment) ?)?(?:(?P<start>start|begin)|(?P<stop>stop|end))"
    r"(?: ?time(?:stamp)?)?(?: (?:in )?(?:s|secs?|seconds?|hh? mm ss(?: \w+)?))?"
)
_EDGE_WORD = re.compile(
    r"start|stop|begin|finish|onset|offset"
    r"|\b(?:end\w*|from|to|until|in|out|t|time|timestamp|timecode|frame)\b"
)
_LENGTH_WORD = re.compile(r"\b(?:dur|duration|len|length|frames)\b")
# Numbers and clock times under these names describe a recording as a whole.
_DESCRIPTIVE_WORD = re.compile(
    r"\b(?:age|animal|bitrate|bytes|cam|camera|confidence|count|created|date|day|fold|fps|height|id"
    r"|index|modified|month|notes?|number|participant|person|quality|rate|rater|rating|recorded"
    r"|score|session|size|subject|take|trial|week|weight|width|x|y|year)\b"
)
_QUANTITY = re.compile(r"\d[\d.,:;]*(?:e[+-]?\d+)? ?(?:[hms]|ms|secs?|min|\d|[.:])*", re.IGNORECASE)
_NUMBERS = re.compile(r"[\[( ]*-?[\d.]+([,;\s]+-?[\d.]+){2,}[\]) ]*")
_RANGE = re.compile(r"[\[(]?([\d.:]+) ?(?:-+>?|\u2013|, |to|\.\.) ?([\d.:]+)[\])]?")


def find_columns(table: Table, with_labels: bool) -> tuple[dict[str, str], list[str]]:
    """For each meaning, such as "stop", the column that has it; and the problems found."""
    known = {*CLIP_COLUMNS, *LABEL_COLUMNS}
    found = {name: name for name in table.columns if name in known}
    values = {
        name: cells
        for name in table.columns
        if name not in known or name == "subset"
        if (cells := [row[name] for row in table.rows if row[name]])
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
    # Under these names, text such as "north" is the user's own.
    if name in ("region", "roi") and any(_NUMBERS.fullmatch(cell) for cell in cells):
        return "region"
    if name in LABEL_SYNONYMS and not found.keys() & {"label", "labels", "verb"}:
        return LABEL_SYNONYMS[name]
    return "split" if names_splits(cells, alone=name == "subset") else None


def _possible_edges(
    table: Table, unread: Mapping[str, list[str]], found: Mapping[str, str]
) -> Iterator[str]:
    """By its name where that tells, and otherwise by what it holds."""
    has_an_edge = "start" in found or "stop" in found
    numeric = []
    for name, cells in unread.items():
        words = _words(name)
        if words.startswith("note"):
            continue
        is_quantity = 2 * sum(bool(_QUANTITY.fullmatch(cell)) for cell in cells) >= len(cells)
        if _EDGE_WORD.search(words) and not re.search(r"\b(?:rate|count|size|year)\b", words):
            yield from [name] * is_quantity
        elif _LENGTH_WORD.search(words):
            yield from [name] * (is_quantity and has_an_edge)
        elif not _DESCRIPTIVE_WORD.search(words):
            if all(map(_is_range, cells)) or (is_quantity and any(":" in c for c in cells)):
                yield name
            numeric += [name] * is_quantity
    comparable = {*numeric, found.get("start"), found.get("stop")}
    for left, right in pairwise(name for name in table.columns if name in comparable):
        both = [(row[left], row[right]) for row in table.rows if row[left] and row[right]]
        if both and sum(_ascends(*pair) for pair in both) >= 0.9 * len(both):
            yield from (name for name in (left, right) if name in numeric)


def _is_range(cell: str) -> bool:
    """Such as `0:02-0:05`. A year and month descend, and a whole date has too many parts."""
    return bool((match := _RANGE.fullmatch(cell)) and _ascends(match[1], match[2]))


def _ascends(earlier: str, later: str) -> bool:
    with suppress(ValueError):
        return parse_seconds(earlier) < parse_seconds(later)
    return False


def _words(name: str) -> str:
    return re.sub(r"[\W_]+", " ", name).strip()
