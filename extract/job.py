"""Feature extraction from end to end: from a manifest or folder to a feature store."""

import errno
import logging
import math
import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NoReturn

from tqdm import tqdm

from extract.decoding.decoders import Decoders
from extract.decoding.faults import FaultWatch
from extract.decoding.process import STALL_SECONDS
from extract.lengths import count_rows
from extract.preparation import Preparation
from extract.settings import FeatureSettings
from extract.short_clips import warn_if_longer
from extract.trial import require_a_row
from extract.work import Dispatcher, Outcome, Work, provenance
from longact_runtime.cores import usable_cores
from longact_runtime.devices import check_device_name
from stores.clips import Clip
from stores.creation import open_writer
from stores.errors import SettingsError, StoreError, VideoError, listing, require_within
from stores.files import PathName
from stores.location import Location, Where
from stores.manifest import read_clips
from stores.planning import Plan, Slot
from stores.progress import progress_bar
from stores.store import FeatureStore
from stores.tables import refuse
from stores.writer import StoreWriter

MAX_BATCH_SIZE = 1024
IS_A_POINT = "is a point in time, which has no frames. For a timeline, pass --timeline or --whole"

log = logging.getLogger("longact")


@dataclass(frozen=True)
class Extraction:
    """The result of `extract`.

    Attributes:
        extracted: How many clips this call extracted.
        up_to_date: How many clips were in the store already.
        failures: By clip id, the video and why it failed.
        lost_seconds: By clip id, the seconds lost to damage in clips that were still extracted.
    """

    extracted: int
    up_to_date: int
    failures: dict[str, str]
    lost_seconds: dict[str, float]


def extract(
    source: PathName,
    store: Where,
    settings: FeatureSettings | None = None,
    *,
    like: Where | None = None,
    whole: bool = False,
    device: str = "auto",
    batch_size: int | None = None,
    cores: int | None = None,
    stall_seconds: float = STALL_SECONDS,
    cluster: Dispatcher | None = None,
    replace: bool = False,
    redo: PathName | Iterable[PathName] = (),
    progress: bool = True,
) -> Extraction:
    """Extract the clips that a store lacks. A bad video is reported, and the others are finished.

    Args:
        source: A manifest, or a folder of videos.
        store: The store to create or add to: a folder, or an fsspec URL.
        settings: What features to make. An existing store supplies those that are not given, and
            refuses different ones.
        like: Another store, which supplies the settings that are not given.
        whole: Extract each of a manifest's videos once and whole, instead of its spans.
        device: "auto", "cpu", "cuda" or "cuda:N".
        batch_size: Bursts in a batch. By default it suits the device.
        cores: CPU cores to use. By default all.
        stall_seconds: A video fails if its decoder makes no progress for this long.
        cluster: Workers from `start_cluster` that do the work, instead of this process.
        replace: Ignore the store's settings, and empty the store if they differ. Sampling that
            was left to longact is kept while it suits the clips.
        redo: Clips to extract again, by their ids or the paths of their videos or folders.
        progress: Show a progress bar.
    """
    check_device_name(device)
    require_within("batch_size", batch_size, 1, MAX_BATCH_SIZE)
    require_within("stall_seconds", stall_seconds, 1, 1_000_000)
    cores = usable_cores(cores)
    given = settings or FeatureSettings()
    if like is not None:
        given = given.completed_by(FeatureStore(like).spec)
    clips = read_clips(source, whole or bool(given.timeline))
    refuse(Path(source), [f"{clip.id}: {IS_A_POINT}" for clip in clips if clip.is_point])
    names = [redo] if isinstance(redo, str | os.PathLike) else redo
    to_redo = _named_clips(clips, [os.fspath(name) for name in names], source)
    location = Location(store)
    with Decoders(stall_seconds) as decoders, _explaining_a_full_disk(store):
        ready = Preparation(
            given,
            clips,
            location,
            replace=replace,
            device=device,
            batch_size=batch_size,
            cores=cores,
            decoders=None if cluster else decoders,
        )
        spec = ready.spec

        def work() -> Work:
            return Work(
                # Workers have another working folder, and may have no way to download.
                settings=FeatureSettings.like(spec, ready.backbone.weights.absolute()),
                spec=spec,
                store=location,
                device=device,
                batch_size=batch_size,
                stall_seconds=stall_seconds,
            )

        def trial() -> None:
            require_a_row(work(), clips, ready.embedder(), cluster)

        with open_writer(location, spec, ready.map_shape(clips), replace, trial) as writer:
            failed_before = writer.store.ledger.failures
            counting = partial(count_rows, spec, failed_before=failed_before)
            plan = writer.plan(clips, counting, redo=to_redo, before_changes=ready.load_for)
            _announce(plan, writer)
            failures = dict(plan.unreadable)
            if plan.todo:
                waiting, embedder = [slot.clip for slot in plan.todo], ready.embedder()
                if ready.stored and not replace and not given.says_how_to_sample:
                    warn_if_longer(spec, ready.backbone, waiting)
                if cluster:
                    cluster.check_workers(work(), waiting, writer.record_versions)
                else:
                    writer.record_versions(provenance(embedder))
                writer.record_blank(embedder.blank_map)
                unit = "row" if spec.varies_in_length else "clip"
                with progress_bar(len(plan.todo), unit, progress, smoothing=0) as bar:
                    faults = FaultWatch(waiting, failed_before)
                    report = partial(_record, writer, failures, faults, bar)
                    if cluster:
                        cluster.dispatch(work(), plan.todo, report)
                    else:
                        work().do(plan.todo, embedder, cores, report, decoders)
            lost = writer.ledger.lost_seconds
    lost = {clip.id: lost[clip.id] for clip in clips if clip.id in lost}
    if lost:
        losses = [f"{id_}: {seconds:g} s lost" for id_, seconds in lost.items()]
        log.warning(listing("These clips are partly damaged; the damage was skipped:", losses))
    extracted = len(clips) - plan.up_to_date - len(failures)
    return Extraction(extracted, plan.up_to_date, failures, lost)


