"""Where a data set lies on the user's disk, however its archives were unpacked."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from stores.clips import Clip
from stores.errors import TableError
from stores.files import absolute_keeping_link
from stores.manifest.folder import find_videos, visible_files
from stores.tables import Row, read_table, refuse

# Folders that are named for a video, but hold other pictures than all of its frames.
_NOT_THE_FRAMES = re.compile(r"(^|/)(object_detection_images|flow(_frames)?|masks|\w+_flow)/")


@dataclass(frozen=True)
class Source:
    annotations: Path
    videos: Path
    split: str | None = None

    @cached_property
    def annotation_files(self) -> list[Path]:
        return list(visible_files(self.annotations))

    def has(self, name: str) -> bool:
        return any(path.name == name for path in self.annotation_files)

    def file(self, name: str) -> Path:
        for path in self.annotation_files:
            if path.name == name:
                return path
        raise TableError(f"{self.annotations}: holds no {name}")

    def table[T](self, name: str, columns: Iterable[str], parse: Callable[[Row], T]) -> list[T]:
        """Parse each row of a table, and refuse together all those that raise ValueError."""
        path, parsed, problems = self.file(name), [], []
        for row in read_table(path, list(columns)).rows:
            try:
                parsed.append(parse(row))
            except ValueError as error:
                problems.append(f"line {row.line}: {error}")
        refuse(path, problems)
        return parsed

    def clip(
        self, id_: str, usual: str, frames_fps: float, start: float = 0, stop: float | None = None
    ) -> Clip:
        """`frames_fps` is the rate at which the data set ships its videos as folders of frames."""
        clip = Clip(id_, self.video(usual), start, stop)
        return replace(clip, fps=frames_fps) if clip.video.is_dir() else clip

    def video(self, usual: str, *others: str) -> Path:
        """Find a video whose path ends in one of these, in any format, or fall back on `usual`."""
        for name in (usual, *others):
            wanted = Path(name)
            for path in self._videos_by_stem.get(wanted.stem, []):
                if path.with_suffix("").as_posix().endswith(f"/{wanted.with_suffix('')}"):
                    return path
        return self._root / usual

    @cached_property
    def _root(self) -> Path:
        return absolute_keeping_link(self.videos)

    @cached_property
    def _videos_by_stem(self) -> dict[str, list[Path]]:
        """A video itself comes before a folder of its frames."""
        by_stem: dict[str, list[Path]] = {}
        for path in sorted(find_videos(self._root)[0], key=Path.is_dir):
            if not _NOT_THE_FRAMES.search(path.relative_to(self._root).as_posix()):
                by_stem.setdefault(path.stem, []).append(path)
        return by_stem
