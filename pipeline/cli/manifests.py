"""Commands that write manifests."""

from pathlib import Path

import click

from pipeline.cli.common import EXISTING


@click.command()
@click.argument("source", type=EXISTING)
@click.argument("out", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--replace", is_flag=True, help="Overwrite an OUT that has other content.")
def manifest(source: Path, out: Path, replace: bool) -> None:
    """List the clips of a folder in a CSV manifest.

    \b
    Example:
      longact manifest videos manifest.csv
    """
    from stores.manifest import read_manifest, write_manifest

    listed = read_manifest(source)
    write_manifest(listed, out, replace=replace)
    click.echo(f"{out}: {len(listed.entries)} clips", err=True)
