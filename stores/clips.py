"""A clip is a span of one video, with an id. Its fingerprint tells when it has changed."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from stores.errors import VideoError

HASHED_WHOLE_BYTES = 2 << 20
SAMPLED_BLOCKS = 16
BLOCK_BYTES = 16 << 10


@dataclass(frozen=True, slots=True)
class Clip:
    """Times count from the video's first frame; no `stop_seconds` means to its end."""

    id: str
    video: Path
    start_seconds: float = 0.0
    stop_seconds: float | None = None

    @property
    def span(self) -> str:
        """The span as text, empty for a whole video."""
        if not self.start_seconds and self.stop_seconds is None:
            return ""
        stop = "" if self.stop_seconds is None else f"{self.stop_seconds:.12g}"
        return f"@{self.start_seconds:.12g}-{stop}"


def fingerprints(clips: Sequence[Clip]) -> list[str | VideoError]:
    """For each clip, a hash of its video's content plus its span, or why there is none."""
    videos = list(dict.fromkeys(clip.video for clip in clips))
    with ThreadPoolExecutor() as pool:
        hashes = dict(zip(videos, pool.map(_content_hash, videos), strict=True))
    return [
        found + clip.span if isinstance(found := hashes[clip.video], str) else found
        for clip in clips
    ]


def _content_hash(video: Path) -> str | VideoError:
    try:
        # Opening a pipe or a device could block for ever.
        if not video.is_file():
            return VideoError("not a regular file" if video.exists() else "no such file")
        with video.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            digest = hashlib.sha256(str(size).encode())
            if size <= HASHED_WHOLE_BYTES:
                digest.update(file.read())
            else:
                for block in range(SAMPLED_BLOCKS):
                    file.seek(block * (size - BLOCK_BYTES) // (SAMPLED_BLOCKS - 1))
                    digest.update(file.read(BLOCK_BYTES))
    except OSError as error:
        return VideoError(error.strerror)
    return digest.hexdigest()[:32]
