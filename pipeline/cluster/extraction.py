"""Feature extraction on a cluster. Workers write their rows; only the outcomes come back."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from pathlib import Path

import torch

from extract.embedding import Embedder
from extract.settings import FeatureSettings
from extract.work import Dispatcher, Outcome, Report, Work, provenance
from pipeline.cluster.compute import ComputeOptions, Share
from pipeline.cluster.pool import Pool
from stores.clips import Clip, by_video
from stores.errors import LongactError, SettingsError, VideoError
from stores.planning import Slot
from stores.records import require_same
from stores.spec import FeatureSpec
from stores.store import FeatureStore

# A task is about ten seconds of work per core: its overhead is small, and it is cheap to redo.
FRAMES_PER_CORE = 1024
VIDEOS_CHECKED = 20

_loading = threading.Lock()


@contextmanager
def start_cluster(options: ComputeOptions) -> Iterator[Dispatcher]:
    """Give the `cluster` argument of `extract`. Workers start on first use, and stop on exit.

    Args:
        options: The workers to start, or the scheduler to use.
    """
    if not options.is_cluster:
        raise SettingsError("a cluster needs workers or a scheduler")
    with Pool(options) as pool:
        yield ClusterExtraction(pool)


class ClusterExtraction:
    """A `Dispatcher` for `extract.job.extract`."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._cores = 1

    def check_workers(
        self, work: Work, clips: Iterable[Clip], record: Callable[[dict[str, str]], None]
    ) -> None:
        def accept(answer: tuple[int, dict[str, str]]) -> None:
            cores, made_with = answer
            self._cores = max(self._cores, cores)
            record(made_with)

        videos = list(dict.fromkeys(clip.video for clip in clips))
        sample = videos[:: -(-len(videos) // VIDEOS_CHECKED)]
        self._pool.admit(partial(_check_worker, work, sample), accept, "this extraction")

    def dispatch(self, work: Work, slots: Sequence[Slot], report: Report) -> None:
        tasks = _tasks(work, slots, self._cores, self._pool.threads())
        for task, outcomes in self._pool.map(partial(_extract, work), tasks):
            if outcomes is None:
                report(dict.fromkeys(task, VideoError("every worker that tried its task died")))
            else:
                report(outcomes)


def _tasks(work: Work, slots: Sequence[Slot], cores: int, threads: int) -> Iterator[list[Slot]]:
    """Group videos into tasks, long ones first. Tasks shrink so that workers finish together."""
    most = -(-cores * FRAMES_PER_CORE // (work.spec.segments * work.spec.burst_frames))
    by_clip: dict[Clip, list[Slot]] = {}
    for slot in slots:
        by_clip.setdefault(slot.clip, []).append(slot)
    task: list[Slot] = []
    left = len(slots)
    for video in by_video(by_clip):
        task += [slot for clip in video for slot in by_clip[clip]]
        if len(task) >= min(most, max(cores, left // (2 * threads)), left):
            yield task
            task, left = [], left - len(task)


def _check_worker(work: Work, videos: Sequence[Path], share: Share) -> tuple[int, dict[str, str]]:
    """On a worker: its cores per task and its provenance. Raises if it cannot do the work."""
    if unseen := [video for video in videos if not video.exists()]:
        raise LongactError(f"cannot see {unseen[0]}")
    FeatureStore(work.store, "r+")
    return share.cores, provenance(_embedder(work, share.device))


def _extract(work: Work, slots: list[Slot], share: Share) -> dict[Slot, Outcome]:
    outcomes: dict[Slot, Outcome] = {}
    work.do(slots, _embedder(work, share.device), share.cores, outcomes.update)
    return outcomes


def _embedder(work: Work, device: str) -> Embedder:
    with _loading:
        # Tasks overlap, so the thread count that each restores when it ends must also be one.
        torch.set_num_threads(1)
        return _loader(work.settings, work.spec, work.batch_size)(device)


@lru_cache(maxsize=1)
def _loader(
    settings: FeatureSettings, spec: FeatureSpec, batch_size: int | None
) -> Callable[[str], Embedder]:
    """A worker keeps the model of its latest job, with a copy on each of its GPUs."""

    @cache
    def load(device: str) -> Embedder:
        backbone, found = settings.load()
        heading = "would make other features:"
        require_same(spec.value_fields(), found.value_fields(), heading, LongactError)
        return Embedder(backbone, spec, device, batch_size)

    return load
