"""Stage one from end to end: a manifest or folder into a feature store."""

import logging
import math
import shutil
from dataclasses import dataclass
from importlib.metadata import version
from os import PathLike
from pathlib import Path

import av
import torch
from tqdm import tqdm

from extract.bursts import ClipFeatures, Result
from extract.decoding.process import STALL_SECONDS
from extract.embedding import Embedder
from extract.engine import embed_clips
from extract.settings import FeatureSettings
from stores.clips import Clip
from stores.errors import listing
from stores.manifest import read_clips
from stores.writer import open_writer

log = logging.getLogger("longact")


@dataclass(frozen=True)
class Extraction:
    extracted: int
    up_to_date: int
    failures: dict[str, str]
    """By clip id: the video and the cause."""


def extract(
    source: str | PathLike[str],
    store: str | PathLike[str],
    settings: FeatureSettings | None = None,
    *,
    device: str = "auto",
    batch_size: int | None = None,
    cores: int | None = None,
    stall_seconds: float = STALL_SECONDS,
    replace: bool = False,
    progress: bool = True,
) -> Extraction:
    """Extract the clips that `store` lacks. A bad video is reported and the rest are finished.

    A store made with other settings is refused, or emptied first if `replace` is set.
    """
    clips = read_clips(source)
    backbone, spec = (settings or FeatureSettings()).load()
    embedder = Embedder(backbone.network, spec, device, batch_size)
    path = Path(store)
    with open_writer(path, spec, embedder.map_shape, _provenance(embedder), replace) as writer:
        plan = writer.plan(clips)
        failures = {clip.id: _blame(clip, cause) for clip, cause in plan.unreadable.items()}
        if failures:
            log.warning(listing("These videos cannot be opened:", list(failures.values())))
        log.info("%d clips are up to date, %d to extract", len(plan.current), len(plan.todo))
        if plan.todo:
            _announce_size(path, len(plan.todo), (spec.segments, *embedder.map_shape))
        bar = tqdm(
            total=len(plan.todo), unit="clip", smoothing=0, disable=not (progress and plan.todo)
        )

        def record(result: Result) -> None:
            clip = result.clip
            if isinstance(result, ClipFeatures):
                writer.write(clip.id, result.features, result.times)
            else:
                failures[clip.id] = _blame(clip, result.cause)
                writer.fail(clip.id, failures[clip.id])
                bar.set_postfix(failed=len(failures), refresh=False)
            with bar.get_lock():
                bar.update()

        with bar:
            embed_clips(plan.todo, embedder, record, cores, stall_seconds)
    return Extraction(len(clips) - len(plan.current) - len(failures), len(plan.current), failures)


def _blame(clip: Clip, cause: str) -> str:
    return f"{clip.video}{clip.span}: {cause}"


def _announce_size(store: Path, clips: int, row_shape: tuple[int, ...]) -> None:
    most, free = (
        tqdm.format_sizeof(size, "B")
        for size in (clips * math.prod(row_shape) * 2, shutil.disk_usage(store).free)
    )
    shape = "x".join(map(str, row_shape))
    log.info(
        "Expected size: up to %s (%s float16 a clip, before compression); %s free",
        most,
        shape,
        free,
    )


def _provenance(embedder: Embedder) -> dict[str, str]:
    """Recorded and never compared, so that work can move between machines."""
    return {
        **{package: version(package) for package in ("longact", "torch", "av", "zarr")},
        "ffmpeg": av.ffmpeg_version_info,
        "device": torch.cuda.get_device_name(embedder.device) if embedder.on_gpu else "cpu",
        "precision": str(embedder.dtype).removeprefix("torch."),
    }
