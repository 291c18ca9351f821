"""Stage one from end to end: a manifest or folder into a feature store."""

import errno
import logging
import math
import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from dataclasses import replace as with_fields
from functools import partial
from os import PathLike
from pathlib import Path
from typing import NoReturn

import joblib
from tqdm import tqdm

from extract.decoding.faults import FaultWatch
from extract.decoding.process import STALL_SECONDS
from extract.embedding import Embedder
from extract.lengths import count_rows
from extract.settings import FeatureSettings
from extract.trial import require_a_row
from extract.work import Dispatcher, Outcome, Work, provenance
from stores.clips import Clip
from stores.creation import open_writer
from stores.errors import SettingsError, StoreError, VideoError, listing, require_within
from stores.location import Location, Where
from stores.manifest import read_clips
from stores.planning import Plan
from stores.store import stored_spec
from stores.writer import StoreWriter

MOST_BATCH_SIZE = 1024

log = logging.getLogger("longact")


@dataclass(frozen=True)
class Extraction:
    extracted: int
    up_to_date: int
    failures: dict[str, str]
    """By clip id: the video and the cause."""
    lost_seconds: dict[str, float]
    """By clip id, for those that were extracted in spite of damage, now or before."""


def extract(
    source: str | PathLike[str],
    store: Where,
    settings: FeatureSettings | None = None,
    *,
    device: str = "auto",
    batch_size: int | None = None,
    cores: int | None = None,
    stall_seconds: float = STALL_SECONDS,
    cluster: Dispatcher | None = None,
    replace: bool = False,
    redo: Collection[str] = (),
    progress: bool = True,
) -> Extraction:
    """Extract the clips that `store` lacks. A bad video is reported and the rest are finished.

    An existing store supplies the settings that are not given, and refuses different ones. With
    `replace` it supplies none, and is emptied if it differs. `redo` names clips to extract again,
    by their ids or by the paths of their videos or folders.
    """
    require_within("batch_size", batch_size, 1, MOST_BATCH_SIZE)
    require_within("stall_seconds", stall_seconds, 1, 1_000_000)
    require_within("cores", cores, 1, math.inf)
    if cores and cores > joblib.cpu_count():
        cores = joblib.cpu_count()
        log.warning("Using %d cores, which is all that there are", cores)
    clips, settings = read_clips(source), settings or FeatureSettings()
    to_redo = _named_clips(clips, redo, source)
    if not replace:
        settings = settings.completed_by(stored_spec(store))
    backbone, spec = settings.load()
    embedder = Embedder(backbone, spec, "cpu" if cluster else device, batch_size)
    work = Work(
        # Workers have another working folder, and may have no way to download.
        settings=with_fields(settings, weights=backbone.weights.absolute()),
        spec=spec,
        store=Location(store),
        device=device,
        batch_size=batch_size,
        stall_seconds=stall_seconds,
    )
    trial = partial(require_a_row, work, clips, embedder, cluster)
    try:
        with open_writer(store, spec, embedder.map_shape, replace, trial) as writer:
            failed_before = writer.store.ledger.failures
            counting = partial(count_rows, spec, failed_before=failed_before)
            plan = writer.plan(clips, counting, redo=to_redo)
            _announce(plan, writer)
            failures = dict(plan.unreadable)
            if plan.todo:
                for made_with in (
                    cluster.survey(work, plan.todo) if cluster else [provenance(embedder)]
                ):
                    writer.note(made_with)
                unit = "row" if spec.varies_in_length else "clip"
                with tqdm(
                    total=len(plan.todo), unit=unit, smoothing=0, disable=not progress
                ) as bar:
                    faults = FaultWatch(plan.todo, failed_before)
                    report = partial(_record, writer, plan, failures, faults, bar)
                    if cluster:
                        cluster.dispatch(work, plan.todo, report)
                    else:
                        work.do(plan.todo, embedder, cores, report)
            lost = writer.ledger.lost_seconds
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise StoreError(
            f"{store}: the disk is full; make room and repeat the command to resume"
        ) from error
    lost = {clip.id: lost[clip.id] for clip in clips if clip.id in lost}
    if lost:
        losses = [f"{id_}: {seconds:g} s lost" for id_, seconds in lost.items()]
        log.warning(listing("These clips are damaged in part; their features avoid it:", losses))
    extracted = len(clips) - plan.up_to_date - len(failures)
    return Extraction(extracted, plan.up_to_date, failures, lost)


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
    plan: Plan,
    failures: dict[str, str],
    faults: FaultWatch,
    bar: "tqdm[NoReturn]",
    outcomes: Mapping[Clip, Outcome],
) -> None:
    writer.mark_done(
        {plan.todo[c]: o for c, o in outcomes.items() if not isinstance(o, VideoError)}
    )
    for clip, cause in outcomes.items():
        if isinstance(cause, VideoError):
            failures[clip.id] = clip.blame(cause)
            writer.mark_failed(plan.todo[clip].row, clip.blame(cause))
            bar.set_postfix(failed=len(failures), refresh=False)
            faults.see(clip, cause)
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
        "%d clips are up to date, %d to extract", plan.up_to_date, len({c.id for c in plan.todo})
    )
    if plan.todo:
        shape, folder = writer.store.row_shape, writer.store.location.folder
        most = tqdm.format_sizeof(len(plan.todo) * math.prod(shape) * 2, "B")
        free = f"; {tqdm.format_sizeof(shutil.disk_usage(folder).free, 'B')} free" if folder else ""
        row = "x".join(map(str, shape))
        log.info(
            "Expected size: up to %s (%s float16 a row, before compression)%s", most, row, free
        )
