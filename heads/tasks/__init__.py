"""The kinds of label. All the code that depends on the kind is in a `Task`."""

from collections.abc import Mapping
from typing import Any

from heads.tasks.base import Metrics, Scores, Task, Thresholds
from heads.tasks.batch import Batch
from heads.tasks.multi_label import MultiLabel
from heads.tasks.single_label import SingleLabel
from heads.tasks.verb_noun import VerbNoun
from stores.classes import ClassList
from stores.errors import RunError, TableError
from stores.manifest import Manifest

__all__ = ["Batch", "Metrics", "Scores", "Task", "Thresholds", "read_task", "task_of"]

TASKS: dict[str, type[Task]] = {task.kind: task for task in (SingleLabel, MultiLabel, VerbNoun)}


def task_of(manifest: Manifest) -> Task:
    """The task that a manifest's label columns imply. The manifest must have its splits."""
    if manifest.task is None:
        raise TableError(
            f"{manifest.source}: has no labels. A folder needs a sub-folder for each class; "
            "a table needs a 'label' or 'labels' column, or 'verb' and 'noun'"
        )
    return TASKS[manifest.task].from_manifest(manifest)


def read_task(saved: Mapping[str, Any], where: object) -> Task:
    """The reverse of `Task.as_dict`."""
    if saved["kind"] not in TASKS:
        raise RunError(f"{where}: its task is '{saved['kind']}'; upgrade longact to read it")
    return TASKS[saved["kind"]](saved["classes"], ClassList(saved["listed"]["tags"]))
