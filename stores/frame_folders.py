"""Folders of numbered pictures, the form in which data sets and lab cameras keep their frames."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

_ENDS_IN_A_NUMBER = re.compile(r"(?!\.)(.*?)(\d+)\.(?:jpe?g|png|bmp|webp)", re.IGNORECASE)
_PICTURE = re.compile(r"(?!\.)(.*\d.*)\.(?:jpe?g|png|bmp|webp|tiff?|p[gpn]m)", re.IGNORECASE)
_NUMBER = re.compile(r"(\d+)")
_DATE_AND_TIME = r"(?:19|20)\d\d\D?[01]\d\D?[0-3]\d\D*[0-2]\d\D?[0-5]\d\D?[0-5]\d"
_HOUR = re.compile(r"(?<!\d)([01]\d|2[0-3])\D?[0-5]\d\D?[0-5]\d(?!\d)")
_TIMESTAMP = re.compile(
    rf"(?<!\d)(?:{_DATE_AND_TIME}"
    r"|[0-2]\d\D[0-5]\d\D[0-5]\d(?!\d)"  # a time alone
    r"|[1-9]\d{8}"  # a count of seconds, or of their fractions, since 1970
    r"|\d+\.\d\d"  # seconds from the start
    r")"
)


def numbered_frames(folder: Path) -> list[tuple[int, str]]:
    """Each frame's number and file name, in order. Empty unless they form one series."""
    names = os.listdir(folder)  # noqa: PTH208
    # Names such as img_001.jpg are tried first, so that other pictures beside them are left out.
    matches = [match for name in names if (match := _ENDS_IN_A_NUMBER.fullmatch(name))]
    if len(matches) > 1 and len({match[1] for match in matches}) == 1:
        return _across_midnight(sorted((int(match[2]), match[0]) for match in matches))
    matches = [match for name in names if (match := _PICTURE.fullmatch(name))]
    numbers = _series([match[1] for match in matches])
    if not numbers:
        return []
    return _across_midnight(sorted(zip(numbers, (match[0] for match in matches), strict=True)))


def _across_midnight(frames: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """Names that hold only the time of day sort the morning before the evening that it followed."""
    first, last = (_HOUR.search(frames[end][1]) for end in (0, -1))
    if not (first and last and (first[1], last[1]) == ("00", "23")):
        return frames
    hours = [_HOUR.search(name) for _, name in frames]
    if not all(hours) or re.search(_DATE_AND_TIME, frames[0][1]):
        return frames
    steps = [int(b[1]) - int(a[1]) for a, b in pairwise(filter(None, hours))]
    start = steps.index(max(steps)) + 1
    return frames[start:] + frames[:start] if max(steps) > 1 else frames


def frame_indices(frames: Sequence[tuple[int, str]]) -> list[int]:
    """The index in the video of each of `numbered_frames`. A missing frame's index is skipped.

    Only a counter can show that one is missing; timestamps are uneven anyway.
    """
    steps = [later - earlier for (earlier, _), (later, _) in pairwise(frames)]
    usual = Counter(steps).most_common(1)[0][0]
    is_counter = usual and not any(step % usual for step in steps)
    # Hours, minutes and seconds written as one number skip from 59 to 100, and 5959 to 10000.
    is_clock = max(map(abs, steps)) >= usual + 40 and all(n % 100 < 60 for n, _ in frames)
    if not is_counter or is_clock or _TIMESTAMP.search(frames[0][1]):
        return list(range(len(frames)))
    return [(number - frames[0][0]) // usual for number, _ in frames]


def _series(stems: Sequence[str]) -> list[int]:
    """A number for each name, if the names differ only in a counter or a timestamp."""
    pieces = [_NUMBER.split(stem) for stem in stems]
    if len(stems) < 2 or len({tuple(split[::2]) for split in pieces}) > 1:
        return []
    columns = list(zip(*pieces, strict=True))
    varying = [index for index, column in enumerate(columns) if len(set(column)) > 1]
    if not varying:
        return []
    counter = [int(digits) for digits in columns[varying[0]]]
    if len(set(counter)) == len(stems):
        return counter
    # A first number that repeats tells several series apart, unless it is part of a timestamp.
    stamps = [_TIMESTAMP.search(stem) for stem in stems]
    if not all(stamps) or len({stamp.string[: stamp.start()] for stamp in stamps if stamp}) > 1:
        return []
    numbers = [0] * len(stems)
    for index in varying:
        width = max(map(len, columns[index]))
        pad = str.ljust if columns[index - 1][0] == "." else str.rjust  # .5 comes after .25
        numbers = [
            number * 10**width + int(pad(digits, width, "0"))
            for number, digits in zip(numbers, columns[index], strict=True)
        ]
    return numbers
