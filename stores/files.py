"""Writing files so that an interruption leaves the old content or the new, never half."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from stores.errors import LongactError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block succeeds."""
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
    """Whether nothing is at this path but, at most, a folder with abandoned scratch files."""
    if not folder.exists():
        return True
    return folder.is_dir() and all(child.suffix == ".partial" for child in folder.iterdir())
