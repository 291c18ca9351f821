"""The folder of a model from huggingface.co: its settings and weights, and none of its code."""

import logging
import re
from pathlib import Path

from huggingface_hub import snapshot_download, try_to_load_from_cache

from extract.weights.cache import CONFIG, WEIGHTS, is_model_folder
from stores.errors import SettingsError, WeightsError, first_line

FILES = [CONFIG, "*processor_config.json", WEIGHTS, f"{WEIGHTS}.index.json"]

log = logging.getLogger("longact")


def locate_folder(repository: str, given: Path | None, revision: str | None) -> Path:
    """The folder `given`, or else the hub's cached copy, which is downloaded if need be."""
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repository):
        raise SettingsError(f"name a model as hf/ORG/NAME, not 'hf/{repository}'")
    folder = given or _cached(repository, revision) or _download(repository, revision)
    if not is_model_folder(folder):
        raise WeightsError(
            f"{folder}: not a folder with {CONFIG} and model.safetensors, as {repository} needs"
        )
    return folder


def revision_of(folder: Path) -> str:
    """The hub's cache names each folder for its commit. That of any other folder is unknown."""
    name = folder.resolve().name
    return name if re.fullmatch("[0-9a-f]{40}", name) else ""


def _cached(repository: str, revision: str | None) -> Path | None:
    """A whole cached copy is preferred, as a newer upload would not match the user's stores."""
    weights = try_to_load_from_cache(repository, "model.safetensors", revision=revision)
    if isinstance(weights, str) and is_model_folder(folder := Path(weights).parent):
        return folder if any(folder.glob("*processor_config.json")) else None
    return None


def _download(repository: str, revision: str | None) -> Path:
    url = f"https://huggingface.co/{repository}"
    log.info("Downloading %s", url)
    try:
        return Path(snapshot_download(repository, revision=revision, allow_patterns=FILES))
    except Exception as error:  # the hub's HTTP client, and so its errors, vary by release
        raise WeightsError(
            f"could not download {url} ({first_line(error)}).\n"
            f"Run `hf download {repository} --local-dir FOLDER` on a machine that can, "
            "and pass that folder with --weights."
        ) from error
