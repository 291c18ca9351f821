"""The fingerprints of store format 1, by which its rows are recognised and then upgraded.

They cover only 16 blocks of a large file and 17 frames of a folder, so two videos can share one.
"""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from stores.clips import Clip
from stores.fingerprints import split_fingerprint
from stores.frame_folders import numbered_frames

HASH_DIGITS = 32
HASHED_WHOLE_BYTES = 2 << 20
SAMPLED_BLOCKS = 16
BLOCK_BYTES = 16 << 10


def is_sampled(fingerprint: str) -> bool:
    return len(split_fingerprint(fingerprint)[0]) == HASH_DIGITS


def is_fully_hashed(video: Path) -> bool:
    return video.is_file() and video.stat().st_size <= HASHED_WHOLE_BYTES


def sampled_fingerprints(clips: Sequence[Clip]) -> dict[Clip, str]:
    """The format 1 fingerprint of each clip whose video can be read."""
    hashes = {video: _content_hash(*video) for video in {(c.video, c.fps) for c in clips}}
    return {clip: found + clip.extent for clip in clips if (found := hashes[clip.video, clip.fps])}


def _content_hash(video: Path, fps: float | None) -> str | None:
    with suppress(OSError):
        if video.is_file():
            return _file_hash(video)
        if frames := numbered_frames(video):
            sampled = [*frames[:: -(-len(frames) // SAMPLED_BLOCKS)], frames[-1]]
            hashes = (_file_hash(video / name).encode() for _, name in sampled)
            return _hash([repr((len(frames), fps)).encode(), *hashes])
    return None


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
    return hashlib.sha256(b"".join(pieces)).hexdigest()[:HASH_DIGITS]
