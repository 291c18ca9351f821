"""A folder of videos as a manifest: its sub-folders, if any, are the labels."""

import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from stores.clips import Clip
from stores.errors import TableError, listing
from stores.frame_folders import numbered_frames
from stores.manifest.model import Entry, Manifest

VIDEO_SUFFIXES = frozenset(
    {".3g2", ".3gp", ".asf", ".avi", ".divx", ".dv", ".f4v", ".flv", ".h264", ".h265", ".hevc"}
    | {".m2t", ".m2ts", ".m4v", ".mkv", ".mod", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf"}
    | {".ogv", ".qt", ".ts", ".vob", ".webm", ".wmv", ".y4m"}
)

log = logging.getLogger("longact")


def read_folder(folder: Path) -> Manifest:
    root = folder.resolve()
    videos, others = ([root], []) if _holds_only_frames(root) else find_videos(root)
    if not videos:
        raise TableError(f"{folder}: holds no videos ({' '.join(sorted(VIDEO_SUFFIXES))})")
    if others:
        names = [_name(path, root) for path in others]
        log.info(listing(f"{folder}: passing over files that are not named as videos:", names))
    entries = []
    for video in videos:
        label, inside, _ = (name := _name(video, root)).partition("/")
        # As a manifest's cells would read: trimmed, and with "|" kept for joining labels.
        labels = (label.replace("|", "/").strip(),) if inside else ()
        entries.append(Entry(Clip(name.strip(), video), labels))
    labelled = any(entry.labels for entry in entries)
    return Manifest(folder, entries, "single-label" if labelled else None)


def find_videos(folder: Path) -> tuple[list[Path], list[Path]]:
    """The videos below `folder`, folders of frames among them, and the other files."""
    videos: list[Path] = []
    others: list[Path] = []
    for path in visible_files(folder, whole=_holds_only_frames):
        (videos if path.suffix.lower() in VIDEO_SUFFIXES or path.is_dir() else others).append(path)
    return videos, others


def visible_files(
    folder: Path,
    whole: Callable[[Path], bool] = lambda folder: False,
    above: frozenset[Path] = frozenset(),
) -> Iterator[Path]:
    """All files below `folder` in name order, through links, without hidden ones.

    A sub-folder for which `whole` holds is given in place of its files.
    """
    if (real := folder.resolve()) in above:
        return
    for child in sorted(os.scandir(folder), key=lambda child: child.name):
        if child.name.startswith("."):
            continue
        if child.is_dir() and not whole(Path(child)):
            yield from visible_files(Path(child), whole, above | {real})
        else:
            yield Path(child)


def _holds_only_frames(folder: Path) -> bool:
    """Numbered pictures beside videos are thumbnails."""
    return bool(numbered_frames(folder)) and not any(
        child.is_dir() or Path(child.name).suffix.lower() in VIDEO_SUFFIXES
        for child in os.scandir(folder)
    )


def _name(path: Path, root: Path) -> str:
    """Ids are text, and a file's name need not be."""
    name = os.fspath(path).removeprefix(os.fspath(root)).lstrip("/") or root.name
    return os.fsencode(name).decode(errors="backslashreplace")
