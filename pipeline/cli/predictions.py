"""Commands that label new videos."""

import json
from typing import Any

import click

from pipeline.cli.common import (
    ANY_PATH,
    EXISTING,
    POSITIVE,
    device_option,
    json_option,
    region_option,
    show,
)
from stores.errors import LongactError, listing

SECONDS = click.FloatRange(0, min_open=True)


@click.command()
@click.argument("run", type=ANY_PATH)
@click.argument("inputs", metavar="VIDEO...", nargs=-1, required=True, type=ANY_PATH)
@click.option("--window", type=SECONDS, help="Slide a window of this many seconds.")
@click.option("--step", type=SECONDS, help="Seconds between windows.  [default: half a window]")
@click.option(
    "--threshold",
    multiple=True,
    metavar="[CLASS=]SCORE",
    help="The least score at which a class is predicted; the report helps to choose. Repeatable.",
)
@click.option(
    "--weights",
    multiple=True,
    type=EXISTING,
    help="A backbone's file, or a folder that holds it. Repeatable.",
)
@region_option
@device_option
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV with every class's score.")
def predict(as_json: bool, as_csv: bool, **options: Any) -> None:
    """Label videos, folders of videos or the clips of a manifest.

    \b
    Examples:
      longact predict run new.mp4
      longact predict run recording.mp4 --window 60 --csv
    """
    from pipeline.prediction import predict

    if as_json and as_csv:
        raise click.UsageError("choose --json or --csv")
    found = predict(progress=True, **options)
    if as_json:
        click.echo(json.dumps([prediction.as_dict() for prediction in found.made], indent=2))
    elif found.made:
        click.echo(found.as_csv() if as_csv else found.as_text(), nl=not as_csv)
    if found.failures:
        raise LongactError(listing("these clips failed:", found.failures))


@click.command()
@click.argument("video", type=EXISTING)
@click.option("--weights", type=EXISTING, help="I3D's weights, instead of a download.")
@click.option("--top", default=5, type=POSITIVE)
@device_option
@json_option
def kinetics(top: int, as_json: bool, **options: Any) -> None:
    """Print a video's top Kinetics classes, as a check of I3D.

    \b
    Example:
      longact kinetics new.mp4
    """
    from extract.kinetics import kinetics_scores

    show(dict(list(kinetics_scores(**options).items())[:top]), as_json)
