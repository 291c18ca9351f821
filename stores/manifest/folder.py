"""A folder of videos as a manifest: its sub-folders, if any, are the labels."""

import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from stores.clips import Clip
from stores.errors import TableError, listing
from stores.frame_folders import numbered_frames
from stores.manifest.model import Entry, Manifest
from stores.video_files import ANIMATION_SUFFIXES, is_video
from stores.video_files import VIDEO_SUFFIXES as VIDEO_SUFFIXES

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
        (videos if is_video(path) or path.is_dir() else others).append(path)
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
    """Numbered pictures beside videos are thumbnails, but an animation beside them is a preview."""
    names = [name for _, name in numbered_frames(folder)]
    # Numbered TIFF stacks are videos, not frames.
    if not names or is_video(folder / names[0]):
        return False
    frames = set(names)
    others = (Path(child) for child in os.scandir(folder) if child.name not in frames)
    return not any(
        path.is_dir() or (path.suffix.lower() not in ANIMATION_SUFFIXES and is_video(path))
        for path in others
    )


def _name(path: Path, root: Path) -> str:
    """Ids are text, and a file's name need not be."""
    name = os.fspath(path).removeprefix(os.fspath(root)).lstrip("/") or root.name
    return os.fsencode(name).decode(errors="backslashreplace")
