"""Commands that extract features, or preview the backbone's input."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from pipeline.cli.common import (
    ANY_PATH,
    EXISTING,
    FILE,
    POOLINGS,
    POSITIVE,
    compute_options,
    region_option,
    source_argument,
)
from pipeline.cluster.compute import ComputeOptions
from stores.errors import LongactError, listing


def feature_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add an option for each field of `FeatureSettings`."""

    @click.option("--backbone", help="xclip and more: see `longact list`.  [default: i3d]")
    @click.option("--weights", type=ANY_PATH, help="The backbone's weights, instead of a download.")
    @click.option("--revision", help="The commit of a model from the hub.  [default: as cached]")
    @click.option("--segments", type=int, help="Segments per clip.  [default: by clip length]")
    @click.option("--grid", type=int, help="Pool each map to N x N.  [default: no pooling]")
    @click.option("--pooling", type=POOLINGS, help="How --grid pools.  [default: max]")
    @click.option("--size", type=int, help="Side of the input square.  [default: the backbone's]")
    @click.option(
        "--squash",
        is_flag=True,
        default=None,
        help="Squash the whole picture instead of cropping it.",
    )
    @region_option
    @click.option("--layer", help="grid or pooled; for VGG, an earlier layer such as relu5_2.")
    @click.option("--stride", type=int, help="A segment every N frames, instead of a fixed count.")
    @click.option("--burst", type=int, help="Frames in a burst.  [default: the backbone's]")
    @click.option("--burst-seconds", type=float, help="Spread a burst's frames over this long.")
    @click.option("--fps", type=float, help="Resample to this frame rate first.")
    @click.option(
        "--timeline",
        is_flag=True,
        default=None,
        help="Features for a timeline: whole videos, three segments a second.",
    )
    @click.option(
        "--fast",
        is_flag=True,
        default=None,
        help="Move bursts to nearby keyframes; lower the precision.",
    )
    @functools.wraps(command)
    def with_options(**options: Any) -> None:
        command(**options)

    return with_options


@click.command()
@source_argument
@click.argument("store")
@feature_options
@click.option("--whole", is_flag=True, help="Extract a manifest's videos, not its spans.")
@compute_options
@click.option("--batch-size", type=POSITIVE, help="Bursts per batch.  [default: by device]")
@click.option("--cores", type=POSITIVE, help="CPU cores to use without workers.  [default: all]")
@click.option(
    "--stall-seconds",
    default=120.0,
    type=float,
    help="Fail a video whose decoder makes no progress for this long.",
)
@click.option("--like", metavar="STORE", help="Take the settings not given from this store.")
@click.option(
    "--redo",
    multiple=True,
    metavar="ID|PATH",
    help="Extract a clip, video or folder of videos again. Repeatable.",
)
@click.option(
    "--replace", is_flag=True, help="Ignore STORE's settings, and empty it if they differ."
)
def extract(source: Path, store: str, compute: ComputeOptions, **options: Any) -> None:
    """Turn clips into features in a Zarr store.

    A rerun extracts only the clips that are new, changed or unfinished, and takes the store's own
    settings for the options that are not given. If a video fails, it is reported, the rest are
    finished, and the exit status is 1.

    \b
    Examples:
      longact extract videos features.zarr
      longact extract videos timeline.zarr --timeline
    """
    from extract.job import extract
    from extract.settings import FeatureSettings

    job_options = {
        name: options.pop(name)
        for name in ("like", "whole", "batch_size", "cores", "stall_seconds", "redo", "replace")
    }
    with ExitStack() as stack:
        if compute.is_cluster:
            from pipeline.cluster.extraction import start_cluster

            job_options["cluster"] = stack.enter_context(start_cluster(compute))
        done = extract(
            source, store, FeatureSettings(**options), device=compute.device, **job_options
        )
    counts = (
        f"{done.extracted} extracted, {done.up_to_date} up to date, {len(done.failures)} failed"
    )
    click.echo(f"{store}: {counts}", err=True)
    if done.failures:
        heading = f"these clips failed (`longact info {store}` keeps the list):"
        raise LongactError(listing(heading, sorted(done.failures.values())))


@click.command()
@click.argument("source", metavar="VIDEO|MANIFEST|FOLDER", type=EXISTING)
@click.argument("out", type=FILE)
@click.option("--clip", "clip_id", metavar="ID", help="The clip to show.  [default: the first]")
@click.option("--store", help="Take the settings that are not given from this store.")
@feature_options
def preview(
    source: Path, out: Path, clip_id: str | None, store: str | None, **options: Any
) -> None:
    """Save a contact sheet of what the backbone sees of a clip.

    \b
    Examples:
      longact preview videos/tea/0.mp4 sheet.png --region 0.5,0,0.5,1
      longact preview videos sheet.png --clip tea/0.mp4 --store features.zarr
    """
    from extract.preview import preview
    from extract.settings import FeatureSettings

    clip = preview(source, out, FeatureSettings(**options), clip_id=clip_id, store=store)
    click.echo(f"{out}: shows {clip.id}", err=True)
