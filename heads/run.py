"""A run's folder: what was trained, on what, and with what result."""

import csv
import json
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from heads import run_files as files
from heads.model import Model
from heads.tasks import read_task
from stores.errors import RunError, SettingsError, StoreError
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
        return self.task.entries_from(read_csv(self.folder / files.CLIPS))

    def identities(self, store_number: int = 0) -> dict[str, Identity]:
        """The id and fingerprint of each clip in one of its stores. A run of format 1 has none."""
        if not (path := files.fingerprints_of(self.folder, store_number)).exists():
            return {}
        try:
            return {id_: Identity(*known) for id_, known in json.loads(path.read_bytes()).items()}
        except (ValueError, TypeError, AttributeError) as error:
            raise RunError(f"{path}: is damaged") from error

    @property
    def metrics(self) -> dict[str, Any]:
        """The epoch that was kept, and the scores on the validation clips."""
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

    def open_stores(
        self, store: Where | None = None, with_stores: Sequence[Where] = ()
    ) -> list[FeatureStore]:
        """Open the stores that the run was trained on, or others with the same specs."""
        joined = len(self.record.joined)
        if with_stores and len(with_stores) != joined:
            raise SettingsError(
                f"{self.folder} was trained --with {joined} further stores, not {len(with_stores)}"
            )
        paths = [store, *with_stores] if with_stores else [store, *[None] * joined]
        options = ["--store", *["--with"] * joined]
        return list(map(self._open_store, self.record.stores, paths, options))

    def _open_store(
        self, known: files.StoreRecord, path: Where | None, option: str
    ) -> FeatureStore:
        if path is None:
            path = Location(known.store)
            if path.folder:  # not a URL, and so relative to the run
                nearby = os.path.normpath(self.folder.resolve() / known.store)
                path = Location(self.locate(Path(nearby)))
            if not path.exists():
                raise StoreError(
                    f"{self.folder}: its store is no longer at {path}; name it with {option}"
                )
        store = FeatureStore(path)
        heading = (
            f"{store.location} was made with other settings than the run {self.folder} needs; "
            "extract --like the run's store:"
        )
        require_same(store.spec.value_fields(), known.spec.value_fields(), heading, StoreError)
        return store

    def load_model(self, device: str = "cpu", before_refit: bool = False) -> Model:
        """The trained model, with its head on `device` and in evaluation mode.

        With `before_refit`, it is the one that has not learned from the validation clips.
        """
        head_class, settings = self.record.read_head(self.folder)
        head = head_class(settings, self.task, self.record.row_shape)
        folder = self.folder / (files.BEFORE_REFIT if before_refit and self.was_refitted else "")
        path = folder / files.WEIGHTS
        try:
            head.load_state_dict(load_file(path))
            path = folder / files.CALIBRATION
            # Only a run from before there was calibration lacks the setting.
            parts = load_file(path) if "linear" in self.record.settings else {}
            return Model.with_parts(head.to(device).eval(), parts)
        except (SafetensorError, RuntimeError, OSError, KeyError, ValueError) as error:
            raise RunError(f"{path}: is missing, damaged, or from another run") from error

    @property
    def was_refitted(self) -> bool:
        """Whether the run has learned from its validation clips too."""
        return bool(self.record.settings.get("refit") and self.metrics.get("clips"))
