"""Finding weights again by their hash, which is all that a store records of them."""

from contextlib import suppress
from pathlib import Path

import torch

from stores.files import sha256_of


def link_by_hash(path: Path, sha256: str) -> None:
    """Leave a link named by the hash, by which `find_by_hash` finds a user's weights again."""
    link = cache_folder() / f"{sha256}{path.suffix}"
    with suppress(OSError):  # a read-only home only costs the convenience
        if link.resolve() != path.resolve():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(path.absolute())


def find_by_hash(sha256: str, given: Path | None) -> Path | None:
    """The file with this hash, in a given folder or among those used before; else `given`."""
    if given is not None and not given.is_dir():
        return given
    candidates = sorted(given.iterdir()) if given else cache_folder().glob(f"{sha256}*")
    return next((p for p in candidates if p.is_file() and sha256_of(p) == sha256), given)


def cache_folder() -> Path:
    return Path(torch.hub.get_dir(), "checkpoints", "longact")
