"""Finding weights again by their hash, which is all that a store records of them."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from stores.errors import VideoError, WeightsError
from stores.fingerprints import content_hashes

# What the folder of a model from the hub holds. Large models have several files of weights.
CONFIG, WEIGHTS = "config.json", "model*.safetensors"


def is_model_folder(path: Path) -> bool:
    return (path / CONFIG).is_file() and any(path.glob(WEIGHTS))


def hash_of_weights(path: Path) -> str:
    """The SHA-256 of the file of weights or, if a model's folder has several, of their hashes."""
    hashes = []
    for file, found in content_hashes(sorted(path.glob(WEIGHTS)) or [path]).items():
        if isinstance(found, VideoError):
            raise WeightsError(f"{file}: {found}")
        hashes.append(found)
    return hashes[0] if len(hashes) == 1 else hashlib.sha256("".join(hashes).encode()).hexdigest()


def link_by_hash(path: Path, sha256: str) -> None:
    """Put a symlink named by the hash in the cache, so that `find_by_hash` can find the file."""
    link = cache_folder() / f"{sha256}{path.suffix}"
    with suppress(OSError):  # the link is optional, and the cache may be read-only
        if link.resolve() != path.resolve():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(path.absolute())


def find_by_hash(sha256: str, given: Path | None) -> Path | None:
    """Find the weights with this hash in the folder `given`, or in the cache if that is None.

    Returns `given` itself if it is a file or one model's folder, or if nothing matches.
    """
    if given is not None and (not given.is_dir() or is_model_folder(given)):
        return given
    candidates = sorted(given.iterdir()) if given else cache_folder().glob(f"{sha256}*")
    return next((path for path in candidates if _are_weights(path, sha256)), given)


def holds_weights(given: Path, sha256: str) -> bool:
    """Whether a file or folder that the user named has the weights with this hash."""
    found = find_by_hash(sha256, given)
    return found is not None and _are_weights(found, sha256)


def _are_weights(path: Path, sha256: str) -> bool:
    return (path.is_file() or is_model_folder(path)) and hash_of_weights(path) == sha256


def cache_folder() -> Path:
    """It lies in torch's cache, which is found here without waiting for torch to load."""
    usual = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "torch")
    return Path(os.environ.get("TORCH_HOME", usual), "hub/checkpoints/longact").expanduser()
