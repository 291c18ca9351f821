"""Feature extraction on a cluster. Workers write their rows; only the outcomes come back."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from pathlib import Path

import torch

from extract.embedding import Embedder
from extract.pieces import cut_into_pieces
from extract.settings import FeatureSettings
from extract.work import Dispatcher, Outcome, Report, Work, provenance
from pipeline.cluster.compute import ComputeOptions, Share
from pipeline.cluster.mailbox import Address
from pipeline.cluster.pool import Pool
from stores.clips import Clip
from stores.errors import LongactError, SettingsError, VideoError
from stores.planning import Slot
from stores.records import require_same
from stores.spec import FeatureSpec
from stores.store import FeatureStore

# A task is about ten seconds of work per core: its overhead is small, and it is cheap to redo.
FRAMES_PER_CORE = 1024
# A piece of a long video is at most this share of the work left, so some remains for late workers.
LEAST_SHARES = 8
VIDEOS_CHECKED = 20
ALL_DIED = "every worker that tried its task died"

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
        tasks = list(_tasks(work, slots, self._cores, self._pool.threads()))
        task_of = {slot: task for task in tasks for slot in task}

        def accept(outcomes: Mapping[Slot, Outcome]) -> None:
            """A reported row leaves its task, so that a dead worker's rows are not done again."""
            if fresh := {slot: outcome for slot, outcome in outcomes.items() if slot in task_of}:
                for slot in fresh:
                    task_of.pop(slot).discard(slot)
                report(fresh)

        def accept_news(news: Iterable[Mapping[Slot, Outcome]]) -> None:
            accept({slot: outcome for row in news for slot, outcome in row.items()})

        with self._pool.mailbox(accept_news) as address:
            for task, outcomes in self._pool.map(partial(_extract, work, address), tasks):
                accept(dict.fromkeys(task, VideoError(ALL_DIED)) if outcomes is None else outcomes)


def _tasks(work: Work, slots: Sequence[Slot], cores: int, threads: int) -> Iterator[set[Slot]]:
    """Group videos into tasks, long ones first. Tasks shrink so that workers finish together."""
    most = -(-cores * FRAMES_PER_CORE // (work.spec.segments * work.spec.burst_frames))
    by_slice, shares = work.by_slice(slots), max(LEAST_SHARES, 2 * threads)
    task: set[Slot] = set()
    left = len(slots)
    for piece in cut_into_pieces(by_slice, work.spec, lambda left: max(most, left // shares)):
        task.update(by_slice[row] for row in piece)
        if len(task) >= min(most, max(cores, left // (2 * threads)), left):
            yield task
            task, left = set(), left - len(task)


def _check_worker(work: Work, videos: Sequence[Path], share: Share) -> tuple[int, dict[str, str]]:
    """On a worker: its cores per task and its provenance. Raises if it cannot do the work."""
    if unseen := [video for video in videos if not video.exists()]:
        raise LongactError(f"cannot see {unseen[0]}")
    FeatureStore(work.store, "r+")
    return share.cores, provenance(_embedder(work, share.device))


def _extract(work: Work, address: Address, slots: set[Slot], share: Share) -> dict[Slot, Outcome]:
    """Each row is reported at once, and again at the end, as the last news may come too late."""
    outcomes: dict[Slot, Outcome] = {}
    post = address.poster()

    def report(finished: Mapping[Slot, Outcome]) -> None:
        outcomes.update(finished)
        post(finished)

    work.do(list(slots), _embedder(work, share.device), share.cores, report)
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
