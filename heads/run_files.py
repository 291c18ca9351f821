"""The files in a run's folder, and the record that says which run it is."""

import json
import re
import shutil
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from heads.base import Head
from heads.recipe import Recipe
from heads.registry import head_of_run
from stores.errors import RunError, SettingsError, listing
from stores.files import is_vacant, write_json
from stores.records import differences, read_record
from stores.spec import FeatureSpec

FORMAT = "longact-run"
FORMAT_VERSION = 2

RECORD = "run.json"
CLIPS = "clips.csv"
CLASS_LIST = "clips.classes.csv"
FINGERPRINTS = "fingerprints*.json"
HISTORY = "history.csv"
METRICS = "metrics.json"
CHECKPOINTS = "checkpoint*.pt"
CALIBRATION = "calibration.safetensors"
BEFORE_REFIT = "before-refit"  # a folder with the weights and calibration that val is scored with
SNAPSHOTS = "snapshots.safetensors"
EVALUATIONS = "evaluations"
# Written last: a run is finished once it has weights.
WEIGHTS = "weights.safetensors"
_RESULTS = (WEIGHTS, CHECKPOINTS, CALIBRATION, METRICS, HISTORY, SNAPSHOTS, CLASS_LIST)


def checkpoint_of(folder: Path, number: int) -> Path:
    """A run may train its head several times, and each has a checkpoint."""
    return folder / CHECKPOINTS.replace("*", f"-{number}" if number else "")


def fingerprints_of(folder: Path, store_number: int) -> Path:
    return folder / FINGERPRINTS.replace("*", f"-{store_number}" if store_number else "")


def remove(folder: Path, pattern: str) -> None:
    """Delete the files with this name, in which * stands for nothing or for `-NUMBER`."""
    ours = re.escape(pattern).replace(r"\*", r"(-\d+)?")
    for path in folder.glob(pattern):
        if re.fullmatch(ours, path.name):
            path.unlink()


@dataclass(frozen=True)
class StoreRecord:
    """One of the stores that a run was trained on."""

    store: str  # a URL, or a path relative to the run
    spec: FeatureSpec


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """Everything that determines a run's result, and where its store is."""

    store: str  # a URL, or a path relative to the run
    trained_in: str = ""  # the run's own folder at the time of training
    head: str
    seed: int
    settings: dict[str, Any]
    task: dict[str, Any]
    spec: FeatureSpec
    row_shape: list[int]  # of a clip as the head gets it: segments, height, width and channels
    data_sha256: str
    skipped_clips: int = 0
    code: str = "0.3.1 or earlier"
    joined: list[StoreRecord] = field(default_factory=list)  # the stores beside the main one

    @property
    def stores(self) -> list[StoreRecord]:
        return [StoreRecord(self.store, self.spec), *self.joined]

    @property
    def backbones(self) -> str:
        return " + ".join(known.spec.backbone for known in self.stores)

    def read_head(self, folder: Path) -> tuple[type[Head], Recipe]:
        """The head's class and settings. A setting added since the run gets its default."""
        try:
            head_class = head_of_run(self.head)
        except SettingsError:
            raise RunError(
                f"{folder}: its head '{self.head}' is not known here. Install its package, pass "
                "its class to longact.register_head, or upgrade longact"
            ) from None
        return head_class, read_record(head_class.Settings, self.settings, folder, RunError)


def read_run_record(folder: Path) -> RunRecord:
    try:
        saved = json.loads((folder / RECORD).read_text(encoding="utf-8"))
        if saved.pop("format") != FORMAT:
            raise KeyError("format")
        version, spec = saved.pop("format_version"), saved.pop("spec")
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"not a run (no readable {RECORD})" if folder.exists() else "no such run"
        raise RunError(f"{folder}: {cause}") from error
    if version not in (1, FORMAT_VERSION):
        raise RunError(f"{folder}: has format version {version}; a newer longact reads it")
    saved["spec"] = read_record(FeatureSpec, spec, folder, RunError)
    saved["joined"] = [
        StoreRecord(other["store"], read_record(FeatureSpec, other["spec"], folder, RunError))
        for other in saved.get("joined", [])
    ]
    return read_record(RunRecord, saved, folder, RunError)


def claim_folder(
    folder: Path, record: RunRecord, *, replace_other: bool, retrain: bool, compare_code: bool
) -> None:
    """Prepare `folder` for the run that `record` describes.

    Another run there is refused, unless `replace_other` is set. The same run is kept, unless it
    is finished and `retrain` is set. With `compare_code`, other code makes it another run.
    """
    if not is_vacant(folder):
        found = saved = read_run_record(folder)
        if found.head == record.head:
            try:
                found = replace(found, settings=asdict(found.read_head(folder)[1]))
            except RunError:  # it has a setting that this head does not
                if not replace_other:
                    raise
        differing = differences(*(_deciding_fields(r, compare_code) for r in (found, record)))
        if differing and not replace_other:
            heading = f"{folder} holds another run; choose another folder, or pass --replace:"
            raise RunError(listing(heading, differing))
        if differing or (retrain and (folder / WEIGHTS).exists()):
            for pattern in (*_RESULTS, FINGERPRINTS):
                remove(folder, pattern)
            for name in (EVALUATIONS, BEFORE_REFIT):
                shutil.rmtree(folder / name, ignore_errors=True)
        elif (folder / WEIGHTS).exists():
            record = replace(record, code=saved.code, settings=saved.settings)
        else:
            record = replace(record, code=saved.code)
    header = {"format": FORMAT, "format_version": FORMAT_VERSION}
    write_json(folder / RECORD, header | asdict(record))


def _deciding_fields(record: RunRecord, with_code: bool) -> dict[str, object]:
    return {
        "head": record.head,
        "seed": record.seed,
        # The shape of a clip, below, says what this setting came to.
        **{name: value for name, value in record.settings.items() if name != "clip_length"},
        **{f"store's {name}": value for name, value in record.spec.value_fields().items()},
        **{
            f"joined store {number}'s {name}": value
            for number, other in enumerate(record.joined, start=1)
            for name, value in other.spec.value_fields().items()
        },
        "shape of a clip": record.row_shape,
        "clips and labels": record.data_sha256[:12],
        **({"code": record.code} if with_code else {}),
    }
