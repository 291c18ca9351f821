"""Finding weights again by their hash, which is all that a store records of them."""

from contextlib import suppress
from pathlib import Path

import torch

from stores.files import sha256_of


def link_by_hash(path: Path, sha256: str) -> None:
    """Put a symlink named by the hash in the cache, so that `find_by_hash` can find the file."""
    link = cache_folder() / f"{sha256}{path.suffix}"
    with suppress(OSError):  # the link is optional, and the cache may be read-only
        if link.resolve() != path.resolve():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(path.absolute())


def find_by_hash(sha256: str, given: Path | None) -> Path | None:
    """Find the file with this hash in the folder `given`, or in the cache if that is None.

    Returns `given` itself if it is not a folder, or if nothing matches.
    """
    if given is not None and not given.is_dir():
        return given
    candidates = sorted(given.iterdir()) if given else cache_folder().glob(f"{sha256}*")
    return next((p for p in candidates if p.is_file() and sha256_of(p) == sha256), given)


def holds_weights(given: Path, sha256: str) -> bool:
    """Whether a file or folder that the user named has the weights with this hash."""
    found = find_by_hash(sha256, given)
    return found is not None and found.is_file() and sha256_of(found) == sha256


def cache_folder() -> Path:
    return Path(torch.hub.get_dir(), "checkpoints", "longact")
