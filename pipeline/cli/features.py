"""Commands of stage one, and those that look at its stores."""

from pathlib import Path
from typing import Any

import click

from pipeline.cli.common import (
    ANY_PATH,
    POSITIVE,
    device_option,
    json_option,
    show,
    source_argument,
)
from stores.errors import LongactError, listing


@click.command()
@source_argument
@click.argument("store", type=ANY_PATH)
@click.option("--backbone", default="i3d", help="i3d, i3d-r50-imagenet, vgg16_bn or timm/NAME.")
@click.option("--weights", type=ANY_PATH, help="The backbone's weights, instead of a download.")
@click.option("--segments", type=int, help="Positions stored a clip.  [default: 64; keyframes: 15]")
@click.option("--grid", type=int, help="Max-pool each map to N x N.  [default: keep it whole]")
@click.option("--size", type=int, help="Side of the input square.  [default: the backbone's]")
@click.option("--squash", is_flag=True, help="Squash the whole picture instead of cropping it.")
@click.option("--layer", help="For VGG, an earlier layer such as relu5_2.")
@device_option
@click.option("--batch-size", type=POSITIVE, help="Bursts a batch.  [default: by device]")
@click.option("--cores", type=POSITIVE, help="CPU cores to use.  [default: all]")
@click.option("--replace", is_flag=True, help="Empty STORE first if it has other settings.")
def extract(
    source: Path,
    store: Path,
    device: str,
    batch_size: int | None,
    cores: int | None,
    replace: bool,
    **settings: Any,
) -> None:
    """Turn clips into features in a Zarr store.

    A rerun extracts only the clips that are new, changed or unfinished. A bad video is named,
    the rest are finished, and the exit status is 1.

    \b
    Example:
      longact extract videos features.zarr
    """
    from extract.job import extract
    from extract.settings import FeatureSettings

    done = extract(
        source,
        store,
        FeatureSettings(**settings),
        device=device,
        batch_size=batch_size,
        cores=cores,
        replace=replace,
    )
    counts = (
        f"{done.extracted} extracted, {done.up_to_date} up to date, {len(done.failures)} failed"
    )
    click.echo(f"{store}: {counts}", err=True)
    if done.failures:
        heading = f"these clips failed (`longact info {store}` keeps the list):"
        raise LongactError(listing(heading, sorted(done.failures.values())))


@click.command()
@click.argument("store", type=ANY_PATH)
@json_option
def info(store: Path, as_json: bool) -> None:
    """Describe a store: its clips, size, settings and failures.

    \b
    Example:
      longact info features.zarr
    """
    from tqdm import tqdm

    from stores.store import FeatureStore

    record = FeatureStore(store).describe()
    if not as_json:
        record["shape"] = "x".join(map(str, record["shape"]))
        record["written_with"] = dict(record["written_with"][-1])
        for size in ("bytes_on_disk", "bytes_uncompressed"):
            record[size] = tqdm.format_sizeof(record[size], "B")
    show(record, as_json)
