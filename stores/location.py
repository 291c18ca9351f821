"""Where a store lives: a folder, or an fsspec URL such as s3://bucket/features.zarr."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from os import fspath
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import fsspec
from zarr.storage import FsspecStore

from stores.errors import StoreError
from stores.files import PathName, is_vacant, sole_writer
from stores.lease import Lease, LeasedStore

LEASE_BEAT_SECONDS = 2.0
# Nothing lies beside a bucket, so a store at its root has the lock inside.
INNER_LOCK = ".longact.lock"
FOLDER_URL = re.compile(r"(?:file|local)://(?:localhost(?=/))?(.*)", re.IGNORECASE | re.DOTALL)


class Location:
    """Once it is locked, it and its later copies write only while that lease lasts."""

    _text: str
    _lease: Lease | None = None
    folder: Path | None

    def __init__(self, where: "Where") -> None:
        if isinstance(where, Location):
            # A worker has another working folder, so the path must not be worked out again.
            vars(self).update(vars(where))
        else:
            self._text, self.folder = fspath(where).rstrip("/"), _folder(fspath(where))

    def __str__(self) -> str:
        return self._text

    def __getstate__(self) -> dict[str, object]:
        """The connection is not pickled: each worker makes its own."""
        return {"_text": self._text, "folder": self.folder, "_lease": self._lease}

    def for_zarr(self, name: str = "") -> Path | str | LeasedStore:
        if self.folder:
            return self.folder / name
        url = f"{self._text}/{name}".rstrip("/")
        return LeasedStore(FsspecStore.from_url(url), self._lease) if self._lease else url

    def files(self, below: str = "") -> dict[str, int]:
        """The size of each file, by its full path."""
        filesystem, root = self._filesystem
        found = filesystem.find(f"{root}/{below}".rstrip("/"), detail=True)
        return {name: about["size"] for name, about in found.items() if INNER_LOCK not in name}

    def delete(self, below: str, suffix: str = "") -> None:
        filesystem, _ = self._filesystem
        for name in self.files(below):
            if name.endswith(suffix):
                if self._lease:
                    self._lease.require()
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
        return sole_writer(self.folder) if self.folder else self._leased()

    @cached_property
    def _filesystem(self) -> tuple[Any, str]:
        try:
            url = str(self.folder or self._text)
            filesystem, root = fsspec.url_to_fs(url, use_listings_cache=False)
            filesystem.exists(root)
        # Each service's library has errors of its own for missing credentials or a silent host.
        except Exception as error:
            raise StoreError(f"{self}: {error}") from error
        return filesystem, root

    @contextmanager
    def _leased(self) -> Iterator[None]:
        filesystem, root = self._filesystem
        is_root = "/" not in root.rstrip("/")
        lock = f"{root.rstrip('/')}/{INNER_LOCK}" if is_root else f"{root}.lock"
        lease = Lease(self._text, filesystem, lock, LEASE_BEAT_SECONDS)
        with lease.held():
            self._lease = lease
            yield


def _folder(text: str) -> Path | None:
    """The folder that a path or a file:// URL names. Any other URL gives None."""
    if url := FOLDER_URL.fullmatch(text):
        # fsspec takes such a URL literally, whereas most programs write a space as %20.
        literal = Path(url[1]).expanduser()
        return (literal if literal.exists() else Path(unquote(str(literal)))).absolute()
    return None if "://" in text else Path(text or "/").absolute()


Where = PathName | Location
