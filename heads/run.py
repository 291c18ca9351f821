"""A run's folder: what was trained, on what, and with what result."""

import csv
import json
import os
from functools import cached_property
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from heads import run_files as files
from heads.base import Head
from heads.tasks import read_task
from stores.errors import RunError, StoreError
from stores.files import PathName
from stores.ledger import Identity
from stores.location import Location, Where
from stores.manifest import Manifest
from stores.manifest.table import read_csv
from stores.records import require_same
from stores.store import FeatureStore


class Run:
    """A finished run.

    Args:
        folder: The folder that `train` wrote.

    Attributes:
        record: Everything that determined the result, such as the head, seed and settings.
        spec: How the features that it was trained on were made.
        task: The kind of label, and the classes.
    """

    def __init__(self, folder: PathName) -> None:
        self.folder = Path(folder)
        self.record = files.read_run_record(self.folder)
        if not (self.folder / files.WEIGHTS).exists():
            raise RunError(f"{self.folder}: is unfinished; repeat its `longact train` to resume")
        self.spec = self.record.spec
        self.task = read_task(self.record.task, self.folder)

    @property
    def input_length(self) -> int:
        """How many segments of each clip are read. The head sees a sample of them."""
        return self.record.row_shape[0]

    @cached_property
    def manifest(self) -> Manifest:
        """The clips as they were in training, each with its split."""
        return read_csv(self.folder / files.CLIPS)

    @cached_property
    def identities(self) -> dict[str, Identity]:
        """The id and fingerprint of each clip in the store. A run of format 1 has none."""
        if not (path := self.folder / files.FINGERPRINTS).exists():
            return {}
        try:
            return {id_: Identity(*known) for id_, known in json.loads(path.read_bytes()).items()}
        except (ValueError, TypeError, AttributeError) as error:
            raise RunError(f"{path}: is damaged") from error

    @property
    def metrics(self) -> dict[str, Any]:
        """The validation scores of the epoch that was kept."""
        return json.loads((self.folder / files.METRICS).read_text(encoding="utf-8"))

    @property
    def history(self) -> dict[str, list[float]]:
        """Each column of the history, such as "train_loss", with a value for each epoch."""
        with (self.folder / files.HISTORY).open(encoding="utf-8") as file:
            return {
                name: list(map(float, cells))
                for name, *cells in zip(*csv.reader(file), strict=True)
            }

    @property
    def snapshots(self) -> dict[int, Tensor]:
        """The tensors that `Head.observe` returned in the first and last epochs, by epoch."""
        path = self.folder / files.SNAPSHOTS
        return {int(epoch): t for epoch, t in load_file(path).items()} if path.exists() else {}

    def locate(self, path: Path) -> Path:
        """Find a video or store, which may have moved with the run or stayed where it was."""
        if path.exists() or not self.record.trained_in:
            return path
        relative = os.path.relpath(path, self.folder.resolve())
        former = Path(os.path.normpath(Path(self.record.trained_in, relative)))
        return former if former.exists() else path

    def open_store(self, path: Where | None = None) -> FeatureStore:
        """Open the store that the run was trained on, or the one at `path` if its spec fits."""
        if path is None:
            path = Location(self.record.store)
            if path.folder:  # not a URL, and so relative to the run
                nearby = os.path.normpath(self.folder.resolve() / self.record.store)
                path = Location(self.locate(Path(nearby)))
            if not path.exists():
                raise StoreError(
                    f"{self.folder}: its store is no longer at {path}; name it with --store"
                )
        store = FeatureStore(path)
        heading = f"{store.location} was made with other settings than the run {self.folder} needs:"
        require_same(store.spec.value_fields(), self.spec.value_fields(), heading, StoreError)
        return store

    def load_head(self, device: str = "cpu") -> Head:
        """The trained head on `device`, in evaluation mode."""
        head_class, settings = self.record.read_head(self.folder)
        head = head_class(settings, self.task, self.record.row_shape)
        weights = self.folder / files.WEIGHTS
        try:
            head.load_state_dict(load_file(weights))
        except (SafetensorError, RuntimeError) as error:
            raise RunError(f"{weights}: is damaged, or from another run") from error
        return head.to(device).eval()
