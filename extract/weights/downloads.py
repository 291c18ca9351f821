"""Where a backbone's published weights come from, unless the user names a file."""

import hashlib
import logging
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory

from extract.weights.cache import cache_folder, hash_of_weights
from stores.errors import WeightsError, first_line

log = logging.getLogger("longact")


@dataclass(frozen=True)
class Download:
    """A file at a pinned URL, kept in torch's cache.

    It is checked by whichever hash is known, or else by reading it.
    """

    url: str
    sha256: str | None = None
    git_blob: str | None = None

    def locate(self, given: Path | None) -> Path:
        name = self.url.rpartition("/")[2]
        if given is not None:
            return _named_by_user(given, name)
        cached = cache_folder() / name
        if cached.exists() and self._is_intact(cached):
            return cached
        from torch.hub import download_url_to_file

        cached.parent.mkdir(parents=True, exist_ok=True)
        log.info("Downloading %s", self.url)
        # torch takes a closed connection for the end of the file, so check it before keeping it.
        with TemporaryDirectory(dir=cached.parent) as scratch:
            fetched = Path(scratch, name)
            try:
                download_url_to_file(self.url, str(fetched))
            except (OSError, HTTPException) as error:
                raise _unavailable(self.url, error) from error
            if not self._is_intact(fetched):
                raise _unavailable(self.url, ValueError("it arrived cut short or altered"))
            return fetched.replace(cached)

    def _is_intact(self, path: Path) -> bool:
        if self.git_blob:
            content = path.read_bytes()
            return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest() == self.git_blob
        if self.sha256:
            return hash_of_weights(path) == self.sha256
        from extract.weights.checkpoints import read_weights

        try:
            read_weights(path)
        except WeightsError:
            return False
        return True


@dataclass(frozen=True)
class HubFile:
    """A model on huggingface.co, kept in the hub's cache."""

    repository: str
    name: str = "model.safetensors"

    def locate(self, given: Path | None) -> Path:
        if given is not None:
            return _named_by_user(given, self.name)
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        # Prefer the cached copy: a newer upload would no longer match the user's stores.
        if isinstance(cached := try_to_load_from_cache(self.repository, self.name), str):
            return Path(cached)
        url = f"https://huggingface.co/{self.repository}/resolve/main/{self.name}"
        log.info("Downloading %s", url)
        try:
            return Path(hf_hub_download(self.repository, self.name))
        except Exception as error:  # the hub's HTTP client, and so its errors, vary by release
            raise _unavailable(url, error) from error


def _named_by_user(path: Path, name_in_folder: str) -> Path:
    file = path / name_in_folder if path.is_dir() else path
    if not file.is_file():
        raise WeightsError(f"{file}: no such weights file")
    return file


def _unavailable(url: str, error: Exception) -> WeightsError:
    return WeightsError(
        f"could not download {url} ({first_line(error)}).\n"
        "Fetch that file on a machine that can, and pass it with --weights."
    )
