"""Progress bars that update in a terminal, and write only an occasional line to a log file."""

import io
import sys
from typing import Any

from tqdm import tqdm

SECONDS_BETWEEN_LOG_LINES = 60


class _LogLines(io.TextIOBase):
    def write(self, text: str) -> int:
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)
        return len(text)


def progress_bar(total: int, unit: str, show: bool = True, **options: Any) -> "tqdm[Any]":
    """`options` are passed on to tqdm."""
    if not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        interval = SECONDS_BETWEEN_LOG_LINES
        options |= {"file": _LogLines(), "mininterval": interval, "maxinterval": interval}
    return tqdm(total=total, unit=unit, disable=not show, **options)
