"""Finding the videos that annotations name, which often lie elsewhere by now."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path, PurePosixPath
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from extract.lengths import from_frame_times
from stores.clips import Clip
from stores.errors import TableError, VideoError
from stores.files import absolute_keeping_link
from stores.manifest.folder import find_videos
from stores.video_files import VIDEO_SUFFIXES


class VideoFinder:
    """Looks below `folder` if there is one, and then where the annotations say."""

    def __init__(self, folder: Path | None, manifest_folder: Path) -> None:
        self._folder = folder and absolute_keeping_link(folder)
        self._manifest_folder = manifest_folder.resolve()
        self._stated_as: dict[Path, set[str]] = {}

    def at(self, stated: Sequence[str], annotations: Path, imported_id: str | None = None) -> Path:
        """The video for which a file of annotations states these paths, the likeliest first.

        Without a video, `imported_id` is what the manifest names, whichever folder that is in.
        """
        beside = annotations.parent.resolve()
        paths = [PurePosixPath(path.replace("\\", "/")) for path in stated]
        literal = [Path(os.path.normpath(beside / path)) for path in paths]
        video = self._search(paths, annotations)
        if video is None and (unmoved := next(filter(os.path.isfile, literal), None)):
            return unmoved
        if video is None and imported_id:
            return self._manifest_folder / imported_id
        moved = (beside.joinpath(*p.parts[n:]) for p in paths for n in range(1, len(p.parts)))
        video = video or next(filter(os.path.isfile, moved), None)
        if video is None:
            is_relative = not re.match(r"/|\w:", str(paths[0]))
            kept = is_relative and not self._folder
            video = literal[0] if kept else (self._folder or beside) / paths[0].name
        names = set(map(str, literal))
        if (earlier := self._stated_as.setdefault(video, names)) != names:
            one, other = (min(n - (earlier & names) or n) for n in (earlier, names))
            one, other = (name.removeprefix(f"{beside}/") for name in (one, other))
            raise TableError(
                f"{annotations}: {one} and {other} would both be taken for {video}. "
                "Give --videos a folder in which their own folders tell them apart"
            )
        return video

    def named(self, names: Sequence[str], annotations: Path) -> Path:
        """The video with one of these names, or else the first name as an imported clip's id."""
        paths = [
            PurePosixPath(name if Path(name).suffix.lower() in VIDEO_SUFFIXES else f"{name}.*")
            for name in names
        ]
        return self._search(paths, annotations) or self._manifest_folder / names[0]

    def _search(self, paths: Iterable[PurePosixPath], annotations: Path) -> Path | None:
        for path in paths:
            found = {v: _likeness(v, path) for v in self._by_name.get(_plain(path.stem), [])}
            best = [video for video in found if found[video] == max(found.values())]
            if len(best) > 1:
                raise TableError(f"{annotations}: {path} may be {best[0]} or {best[1]}")
            if best:
                return best[0]
        return None

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        by_name = defaultdict(list)
        for video in find_videos(self._folder)[0] if self._folder else []:
            by_name[_plain(video.stem)].append(video)
        return by_name


def read_frame_times(clips: Iterable[Clip]) -> dict[Clip, NDArray[np.float64] | VideoError]:
    """The time of every frame of each whole video, or why it cannot be read."""
    clips = list(clips)
    present = [clip for clip in clips if clip.video.exists()]
    absent: dict[Clip, NDArray[np.float64] | VideoError]
    absent = dict.fromkeys(clips, VideoError("is not there"))
    return absent | from_frame_times(present, lambda _, times: times)


def _plain(stem: str) -> str:
    """A name without what uploading it, or copying it to another system, may have changed."""
    return re.sub(r"[^-\w.]", "", normalize("NFC", stem).replace(" ", "_")).casefold()


def _likeness(video: Path, stated: PurePosixPath) -> tuple[int, bool, bool, bool]:
    """The number of folders that end both paths counts first, and then the name's spelling."""
    pairs = zip(reversed(video.parent.parts), reversed(stated.parent.parts), strict=False)
    folders = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
    return folders, video.stem == stated.stem, video.suffix == stated.suffix, video.is_file()
