"""The command that writes manifests."""

from pathlib import Path

import click

from pipeline.cli.common import EXISTING, FILE, FOLDER, dataset_option


@click.command()
@click.argument("source", type=EXISTING)
@click.argument("out", type=FILE)
@dataset_option
@click.option("--videos", type=FOLDER, help="The data set's videos.  [default: SOURCE]")
@click.option("--split", help="For Breakfast: paper (the default), s1, s2, s3 or s4.")
@click.option("--replace", is_flag=True, help="Overwrite an OUT that has other content.")
def manifest(
    source: Path,
    out: Path,
    dataset: str | None,
    videos: Path | None,
    split: str | None,
    replace: bool,
) -> None:
    """List the clips of a folder, table or data set as CSV.

    With --dataset, SOURCE is the folder of annotations.

    \b
    Examples:
      longact manifest videos manifest.csv
      longact manifest annotations epic.csv --dataset epic55 --videos EPIC/videos
    """
    from pipeline.datasets import read_dataset
    from stores.manifest import read_manifest, write_manifest

    if dataset is None and (videos or split):
        raise click.UsageError("--videos and --split go with --dataset")
    if out.resolve() == source.resolve():
        raise click.UsageError("OUT is SOURCE, whose other columns would be lost")
    listed = read_dataset(dataset, source, videos, split) if dataset else read_manifest(source)
    write_manifest(listed, out, replace=replace)
    click.echo(f"{out}: {len(listed.entries)} clips", err=True)
