"""The command that writes manifests."""

from pathlib import Path
from typing import Any

import click

from pipeline.cli.common import EXISTING, FILE, FOLDER, dataset_option


@click.command()
@click.argument("source", type=EXISTING)
@click.argument("out", type=FILE)
@dataset_option
@click.option(
    "--from",
    "tool",
    type=click.Choice(["boris", "elan", "label-studio", "activitynet", "ms-tcn"]),
    help="The tool whose annotations SOURCE holds.  [default: detected]",
)
@click.option("--videos", type=FOLDER, help="Where to look for the annotated videos.")
@click.option(
    "--split", help="For Breakfast: paper, s1, s2, s3 or s4. For MS-TCN: the bundles' number."
)
@click.option(
    "--tier",
    "--subject",
    "--annotator",
    "tracks",
    metavar="NAME",
    multiple=True,
    help="Read only this tier of ELAN, subject of BORIS or annotator of Label Studio. Repeatable.",
)
@click.option("--prefix", is_flag=True, help="Put the tier's or subject's name before each label.")
@click.option(
    "--fps", type=float, help="The frameRate of a Label Studio project, or MS-TCN's lines a second."
)
@click.option("--replace", is_flag=True, help="Overwrite an OUT that has other content.")
def manifest(
    source: Path,
    out: Path,
    dataset: str | None,
    tool: str | None,
    videos: Path | None,
    split: str | None,
    replace: bool,
    **for_tools: Any,
) -> None:
    """List the clips of a folder, table or data set, or annotated events, as CSV.

    SOURCE may be what BORIS, ELAN or Label Studio saved, ActivityNet's JSON or MS-TCN's folder.
    With --dataset, it is the data set's folder of annotations.

    \b
    Examples:
      longact manifest videos manifest.csv
      longact manifest session.eaf events.csv --tier gestures --videos recordings
      longact manifest annotations epic.csv --dataset epic55 --videos EPIC/videos
    """
    from pipeline.annotations.importing import detect_tool, import_annotations
    from pipeline.datasets import read_dataset
    from stores.manifest import read_manifest, write_manifest

    if dataset and tool:
        raise click.UsageError("choose --dataset or --from")
    if out.resolve() == source.resolve():
        raise click.UsageError("OUT is SOURCE, whose other columns would be lost")
    if not dataset and (tool := tool or detect_tool(source)):
        options = {"videos": videos, "split": split, "replace": replace, **for_tools}
        click.echo(f"{out}: {import_annotations(source, out, tool, **options)} events", err=True)
        return
    if any(for_tools.values()):
        raise click.UsageError("--tier, --prefix and --fps go with --from")
    if dataset is None and (videos or split):
        raise click.UsageError("--videos and --split go with --dataset or --from")
    if dataset:
        listed = read_dataset(dataset, source, videos, split)
    else:
        listed = read_manifest(source, may_be_empty=True)
    write_manifest(listed, out, replace=replace)
    click.echo(f"{out}: {len(listed.entries)} clips", err=True)
