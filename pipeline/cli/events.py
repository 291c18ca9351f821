"""Commands that turn a manifest of events into something to watch or correct."""

from pathlib import Path
from typing import Any

import click

from pipeline.cli.common import EXISTING
from stores.errors import LongactError, listing

NEW_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command()
@click.argument("events", type=EXISTING)
@click.argument("folder", metavar="DIR", type=NEW_FOLDER)
@click.option("--to", "tool", required=True, type=click.Choice(["elan", "label-studio"]))
@click.option("--fps", type=float, help="Label Studio's frame rate.  [default: each video's]")
@click.option("--url", help="Where Label Studio finds the videos' folder.  [default: local files]")
def annotations(folder: Path, **options: Any) -> None:
    """Write events for ELAN or Label Studio, to correct them there.

    EVENTS is a manifest, such as `predict --csv` prints. `longact manifest` reads the result back.

    \b
    Example:
      longact annotations events.csv to-correct --to elan
    """
    from pipeline.annotations.exporting import export_annotations

    click.echo(f"{folder}: {export_annotations(folder=folder, **options)} recordings", err=True)


@click.command()
@click.argument("events", type=EXISTING)
@click.argument("folder", metavar="DIR", type=NEW_FOLDER)
@click.option("--label", "labels", multiple=True, help="Cut only this class. Repeatable.")
@click.option("--pad", default=0.0, help="Seconds to add before and after each event.")
@click.option("--mute", is_flag=True, help="Leave out the sound.")
def cut(folder: Path, **options: Any) -> None:
    """Cut events out as MP4 clips, into a sub-folder for each class.

    EVENTS is a manifest, such as `predict --csv` prints. The clips' paths go to standard output.

    \b
    Example:
      longact cut events.csv clips --label fall --pad 2
    """
    from extract.cutting import cut
    from stores.tables import printable

    done = cut(folder=folder, progress=True, **options)
    for path in done.paths:
        click.echo(printable(str(path)))
    click.echo(f"{folder}: {len(done.paths)} clips", err=True)
    if done.failures:
        raise LongactError(listing("these events could not be cut:", done.failures))
