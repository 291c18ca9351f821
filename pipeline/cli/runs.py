"""Commands that train a head and score the run."""

from pathlib import Path
from typing import Any

import click

from pipeline.cli.common import (
    ANY_PATH,
    EXISTING,
    FILE,
    ORDERS,
    cores_option,
    device_option,
    json_option,
    set_option,
    show,
    skip_missing_option,
    source_argument,
    with_option,
)
from pipeline.cli.metrics import show_metrics

LEVEL = click.IntRange(0, 5)


@click.command()
@source_argument
@click.argument("store")
@click.argument("run", type=ANY_PATH)
@with_option
@click.option("--head", default="videograph", help="timeline, states and more: see `longact list`.")
@click.option("--preset", help="A named recipe, such as paper.")
@click.option("--rules", type=EXISTING, help="For --head states: a verb,noun,before,after table.")
@set_option
@click.option(
    "--all", "all_clips", is_flag=True, help="Learn from every labelled clip, and test on none."
)
@click.option("--seed", default=0, type=click.IntRange(0, 2**32 - 1))
@device_option
@cores_option
@click.option(
    "--memory-gb", default=4.0, type=click.FloatRange(0), help="Memory for caching features."
)
@skip_missing_option
@click.option("--replace", is_flag=True, help="Discard a finished or different run in RUN.")
def train(rules: Path | None, settings: dict[str, object], **options: Any) -> None:
    """Train a head on stored features.

    It prints the scores on the validation clips. An interrupted run resumes when the command is
    repeated.

    \b
    Example:
      longact train videos features.zarr run --set class_weights=balanced
    """
    from heads.training import train

    run = train(settings=settings | ({"rules": rules} if rules else {}), **options)
    if run.metrics.keys() > {"split", "epoch"}:
        show_metrics(run.metrics)
    else:  # there was no validation, so there is no score to show yet
        click.echo(f"{run.folder}: trained for {run.metrics['epoch']} epochs", err=True)


@click.command()
@click.argument("run", type=ANY_PATH)
@click.option("--split", default="test", type=click.Choice(["train", "val", "test", "all"]))
@click.option(
    "--order",
    default="natural",
    type=ORDERS,
    help="The order in which the head sees the segments.",
)
@click.option("--manifest", type=EXISTING, help="New footage: a manifest or folder.")
@click.option("--store", help="The clips' features.  [default: the run's store]")
@with_option
@click.option("--out", type=ANY_PATH, help="Where to save.  [default: RUN/evaluations/SPLIT]")
@skip_missing_option
@device_option
@cores_option
@json_option
def evaluate(as_json: bool, **options: Any) -> None:
    """Score a run, and save its metrics and each clip's prediction.

    \b
    Examples:
      longact evaluate run --order random
      longact evaluate run --manifest new.csv --store new.zarr
    """
    from heads.evaluation import evaluate

    evaluation = evaluate(**options)
    table = evaluation.task.predictions_file
    click.echo(f"Saved metrics.json and {table} in {evaluation.saved_in}", err=True)
    if as_json:
        show(evaluation.metrics, as_json)
    else:
        show_metrics(evaluation.metrics)


@click.command()
@click.argument("run", type=ANY_PATH)
@click.argument("out", type=FILE)
@click.option("--challenge", required=True, type=click.Choice(["epic55", "epic100", "charades"]))
@click.option("--store", help="The features.  [default: the run's store]")
@with_option
@click.option("--sls-pt", type=LEVEL, help="EPIC-100's pre-training level.  [default: by backbone]")
@click.option("--sls-tl", type=LEVEL, help="EPIC-100's training labels level.  [default: 3]")
@click.option("--sls-td", type=LEVEL, help="EPIC-100's training data level.  [default: 3]")
@device_option
def submission(out: Path, **options: Any) -> None:
    """Write a run's test scores in a benchmark's official form.

    \b
    Example:
      longact submission run submission.zip --challenge epic55
    """
    from pipeline.datasets.submissions import write_submission

    levels = {name: options.pop(name) for name in ("sls_pt", "sls_tl", "sls_td")}
    given = {name: level for name, level in levels.items() if level is not None}
    count = write_submission(out=out, supervision=given, **options)
    click.echo(f"{out}: {count} clips", err=True)
