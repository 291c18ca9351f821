"""Commands that work on many runs."""

from pathlib import Path
from typing import Any

import click

from pipeline.cli.common import (
    ANY_PATH,
    EXISTING,
    FILE,
    FOLDER,
    ORDERS,
    POSITIVE,
    compute_options,
    cores_option,
    device_option,
    key_values,
    set_option,
    skip_missing_option,
    source_argument,
    with_option,
)
from pipeline.cluster.compute import ComputeOptions


@click.command()
@source_argument
@click.argument("store")
@click.argument("out", type=ANY_PATH)
@with_option
@click.option(
    "--head",
    "heads",
    multiple=True,
    default=["videograph"],
    help="NAME or NAME:PRESET. Repeatable.",
)
@set_option
@click.option(
    "--vary",
    multiple=True,
    metavar="KEY=A,B",
    callback=key_values,
    help="Values to try. Repeatable.",
)
@click.option("--seeds", default=3, type=POSITIVE, help="How many seeds to train with.")
@click.option("--folds", type=click.IntRange(2), help="Cross-validate, keeping groups together.")
@click.option(
    "--order",
    "orders",
    multiple=True,
    default=["natural"],
    type=ORDERS,
    help="The order of the segments in evaluation. Repeatable.",
)
@click.option("--split", default="test", type=click.Choice(["val", "test"]))
@click.option(
    "--paper", metavar="DATASET", help="Show this data set's published results beside yours."
)
@compute_options
@skip_missing_option
@click.option("--replace", is_flag=True, help="Discard runs in OUT whose settings or code differ.")
def sweep(vary: dict[str, str], compute: ComputeOptions, **options: Any) -> None:
    """Train and score several heads, settings, seeds or folds.

    \b
    Example:
      longact sweep videos features.zarr sweep --head pooling --head videograph --folds 5
    """
    from pipeline.experiments.results import as_markdown
    from pipeline.experiments.sweep import sweep

    values = {key: text.split(",") for key, text in vary.items()}
    click.echo(as_markdown(sweep(vary=values, place=compute, **options)))


@click.command()
@click.argument("folder", type=FOLDER)
@click.option(
    "--out", type=ANY_PATH, help="Also save tables.md, results.csv and metrics.json here."
)
def table(folder: Path, out: Path | None) -> None:
    """Print the results of a sweep, or of a folder of sweeps.

    \b
    Example:
      longact table sweep
    """
    from pipeline.experiments.results import gather_tables

    click.echo(gather_tables(folder, out))


@click.command()
@click.argument("runs", metavar="RUN|PREDICTION...", nargs=-1, required=True, type=EXISTING)
@click.option("--out", default="report.html", type=FILE)
@click.option("--truth", type=EXISTING, help="The annotated spans to compare a prediction with.")
@click.option(
    "--videos",
    default="auto",
    type=click.Choice(["auto", "copy", "none"]),
    help="For timelines: copy only the videos that a browser cannot play, all, or show none.",
)
@click.option("--store", help="The runs' features.  [default: each run's own store]")
@with_option
@device_option
@cores_option
def report(runs: tuple[Path, ...], out: Path, **options: Any) -> None:
    """Show what runs or sweeps learned, or what was predicted, on one offline page.

    A PREDICTION is a file that holds what `predict --json` or `predict --csv` printed.

    \b
    Examples:
      longact report run --out report.html
      longact report events.csv --truth spans.csv
    """
    from pipeline.report import write_report

    write_report(runs, out, **options)
    click.echo(f"Wrote {out}", err=True)
