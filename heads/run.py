"""A run's folder: what was trained, on what, and with what result."""

import csv
import dataclasses
import json
import os
import shutil
from dataclasses import asdict, dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from heads.base import Head
from heads.registry import HEADS
from heads.tasks import Task
from stores.classes import ClassList
from stores.errors import RunError, StoreError, differences, listing
from stores.files import is_vacant, write_json
from stores.ledger import Identity
from stores.location import Location, Where
from stores.manifest import Manifest
from stores.manifest.table import read_csv
from stores.spec import FeatureSpec
from stores.store import FeatureStore

FORMAT = "longact-run"
FORMAT_VERSION = 2

RECORD = "run.json"
CLIPS = "clips.csv"
CLASS_LIST = "clips.classes.csv"
FINGERPRINTS = "fingerprints.json"
HISTORY = "history.csv"
METRICS = "metrics.json"
CHECKPOINT = "checkpoint.pt"
SNAPSHOTS = "snapshots.safetensors"
EVALUATIONS = "evaluations"
# Written last: a run is finished once it has weights.
WEIGHTS = "weights.safetensors"


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """All that decides a run's result."""

    head: str
    seed: int
    settings: dict[str, Any]
    task: dict[str, Any]
    spec: dict[str, Any]
    row_shape: list[int]
    data_sha256: str
    skipped_clips: int = 0
    code: str = "0.3.1 or earlier"

    def flat(self) -> dict[str, Any]:
        """As JSON would give it back, with a key for each setting."""
        record = json.loads(json.dumps(asdict(self)))
        spec = FeatureSpec.from_dict(self.spec).as_dict()
        return {
            "head": self.head,
            "seed": self.seed,
            **record["settings"],
            **{f"store's {name}": value for name, value in spec.items()},
            "clips and labels": self.data_sha256[:12],
        }


class Run:
    """A finished run."""

    def __init__(self, folder: str | PathLike[str]) -> None:
        self.folder = Path(folder)
        self.record, self._store, self._trained_in = _read_record(self.folder)
        if not (self.folder / WEIGHTS).exists():
            raise RunError(f"{self.folder}: is unfinished; repeat its `longact train` to resume")
        self.spec = FeatureSpec.from_dict(self.record.spec)
        task = self.record.task
        self.task = Task(task["kind"], task["classes"], ClassList(**task["listed"]))

    @cached_property
    def manifest(self) -> Manifest:
        """The clips as they were in training, each with its split."""
        return read_csv(self.folder / CLIPS)

    @cached_property
    def identities(self) -> dict[str, Identity]:
        """How the store knew each clip that had features. A run of format 1 has none."""
        if not (path := self.folder / FINGERPRINTS).exists():
            return {}
        try:
            return {id_: Identity(*known) for id_, known in json.loads(path.read_bytes()).items()}
        except (ValueError, TypeError, AttributeError) as error:
            raise RunError(f"{path}: is damaged") from error

    def locate(self, path: Path) -> Path:
        """A video or store may have moved with the run, or stayed where it was in training."""
        if path.exists() or self._trained_in is None:
            return path
        former = Path(
            os.path.normpath(self._trained_in / os.path.relpath(path, self.folder.resolve()))
        )
        return former if former.exists() else path

    @property
    def metrics(self) -> dict[str, Any]:
        """Of the chosen checkpoint, on validation data."""
        return json.loads((self.folder / METRICS).read_text(encoding="utf-8"))

    @property
    def history(self) -> dict[str, list[float]]:
        """Each column of the history, by epoch."""
        with (self.folder / HISTORY).open(encoding="utf-8") as file:
            return {
                name: list(map(float, cells))
                for name, *cells in zip(*csv.reader(file), strict=True)
            }

    @property
    def snapshots(self) -> dict[int, Tensor]:
        """What `Head.observe` gave in the first and last epochs."""
        path = self.folder / SNAPSHOTS
        return {int(epoch): t for epoch, t in load_file(path).items()} if path.exists() else {}

    def open_store(self, path: Where | None = None) -> FeatureStore:
        """The store that the run was trained on, or another with the same spec."""
        if path is None:
            nearby = self.locate(Path(os.path.normpath(self.folder.resolve() / self._store)))
            path = Location(nearby if Location(self._store).folder else self._store)
            if not path.exists():
                raise StoreError(
                    f"{self.folder}: its store is no longer at {path}; name it with --store"
                )
        store = FeatureStore(path)
        store.require_spec(self.spec, f"the run {self.folder} needs features like its own")
        return store

    def load_head(self, device: str = "cpu") -> Head:
        kind = HEADS[self.record.head]
        head = kind(kind.Settings(**self.record.settings), self.task, self.record.row_shape)
        try:
            head.load_state_dict(load_file(self.folder / WEIGHTS))
        except (SafetensorError, RuntimeError) as error:
            raise RunError(f"{self.folder / WEIGHTS}: is damaged, or from another run") from error
        return head.to(device).eval()


def claim(folder: Path, record: RunRecord, store: Location, replace: bool, reuse: bool) -> None:
    """Make `folder` this run's. An unfinished run with the same record is always kept.

    With `reuse`, a run that other code has trained counts as another run.
    """
    if not is_vacant(folder):
        found = _read_record(folder)[0]
        differing = differences(found.flat(), record.flat())
        if reuse:
            differing += differences({"code": found.code}, {"code": record.code})
        if differing and not replace:
            heading = f"{folder} holds another run; choose another folder, or pass --replace:"
            raise RunError(listing(heading, differing))
        if differing or (replace and not reuse and (folder / WEIGHTS).exists()):
            for name in (
                WEIGHTS,
                CHECKPOINT,
                METRICS,
                HISTORY,
                SNAPSHOTS,
                CLASS_LIST,
                FINGERPRINTS,
            ):
                (folder / name).unlink(missing_ok=True)
            shutil.rmtree(folder / EVALUATIONS, ignore_errors=True)
        else:
            record = dataclasses.replace(record, code=found.code)
    header = {"format": FORMAT, "format_version": FORMAT_VERSION}
    where = (
        os.path.relpath(store.folder.resolve(), folder.resolve()) if store.folder else str(store)
    )
    write_json(
        folder / RECORD,
        header | {"store": where, "trained_in": str(folder.resolve())} | asdict(record),
    )


def _read_record(folder: Path) -> tuple[RunRecord, str, Path | None]:
    """Also where its store is, and where the run itself was when it was trained."""
    try:
        content = json.loads((folder / RECORD).read_text(encoding="utf-8"))
        if content.pop("format") != FORMAT:
            raise KeyError("format")
        if (version := content.pop("format_version")) not in (1, FORMAT_VERSION):
            raise RunError(f"{folder}: has format version {version}; a newer longact reads it")
        store, trained_in = content.pop("store"), content.pop("trained_in", None)
        return RunRecord(**content), store, trained_in and Path(trained_in)
    except (OSError, ValueError, KeyError, TypeError) as error:
        cause = f"not a run (no readable {RECORD})" if folder.exists() else "no such run"
        raise RunError(f"{folder}: {cause}") from error
