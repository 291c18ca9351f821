"""Finding, checking and reading weights. They are never random and never a silent substitute."""

import hashlib
import logging
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from stores.errors import WeightsError

# What the readers of checkpoints raise when a file is not one.
UNREADABLE = (pickle.UnpicklingError, SafetensorError, RuntimeError, EOFError, KeyError, OSError)

log = logging.getLogger("longact")


@dataclass(frozen=True)
class Download:
    """A file at a pinned address, kept in torch's cache."""

    url: str
    sha256: str

    def locate(self, given: Path | None) -> Path:
        name = self.url.rpartition("/")[2]
        if given is not None:
            return _named_by_user(given, name)
        cached = Path(torch.hub.get_dir(), "checkpoints", "longact", name)
        if not cached.exists():
            cached.parent.mkdir(parents=True, exist_ok=True)
            log.info("Downloading %s", self.url)
            try:
                torch.hub.download_url_to_file(self.url, str(cached), hash_prefix=self.sha256)
            except (OSError, RuntimeError) as error:
                raise _unavailable(self.url, error) from error
        elif sha256_of(cached) != self.sha256:
            raise WeightsError(f"{cached}: is damaged; delete it to have it downloaded again")
        return cached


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
        except OSError as error:
            raise _unavailable(url, error) from error


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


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


def _named_by_user(path: Path, name_in_folder: str) -> Path:
    file = path / name_in_folder if path.is_dir() else path
    if not file.is_file():
        raise WeightsError(f"{file}: no such weights file")
    return file


def _unavailable(url: str, error: Exception) -> WeightsError:
    return WeightsError(
        f"could not download {url} ({str(error).splitlines()[0]}).\n"
        "Fetch that file on a machine that can, and pass it with --weights."
    )
