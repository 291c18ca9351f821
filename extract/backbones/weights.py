"""Finding, checking and reading weights. They are never random and never a silent substitute."""

import hashlib
import logging
import pickle
import struct
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from stores.errors import WeightsError, first_line
from stores.files import sha256_of

# What the readers of checkpoints raise when a file is not one.
UNREADABLE = (
    pickle.UnpicklingError,
    struct.error,
    SafetensorError,
    RuntimeError,
    EOFError,
    LookupError,
    OSError,
)

log = logging.getLogger("longact")


@dataclass(frozen=True)
class Download:
    """A file at a pinned address, kept in torch's cache.

    It is checked by whichever hash is known, or else by reading it.
    """

    url: str
    sha256: str | None = None
    git_blob: str | None = None

    def locate(self, given: Path | None) -> Path:
        name = self.url.rpartition("/")[2]
        if given is not None:
            return _named_by_user(given, name)
        cached = _cache() / name
        if cached.exists() and self._is_whole(cached):
            return cached
        cached.parent.mkdir(parents=True, exist_ok=True)
        log.info("Downloading %s", self.url)
        # torch takes a closed connection for the end of the file, so check it before keeping it.
        with TemporaryDirectory(dir=cached.parent) as scratch:
            fetched = Path(scratch, name)
            try:
                torch.hub.download_url_to_file(self.url, str(fetched))
            except (OSError, HTTPException) as error:
                raise _unavailable(self.url, error) from error
            if not self._is_whole(fetched):
                raise _unavailable(self.url, ValueError("it arrived cut short or altered"))
            return fetched.replace(cached)

    def _is_whole(self, path: Path) -> bool:
        if self.git_blob:
            content = path.read_bytes()
            return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest() == self.git_blob
        if self.sha256:
            return sha256_of(path) == self.sha256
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

        # The cached copy comes first: a newer upload would no longer match the user's stores.
        if isinstance(cached := try_to_load_from_cache(self.repository, self.name), str):
            return Path(cached)
        url = f"https://huggingface.co/{self.repository}/resolve/main/{self.name}"
        log.info("Downloading %s", url)
        try:
            return Path(hf_hub_download(self.repository, self.name))
        except Exception as error:  # those of the hub's HTTP client, which differs by release
            raise _unavailable(url, error) from error


def remember(path: Path, sha256: str) -> None:
    """Leave a link named by the hash, by which `recall` finds a user's weights again."""
    link = _cache() / f"{sha256}{path.suffix}"
    with suppress(OSError):  # a read-only home only costs the convenience
        if link.resolve() != path.resolve():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(path.absolute())


def recall(sha256: str, given: Path | None) -> Path | None:
    """The file with this hash, in a given folder or among those used before; else `given`."""
    if given is not None and not given.is_dir():
        return given
    candidates = sorted(given.iterdir()) if given else _cache().glob(f"{sha256}*")
    return next((p for p in candidates if p.is_file() and sha256_of(p) == sha256), given)


def read_weights(path: Path) -> dict[str, Any]:
    """Read a checkpoint without running any code from it."""
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        content = torch.load(path, map_location="cpu", weights_only=True)
    except UNREADABLE as error:
        raise WeightsError(f"{path}: not a file of plain tensors, or a damaged one") from error
    if not isinstance(content, dict):
        raise WeightsError(f"{path}: holds a {type(content).__name__}, not named tensors")
    return content


def assign_weights(network: nn.Module, weights: Mapping[str, Any], path: Path, name: str) -> None:
    """Give `network` every tensor that it has a place for. It may be on the meta device."""
    own = {}
    for key, place in network.state_dict().items():
        if key.endswith("num_batches_tracked"):
            own[key] = torch.tensor(0)
        elif getattr(weights.get(key), "shape", None) == place.shape:
            own[key] = weights[key].float()
        else:
            shape = "x".join(map(str, place.shape))
            raise WeightsError(f"{path}: not weights for {name}: it has no '{key}' of {shape}")
    network.load_state_dict(own, assign=True)
    network.eval()


class NoRandomWeights(TorchFunctionMode):
    """Layers made within it wait for a checkpoint. Drawing VGG16's weights takes a second."""

    def __init__(self) -> None:
        super().__init__()
        self._filled: set[Tensor] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in (nn.init.kaiming_uniform_, nn.init.normal_, Tensor.normal_):
            if isinstance(drawn := args[0] if args else kwargs["tensor"], nn.Parameter):
                return drawn
        elif func is Tensor.copy_:
            self._filled.add(args[0])
        return func(*args, **kwargs)

    def unfilled(self, network: nn.Module) -> set[str]:
        tensors = network.state_dict(keep_vars=True)
        return {name for name, tensor in tensors.items() if tensor not in self._filled}


def _cache() -> Path:
    return Path(torch.hub.get_dir(), "checkpoints", "longact")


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
