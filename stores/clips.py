"""A clip is a span of one video, with an id. Its fingerprint tells when it has changed."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from stores.errors import VideoError
from stores.frame_folders import numbered_frames

HASHED_WHOLE_BYTES = 2 << 20
SAMPLED_BLOCKS = 16
BLOCK_BYTES = 16 << 10
HASHED_AT_ONCE = 64


@dataclass(frozen=True, slots=True)
class Clip:
    """Times count from the video's first frame; no `stop_seconds` means to its end."""

    id: str
    video: Path
    start_seconds: float = 0.0
    stop_seconds: float | None = None
    fps: float | None = None  # of a folder of frames, which cannot state its own
    # At a fixed stride, a clip is extracted a row at a time.
    part: int = 0
    parts: int = 1

    @property
    def span(self) -> str:
        """The span as text, empty for a whole video."""
        if not self.start_seconds and self.stop_seconds is None:
            return ""
        stop = "" if self.stop_seconds is None else f"{self.stop_seconds:.12g}"
        return f"@{self.start_seconds:.12g}-{stop}"

    def blame(self, cause: object) -> str:
        return f"{self.video}{self.span}: {cause}"


@dataclass(frozen=True, slots=True)
class Footage:
    """What decoding showed of a whole clip, after any resampling to another frame rate."""

    frames: int
    fps: float | None  # the mean rate; None for a single frame
    lost_seconds: float = 0.0  # to damage


def fingerprints(clips: Sequence[Clip]) -> list[str | VideoError]:
    """For each clip, a hash of its video's content plus its span, or why there is none."""
    videos = list(dict.fromkeys((clip.video, clip.fps) for clip in clips))
    batches = [
        videos[first : first + HASHED_AT_ONCE] for first in range(0, len(videos), HASHED_AT_ONCE)
    ]
    with ThreadPoolExecutor() as pool:
        hashed = pool.map(lambda batch: [_content_hash(*video) for video in batch], batches)
        hashes = dict(zip(videos, chain.from_iterable(hashed), strict=True))
    return [
        found + clip.span if isinstance(found := hashes[clip.video, clip.fps], str) else found
        for clip in clips
    ]


def _content_hash(video: Path, fps: float | None) -> str | VideoError:
    try:
        # Opening a pipe or a device could block for ever.
        if video.is_file():
            return _file_hash(video)
        if video.is_dir() and (frames := numbered_frames(video)):
            sampled = [*frames[:: -(-len(frames) // SAMPLED_BLOCKS)], frames[-1]]
            return _hash(
                [
                    repr((len(frames), fps)).encode(),
                    *(_file_hash(video / name).encode() for _, name in sampled),
                ]
            )
        return VideoError("not a file or a folder of frames" if video.exists() else "no such file")
    except OSError as error:
        return VideoError(error.strerror)


def _file_hash(path: Path) -> str:
    with path.open("rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        if size <= HASHED_WHOLE_BYTES:
            return _hash([str(size).encode(), file.readall()])
        offsets = (n * (size - BLOCK_BYTES) // (SAMPLED_BLOCKS - 1) for n in range(SAMPLED_BLOCKS))
        return _hash(
            [str(size).encode(), *(os.pread(file.fileno(), BLOCK_BYTES, o) for o in offsets)]
        )


def _hash(pieces: Sequence[bytes]) -> str:
    return hashlib.sha256(b"".join(pieces)).hexdigest()[:32]


def by_video(clips: Iterable[Clip]) -> list[list[Clip]]:
    """Each video's clips, the largest files first so that none is left to finish alone."""
    videos: dict[Path, list[Clip]] = {}
    for clip in clips:
        videos.setdefault(clip.video, []).append(clip)
    return [videos[video] for video in sorted(videos, key=_size, reverse=True)]


def _size(video: Path) -> int:
    with suppress(OSError):
        return video.stat().st_size
    return 0
