"""A cache of the hashes of files, so that only new and changed ones are read again."""

import hashlib
import os
import sqlite3
import time
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path

import platformdirs

# A second write within one tick of a file system's clock leaves a file's times as they were.
FINE_TICK_SECONDS = 0.05
COARSE_TICK_SECONDS = 2.0
# Without the cache, as in a read-only home folder, files are only read more often.
_UNAVAILABLE = (sqlite3.Error, OSError)

Stamped = tuple[str, str]  # a stamp, and the hash that the content had then


def stamp_of(files: Sequence[Path]) -> str | None:
    """A digest of the files' metadata, or None if they are so new that a write could go unseen.

    Any write changes it, because it includes the ctime, which `cp -p` and `touch` cannot set back.
    """
    stats = [file.stat() for file in files]
    newest = max(stat.st_ctime_ns for stat in stats)
    tick = FINE_TICK_SECONDS if newest % 10**9 else COARSE_TICK_SECONDS
    if abs(time.time() - newest / 1e9) < tick:
        return None
    metadata = [
        (file.name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)
        for file, stat in zip(files, stats, strict=True)
    ]
    return hashlib.sha256(repr(metadata).encode()).hexdigest()[:32]


def load_hashes(paths: Sequence[Path]) -> dict[Path, Stamped]:
    query = "SELECT stamp, hash FROM hashes WHERE path = ?"
    with suppress(*_UNAVAILABLE), closing(_connect()) as database:
        database.execute("BEGIN")  # or each query would lock the file anew
        rows = ((path, database.execute(query, [_key(path)]).fetchone()) for path in paths)
        return {path: row for path, row in rows if row}
    return {}


def save_hashes(hashes: Mapping[Path, Stamped]) -> None:
    rows = [(_key(path), *stamped) for path, stamped in hashes.items()]
    with suppress(*_UNAVAILABLE), closing(_connect()) as database, database:
        database.executemany("INSERT OR REPLACE INTO hashes VALUES (?, ?, ?)", rows)


def _key(path: Path) -> bytes:
    return os.fsencode(path.absolute())


def _connect() -> sqlite3.Connection:
    folder = platformdirs.user_cache_path("longact", ensure_exists=True)
    database = sqlite3.connect(folder / "hashes.sqlite")
    database.execute("CREATE TABLE IF NOT EXISTS hashes (path BLOB PRIMARY KEY, stamp, hash)")
    return database
