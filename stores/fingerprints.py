"""A fingerprint identifies a clip by content: the hash of its video, then its span and region."""

import hashlib
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from stores.clips import Clip
from stores.errors import VideoError
from stores.frame_folders import numbered_frames
from stores.hash_cache import Stamped, load_hashes, save_hashes, stamp_of
from stores.progress import progress_bar

BLOCK_BYTES = 1 << 20
# This many threads keep a fast disk busy. More would make a spinning one seek back and forth.
READERS = 4
SAVE_EVERY_SECONDS = 30
QUIET_SECONDS = 5


def fingerprints(clips: Sequence[Clip]) -> list[str | VideoError]:
    """For each clip, its fingerprint or why it has none."""
    hashes = content_hashes([clip.video for clip in clips])

    def fingerprint(clip: Clip) -> str | VideoError:
        if isinstance(content := hashes[clip.video], VideoError):
            return content
        if clip.fps:  # the same pictures at another rate are another video
            content = hashlib.sha256(f"{content} {float(clip.fps)}".encode()).hexdigest()
        return content + clip.extent

    return list(map(fingerprint, clips))


def split_fingerprint(fingerprint: str) -> tuple[str, str]:
    """The content's hash, and the rest, which is a `Clip.extent`."""
    content = fingerprint.partition("@")[0].partition("[")[0]
    return content, fingerprint.removeprefix(content)


def content_hashes(paths: Sequence[Path]) -> dict[Path, str | VideoError]:
    """Hash each file or folder of frames. An unchanged one gets its hash from the cache."""
    paths = list(dict.fromkeys(paths))
    cached = load_hashes(paths)
    found: dict[Path, str | VideoError] = {}
    waiting, stop = iter(paths), threading.Event()
    bar = progress_bar(len(paths), "file", desc="Hashing", delay=QUIET_SECONDS, leave=False)

    def take_paths() -> None:
        fresh: dict[Path, Stamped] = {}
        saved_at = time.monotonic()
        try:
            for path in waiting:
                stamp, found[path] = _stamp_and_hash(path, cached.get(path), stop)
                if stamp and (stamped := (stamp, str(found[path]))) != cached.get(path):
                    fresh[path] = stamped
                if time.monotonic() > saved_at + SAVE_EVERY_SECONDS:
                    save_hashes(fresh)
                    fresh, saved_at = {}, time.monotonic()
                bar.update()
        finally:
            if fresh:
                save_hashes(fresh)

    with bar, ThreadPoolExecutor(READERS) as pool:
        try:
            for reader in [pool.submit(take_paths) for _ in range(READERS)]:
                reader.result()
        finally:
            stop.set()  # so that Ctrl-C need not wait for the end of a long video
    return found


def video_files(video: Path) -> list[Path] | VideoError:
    """The file itself, or a folder's frames. Pipes and devices are refused, as reads can block."""
    try:
        if video.is_file():
            return [video]
        if video.is_dir() and (frames := numbered_frames(video)):
            return [video / name for _, name in frames]
        return VideoError("not a file or a folder of frames" if video.exists() else "no such file")
    except OSError as error:
        return VideoError(error.strerror)


def _stamp_and_hash(
    path: Path, cached: Stamped | None, stop: threading.Event
) -> tuple[str | None, str | VideoError]:
    if stop.is_set():
        raise KeyboardInterrupt
    if isinstance(files := video_files(path), VideoError):
        return None, files
    try:
        stamp = stamp_of(files)
        if cached and cached[0] == stamp:
            return cached
        digest = hashlib.sha256()
        for block in _blocks(files, stop):
            digest.update(block)
        return stamp, digest.hexdigest()
    except OSError as error:
        return None, VideoError(error.strerror)


def _blocks(files: Sequence[Path], stop: threading.Event) -> Iterator[bytes]:
    for path in files:
        with path.open("rb", buffering=0) as file:
            while block := file.read(BLOCK_BYTES):
                if stop.is_set():
                    raise KeyboardInterrupt
                yield block
