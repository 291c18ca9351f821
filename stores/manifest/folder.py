"""A folder of videos as a manifest: its sub-folders, if any, are the labels and splits."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from stores.classes import read_class_list
from stores.clips import Clip
from stores.errors import TableError, listing
from stores.files import absolute_keeping_link
from stores.frame_folders import numbered_frames
from stores.manifest.model import Entry, Manifest, split_named
from stores.tables import printable, refuse
from stores.video_files import ANIMATION_SUFFIXES, is_video

log = logging.getLogger("longact")


def read_folder(folder: Path, with_labels: bool = True) -> Manifest:
    root = absolute_keeping_link(folder)
    videos, others = ([root], []) if _holds_only_frames(root) else find_videos(root)
    if not videos:
        raise TableError(f"{folder}: holds no videos")
    if others:
        names = [_name(path, root) for path in others]
        log.info(listing(f"{folder}: skipping files that are not videos:", names))
    # Names are made to read as a manifest's cells would: trimmed, and with no "|" in a label.
    clips = [Clip(_name(video, root).strip(), video) for video in videos]
    if twice := [id_ for id_, count in Counter(clip.id for clip in clips).items() if count > 1]:
        raise TableError(listing(f"{folder}: several files read as each of these names:", twice))
    if not with_labels:
        return Manifest(folder, list(map(Entry, clips)), None)
    above = [clip.id.split("/")[:-1] for clip in clips]
    split_level = _split_level(above)
    entries, strays = [], []
    for clip, folders in zip(clips, above, strict=True):
        split = ""
        if split_level is not None:
            split = "".join(split_named(name) or "" for name in folders[split_level:][:1])
            strays += [] if split else [f"{clip.id}: is in no folder of train, val or test"]
            del folders[split_level : split_level + 1]
        labels = tuple(name.replace("|", "/").strip() for name in folders[:1])
        entries.append(Entry(clip, labels, split=split))
    refuse(folder, strays)
    labelled = any(entry.labels for entry in entries)
    return Manifest(folder, entries, "single-label" if labelled else None, read_class_list(folder))


def _split_level(above: Sequence[Sequence[str]]) -> int | None:
    """The depth at which the folders above the videos are splits: train/tea, or tea/train."""
    for level in (0, 1):
        splits = {split_named(name) for folders in above for name in folders[level:][:1]}
        if len(splits - {None}) > 1 or (splits and None not in splits):
            return level
    # Beside "bus", a folder "train" is a class, unless the two hold the same sub-folders.
    below = [(split_named(folders[0]), folders[1]) for folders in above if len(folders) > 1]
    in_train = {name for split, name in below if split == "train"}
    return 0 if in_train & {name for split, name in below if split is None} else None


def find_videos(folder: Path) -> tuple[list[Path], list[Path]]:
    """The videos below `folder`, folders of frames among them, and the other files."""
    videos: list[Path] = []
    others: list[Path] = []
    for path in visible_files(folder, is_leaf=_holds_only_frames):
        (videos if is_video(path) or path.is_dir() else others).append(path)
    return videos, others


def visible_files(
    folder: Path,
    is_leaf: Callable[[Path], bool] = lambda folder: False,
    ancestors: frozenset[Path] = frozenset(),
) -> Iterator[Path]:
    """All files below `folder` in name order, through links, without hidden ones.

    A sub-folder for which `is_leaf` is true is yielded instead of its files.
    """
    if (real := folder.resolve()) in ancestors:
        return
    for child in sorted(os.scandir(folder), key=lambda child: child.name):
        if child.name.startswith("."):
            continue
        if child.is_dir() and not is_leaf(Path(child)):
            yield from visible_files(Path(child), is_leaf, ancestors | {real})
        else:
            yield Path(child)


def _holds_only_frames(folder: Path) -> bool:
    """Whether the folder is one video's frames. Numbered pictures beside videos are thumbnails.

    A single animation, such as a GIF, does not count as a video here: it is taken for a preview.
    """
    names = [name for _, name in numbered_frames(folder)]
    # Numbered TIFF stacks are videos, not frames.
    if not names or is_video(folder / names[0]):
        return False
    frames = set(names)
    others = (Path(child) for child in os.scandir(folder) if child.name not in frames)
    videos = list(islice((path for path in others if path.is_dir() or is_video(path)), 2))
    return not videos or (len(videos) == 1 and videos[0].suffix.lower() in ANIMATION_SUFFIXES)


def _name(path: Path, root: Path) -> str:
    """The path relative to `root` as an id, with escapes for bytes that are not valid text."""
    name = os.fspath(path).removeprefix(os.fspath(root)).lstrip("/") or root.name
    return printable(name)
