"""Where work runs: in this process, on a local cluster, on a scheduler, or as batch jobs."""

import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

from stores.errors import SettingsError, require_within

MAX_JOBS = 10_000
QUEUES = {
    "slurm": "SLURMCluster",
    "pbs": "PBSCluster",
    "sge": "SGECluster",
    "lsf": "LSFCluster",
    "htcondor": "HTCondorCluster",
    "moab": "MoabCluster",
    "oar": "OARCluster",
}


@dataclass(frozen=True, kw_only=True)
class ComputeOptions:
    """Where work runs. None of it changes a result.

    Args:
        device: "auto", "cpu", "cuda" or "cuda:N".
        workers: How many local dask workers to start, or with `queue`, batch jobs. 0 starts none.
        scheduler: The address of a running dask scheduler.
        queue: The batch system, such as "slurm".
    """

    device: str = "auto"
    workers: int = 0
    scheduler: str | None = None
    queue: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.workers, int) or self.workers < 0:
            raise SettingsError(f"workers must be a whole number, not '{self.workers}'")
        # Each local worker holds a network; far more of them than cores would exhaust the memory.
        most = MAX_JOBS if self.queue else max(8, 2 * (os.cpu_count() or 1))
        require_within("workers", self.workers, 0, most)
        if self.scheduler and (self.workers or self.queue):
            raise SettingsError("a scheduler brings its own workers; drop workers and queue")
        if self.queue is not None and self.queue not in QUEUES:
            raise SettingsError(
                f"no queue is named '{self.queue}'; choose from: {', '.join(QUEUES)}"
            )
        if self.queue and not self.workers:
            raise SettingsError("a queue needs workers: how many batch jobs to keep running")

    @property
    def is_cluster(self) -> bool:
        return bool(self.workers or self.scheduler)

    @classmethod
    def chosen(cls, params: Path | None, **options: Any) -> Self:
        """Read the `place` section of a params.yaml. Options that are not None override it."""
        section = {} if params is None else _read_section(params)
        if unknown := section.keys() - {field.name for field in fields(cls)}:
            raise SettingsError(f"{params}: place has no setting named '{min(unknown)}'")
        given = [*section.items(), *options.items()]
        return cls(**{name: value for name, value in given if value is not None})


@dataclass(frozen=True)
class Share:
    """What one task may use of its machine."""

    device: str
    cores: int


def _read_section(params: Path) -> dict[str, Any]:
    import yaml

    try:
        return dict(yaml.safe_load(params.read_bytes())["place"])
    except (yaml.YAMLError, KeyError, TypeError, ValueError) as error:
        raise SettingsError(f"{params}: has no readable 'place' section") from error
