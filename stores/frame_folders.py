"""Folders of numbered pictures, the form in which EPIC-KITCHENS and Charades ship their frames."""

import os
import re
from pathlib import Path

_NUMBERED_PICTURE = re.compile(r"(?!\.)(.*?)(\d+)\.(?:jpe?g|png|bmp|webp)", re.IGNORECASE)


def numbered_frames(folder: Path) -> list[tuple[int, str]]:
    """Each frame's number and file name, in order. Empty unless they form one series."""
    matches = [match for name in os.listdir(folder) if (match := _NUMBERED_PICTURE.fullmatch(name))]  # noqa: PTH208
    if len(matches) < 2 or len({match[1] for match in matches}) > 1:
        return []
    return sorted((int(match[2]), match[0]) for match in matches)
