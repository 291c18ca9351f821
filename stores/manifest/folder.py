"""A folder of videos as a manifest: its sub-folders, if any, are the labels."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

from stores.clips import Clip
from stores.errors import TableError, listing
from stores.manifest.model import Entry, Manifest

VIDEO_SUFFIXES = frozenset(
    {".3g2", ".3gp", ".asf", ".avi", ".divx", ".dv", ".f4v", ".flv", ".h264", ".h265", ".hevc"}
    | {".m2t", ".m2ts", ".m4v", ".mkv", ".mod", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf"}
    | {".ogv", ".qt", ".ts", ".vob", ".webm", ".wmv", ".y4m"}
)

log = logging.getLogger("longact")


def read_folder(folder: Path) -> Manifest:
    root = folder.resolve()
    videos, others = find_videos(root)
    if not videos:
        raise TableError(f"{folder}: holds no videos ({' '.join(sorted(VIDEO_SUFFIXES))})")
    if others:
        names = [_name(path, root) for path in others]
        log.info(listing(f"{folder}: passing over files that are not named as videos:", names))
    entries = []
    for video in videos:
        label, inside, _ = (name := _name(video, root)).partition("/")
        entries.append(Entry(Clip(name, video), labels=(label,) if inside else ()))
    labelled = any(entry.labels for entry in entries)
    return Manifest(folder, entries, "single-label" if labelled else None)


def find_videos(folder: Path) -> tuple[list[Path], list[Path]]:
    """The videos below `folder`, and the other files."""
    videos: list[Path] = []
    others: list[Path] = []
    for path in visible_files(folder):
        (videos if path.suffix.lower() in VIDEO_SUFFIXES else others).append(path)
    return videos, others


def _name(path: Path, root: Path) -> str:
    """Ids are text, and a file's name need not be."""
    return os.fsencode(path.relative_to(root).as_posix()).decode(errors="backslashreplace")


def visible_files(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """All files below `folder` in name order, through links, without hidden ones."""
    real = folder.resolve()
    if real in above:
        return
    for child in sorted(folder.iterdir()):
        if child.name.startswith("."):
            continue
        if child.is_dir():
            yield from visible_files(child, above | {real})
        else:
            yield child