@contextmanager
def _explaining_a_full_disk(store: Where) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise StoreError(
            f"{store}: the disk is full; make room and repeat the command to resume"
        ) from error


def _named_clips(clips: Sequence[Clip], names: Collection[str], source: object) -> set[Clip]:
    by_id, found = {clip.id: clip for clip in clips}, set()
    real = {video: video.resolve() for video in {clip.video for clip in clips if names}}
    for name in names:
        if name in by_id:
            named = {by_id[name]}
        else:
            path = Path(name).resolve()
            named = {clip for clip in clips if real[clip.video].is_relative_to(path)}
        if not (name and named):
            raise SettingsError(f"{source} has no clip with the id or path '{name}'")
        found |= named
    return found


def _record(
    writer: StoreWriter,
    failures: dict[str, str],
    faults: FaultWatch,
    bar: "tqdm[NoReturn]",
    outcomes: Mapping[Slot, Outcome],
) -> None:
    writer.mark_done({slot: o for slot, o in outcomes.items() if not isinstance(o, VideoError)})
    for slot, cause in outcomes.items():
        if isinstance(cause, VideoError):
            clip = slot.clip
            failures[clip.id] = clip.failure_message(cause)
            writer.mark_failed(slot.row, clip.failure_message(cause))
            bar.set_postfix(failed=len(failures), refresh=False)
            faults.record(clip, cause)
    with bar.get_lock():
        bar.update(len(outcomes))


def _announce(plan: Plan, writer: StoreWriter) -> None:
    if plan.unreadable:
        log.warning(
            listing(
                "These clips cannot be read; the others go ahead:", list(plan.unreadable.values())
            )
        )
    log.info(
        "%d clips are up to date, %d to extract",
        plan.up_to_date,
        len({slot.clip.id for slot in plan.todo}),
    )
    if plan.todo:
        shape, folder = writer.store.row_shape, writer.store.location.folder
        most = tqdm.format_sizeof(len(plan.todo) * math.prod(shape) * 2, "B")
        free = f"; {tqdm.format_sizeof(shutil.disk_usage(folder).free, 'B')} free" if folder else ""
        row = "x".join(map(str, shape))
        log.info(
            "Expected size: up to %s (%s float16 a row, before compression)%s", most, row, free
        )
