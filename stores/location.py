"""Where a store lives: a folder, or an fsspec URL such as s3://bucket/features.zarr."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from os import fspath
from pathlib import Path
from typing import Any

import fsspec

from stores.errors import LongactError, StoreError
from stores.files import PathName, is_vacant, sole_writer

LEASE_BEAT_SECONDS = 2.0
LEASE_BEATS_MISSED = 5


class Location:
    def __init__(self, where: "Where") -> None:
        self._text: str = where._text if isinstance(where, Location) else fspath(where).rstrip("/")
        self.folder = None if "://" in self._text else Path(self._text or "/").absolute()

    def __str__(self) -> str:
        return self._text

    def __getstate__(self) -> dict[str, object]:
        """The connection is not pickled: each worker makes its own."""
        return {"_text": self._text, "folder": self.folder}

    def for_zarr(self, name: str = "") -> Path | str:
        return f"{self._text}/{name}".rstrip("/") if self.folder is None else self.folder / name

    def files(self, below: str = "") -> dict[str, int]:
        """The size of each file, by its full path."""
        filesystem, root = self._filesystem
        found = filesystem.find(f"{root}/{below}".rstrip("/"), detail=True)
        return {name: details["size"] for name, details in found.items()}

    def delete(self, below: str, suffix: str = "") -> None:
        filesystem, _ = self._filesystem
        for name in self.files(below):
            if name.endswith(suffix):
                filesystem.rm_file(name)

    def read(self, name: str) -> bytes:
        """The file's content, or no bytes if there is no such file."""
        filesystem, root = self._filesystem
        with suppress(FileNotFoundError, NotADirectoryError):
            return filesystem.cat_file(f"{root}/{name}")
        return b""

    def exists(self) -> bool:
        filesystem, root = self._filesystem
        return filesystem.exists(root)

    def is_vacant(self) -> bool:
        return is_vacant(self.folder) if self.folder else not self.files()

    def sole_writer(self) -> AbstractContextManager[None]:
        return sole_writer(self.folder) if self.folder else self._lease()

    @cached_property
    def _filesystem(self) -> tuple[Any, str]:
        try:
            filesystem, root = fsspec.url_to_fs(str(self.for_zarr()), use_listings_cache=False)
            filesystem.exists(root)
        # Each service's library has errors of its own for missing credentials or a silent host.
        except Exception as error:
            raise StoreError(f"{self}: {error}") from error
        return filesystem, root

    @contextmanager
    def _lease(self) -> Iterator[None]:
        """Lock an object store by a heartbeat: a lock object that stops changing is abandoned."""
        filesystem, root = self._filesystem
        path, token, stop = f"{root}.lock", uuid.uuid4().hex, threading.Event()
        busy = LongactError(f"{self}: another longact process is writing here")

        def holder() -> bytes:
            with suppress(FileNotFoundError):
                return filesystem.cat_file(path)
            return b""

        def beat() -> None:
            while not stop.wait(LEASE_BEAT_SECONDS):
                with suppress(OSError):
                    filesystem.pipe_file(path, f"{token} {time.time()}".encode())

        if first_seen := holder():
            for _ in range(LEASE_BEATS_MISSED):
                time.sleep(LEASE_BEAT_SECONDS)
                if holder() not in (first_seen, b""):
                    raise busy
        filesystem.pipe_file(path, token.encode())
        # If two processes found the lock free at once, the later write wins.
        time.sleep(LEASE_BEAT_SECONDS / 4)
        if holder() != token.encode():
            raise busy
        heartbeat = threading.Thread(target=beat, daemon=True)
        heartbeat.start()
        try:
            yield
        finally:
            stop.set()
            heartbeat.join()
            filesystem.rm_file(path)


Where = PathName | Location
