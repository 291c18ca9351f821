"""Commands that label new videos."""

from typing import Any

import click

from pipeline.cli.common import (
    ANY_PATH,
    EXISTING,
    POSITIVE,
    cores_option,
    device_option,
    json_option,
    region_option,
    show,
    with_option,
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
    "--shortest", default=0.0, type=click.FloatRange(0), help="Leave out events of fewer seconds."
)
@click.option(
    "--class", "classes", multiple=True, help="Give only this class's events. Repeatable."
)
@click.option("--merge/--no-merge", default=True, help="Give events, or each window's own label.")
@click.option("--store", help="Read features from here.  [default: a timeline run's own store]")
@with_option
@click.option(
    "--weights",
    multiple=True,
    type=EXISTING,
    help="A backbone's file, or a folder that holds it. Repeatable.",
)
@region_option
@device_option
@cores_option
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV: a row for each clip or event.")
@click.option("--vtt", "as_vtt", is_flag=True, help="Print one video's events as WebVTT subtitles.")
def predict(as_json: bool, as_csv: bool, as_vtt: bool, **options: Any) -> None:
    """Label videos, folders of videos or the clips of a manifest.

    A timeline run gives the events in each recording, and so does any other run with --window.

    \b
    Examples:
      longact predict run new.mp4
      longact predict run recording.mp4 --window 60 --csv
    """
    from pipeline.prediction import predict

    if as_json + as_csv + as_vtt > 1:
        raise click.UsageError("choose --json or --csv or --vtt")
    found = predict(progress=True, **options)
    if as_json:
        click.echo(found.as_json(), nl=False)
    elif (found.made or found.timelines) and (as_csv or as_vtt):
        click.echo(found.as_csv() if as_csv else found.as_vtt(), nl=False)
    elif found.made or found.timelines:
        click.echo(found.as_text())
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
