"""A manifest is a table of clips with labels and splits. A folder of videos is one too."""

from pathlib import Path

from stores.clips import Clip
from stores.files import PathName
from stores.manifest.checks import check_labels
from stores.manifest.folder import read_folder
from stores.manifest.model import SPLITS, UNANNOTATED, Entry, Manifest, TaskKind
from stores.manifest.table import read_csv, write_manifest
from stores.tables import printable

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")

__all__ = [
    "SPLITS",
    "UNANNOTATED",
    "Entry",
    "Manifest",
    "TaskKind",
    "clips_at",
    "read_clips",
    "read_manifest",
    "write_manifest",
]


def read_manifest(source: PathName, *, may_be_empty: bool = False) -> Manifest:
    """Read a list of clips, refusing labels and splits that cannot be right.

    Args:
        source: A CSV or .xlsx table, or a folder of videos.
        may_be_empty: Accept a header alone, which is what `predict --csv` prints for no event.
    """
    path = Path(source)
    manifest = read_folder(path) if path.is_dir() else read_csv(path, may_be_empty=may_be_empty)
    check_labels(manifest, spans_may_coincide=True)
    return manifest


def read_clips(source: PathName, whole: bool = False) -> list[Clip]:
    """Read only the clips. Extraction needs no labels or splits, so they are not checked.

    With `whole`, a table gives one clip for each video and region, whatever its spans are.
    """
    path = Path(source)
    if path.is_dir():
        manifest = read_folder(path, with_labels=False)
    else:
        manifest = read_csv(path, with_labels=False, whole=whole)
    return [entry.clip for entry in manifest.entries]


def clips_at(path: Path, whole: bool = False) -> list[Clip]:
    """The clips of a folder or a table. Any other path is read as one video."""
    if path.is_dir() or path.suffix.lower() in TABLE_SUFFIXES:
        return read_clips(path, whole)
    return [Clip(printable(str(path)), path)]
