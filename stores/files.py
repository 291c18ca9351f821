"""Writing files atomically, and without overwriting files that longact did not write."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from stores.errors import LongactError, listing

PathName = str | os.PathLike[str]

SIGNATURE_WITHIN_BYTES = 4096


def as_paths(given: PathName | Iterable[PathName]) -> list[Path]:
    """One path counts as a list of one."""
    return [Path(given)] if isinstance(given, str | os.PathLike) else list(map(Path, given))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: object) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def refuse_foreign_file(path: Path, what: str, signature: bytes) -> None:
    """Refuse to overwrite `path`, unless it is empty or starts with the regex `signature`."""
    if not os.path.lexists(path):
        return
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(SIGNATURE_WITHIN_BYTES)
        if not start or re.match(signature, start, re.DOTALL):
            return
    raise LongactError(f"{path}: exists and is not {what} that longact wrote; choose another path")


def refuse_to_replace(folder: Path, files: Mapping[str, bytes]) -> None:
    """Raise if the folder holds any of the named files with other content."""
    if taken := [
        name
        for name, content in files.items()
        if os.path.lexists(path := folder / name)
        and not (path.is_file() and path.read_bytes() == content)
    ]:
        raise LongactError(listing(f"{folder}: these would be lost; choose a new folder:", taken))


def write_new_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write the named files, or none of them if one would replace other content."""
    refuse_to_replace(folder, files)
    for name, content in files.items():
        with replacing(folder / name) as partial:
            partial.write_bytes(content)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def absolute_keeping_link(folder: Path) -> Path:
    """Resolve `folder`, but keep it if it is a symlink, so that paths through it stay portable."""
    return folder.parent.resolve() / folder.name if folder.is_symlink() else folder.resolve()


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Hold a lock beside `folder`. The system drops it when the process dies."""
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder.with_name(f".{folder.name}.lock")).acquire(blocking=False)
    except Timeout:
        raise LongactError(f"{folder}: another longact process is writing here") from None
    with held:
        yield


def is_vacant(folder: Path) -> bool:
    """Whether the path is missing, or is a folder with only leftover `.partial` files or none."""
    if not folder.exists():
        return True
    return folder.is_dir() and all(child.suffix == ".partial" for child in folder.iterdir())
