"""Commands that look after feature stores."""

from pathlib import Path
from typing import Any

import click

from pipeline.cli.common import ANY_PATH, EXISTING, FOLDER, POOLINGS, json_option, show
from stores.errors import LongactError, listing

LAYOUTS = click.Choice(["TxC", "CxT"])


@click.command()
@click.argument("store")
@json_option
def info(store: str, as_json: bool) -> None:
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
        record["written_with"] = dict(*record["written_with"][-1:])
        for size in ("bytes_on_disk", "bytes_uncompressed"):
            record[size] = tqdm.format_sizeof(record[size], "B")
    show(record, as_json)


@click.command()
@click.argument("store")
def verify(store: str) -> None:
    """Read every row, and mark damaged ones to be extracted again.

    \b
    Example:
      longact verify features.zarr
    """
    from stores.verification import verify

    found = verify(store)
    if found.damage:
        heading = f"{store} is damaged; `longact extract` will redo these:"
        raise LongactError(listing(heading, found.damage))
    click.echo(f"{store}: all {found.rows_read} finished rows are sound")


@click.command()
@click.argument("sources", metavar="MANIFEST|FOLDER...", nargs=-1, required=True, type=EXISTING)
@click.argument("store")
@click.option("--dry-run", is_flag=True, help="Only list what would be removed.")
def prune(sources: tuple[Path, ...], store: str, dry_run: bool) -> None:
    """Remove the clips that none of the manifests or folders lists.

    Name every manifest that shares the store. The removed ids go to standard output.

    \b
    Example:
      longact prune videos features.zarr
    """
    from stores.pruning import prune

    removed = prune(sources, store, dry_run=dry_run)
    for id_ in removed:
        click.echo(id_)
    click.echo(f"{store}: {len(removed)} clips {'would be ' * dry_run}removed", err=True)


@click.command()
@click.argument("where", metavar="STORE")
@click.argument("folder", metavar="DIR", type=ANY_PATH)
@click.option(
    "--layout",
    default="TxC",
    type=LAYOUTS,
    help="TxC for ActionFormer and OpenTAD; CxT, with a column for each frame, for MS-TCN.",
)
@click.option("--pooling", type=POOLINGS, help="How to pool over space.  [default: the store's]")
@click.option("--manifest", type=EXISTING, help="Also write these events, with their splits.")
def export(folder: Path, manifest: Path | None, **options: Any) -> None:
    """Write a .npy for each clip, for other tools.

    With --manifest, DIR gets all that ActionFormer needs, or MS-TCN with --layout CxT.

    \b
    Examples:
      longact export features.zarr exported
      longact export features.zarr data/mine --manifest events.csv --layout CxT
    """
    if manifest:
        from pipeline.annotations.dataset_export import export_dataset

        count = export_dataset(manifest, folder=folder, **options)
    else:
        from stores.exchange import export_features

        count = export_features(folder=folder, **options)
    click.echo(f"{folder}: {count} clips", err=True)


@click.command("import")
@click.argument("folder", metavar="DIR", type=FOLDER)
@click.argument("where", metavar="STORE")
@click.option(
    "--layout", type=LAYOUTS, help="The arrays' axes.  [default: inferred from the shapes]"
)
@click.option("--step-seconds", type=float, help="Seconds between segments.  [default: 1]")
@click.option(
    "--source",
    metavar="NAME",
    help="What made the features. Imports that share a NAME count as compatible.",
)
@click.option("--replace", "replace_store", is_flag=True, help="Empty STORE first if it differs.")
def import_(where: str, **options: Any) -> None:
    """Make a store from .npy files, to train without videos.

    \b
    Example:
      longact import exported imported.zarr
    """
    from stores.exchange import import_features

    click.echo(f"{where}: {import_features(where=where, **options)} clips", err=True)
