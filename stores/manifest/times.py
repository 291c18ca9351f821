"""Parsing times as people type them."""

import re

from stores.workbooks import AmbiguousTime

_TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?((?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d\d?)?)")
MAX_SECONDS = 1e12


def parse_seconds(text: str) -> float:
    """Seconds from `83.5`, `83,5`, `1:23.5` or `0:01:23.5`."""
    if isinstance(text, AmbiguousTime):
        raise ValueError(
            f"the time {text} is ambiguous: the workbook holds it as hours and minutes, even if "
            "minutes and seconds were meant; type a number of seconds, or h:mm:ss as text"
        )
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise ValueError(
            f"the time '{text}' is ambiguous; write {text.replace(',', '.')} "
            f"or {text.replace(',', '')}"
        )
    match = _TIME.fullmatch(text.replace(",", "."))
    if match:
        hours, minutes, seconds = (float(part or 0) for part in match.groups())
        total = hours * 3600 + minutes * 60 + seconds
        overflows = (match[2] and seconds >= 60) or (match[1] and minutes >= 60)
        if total < MAX_SECONDS and not overflows:
            # Rounded so that clock time and plain seconds give the very same number.
            return round(total, 6)
    raise ValueError(f"'{text:.40}' is not a time; write seconds or h:mm:ss.ff")
