"""Commands of stage two."""

from pathlib import Path
from typing import Any

import click

from pipeline.cli.common import (
    ANY_PATH,
    EXISTING,
    FILE,
    device_option,
    json_option,
    show,
    source_argument,
)


def _key_values(_: click.Context, __: click.Parameter, items: tuple[str, ...]) -> dict[str, str]:
    for item in items:
        if "=" not in item:
            raise click.BadParameter(f"'{item}' is not of the form KEY=VALUE")
    return {key.strip(): value for key, _, value in (item.partition("=") for item in items)}


@click.command()
@source_argument
@click.argument("store", type=ANY_PATH)
@click.argument("run", type=ANY_PATH)
@click.option("--head", default="videograph", help="videograph or states.")
@click.option("--preset", help="A named recipe, such as paper.")
@click.option("--rules", type=EXISTING, help="For states: a verb,noun,before,after table.")
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_key_values,
    help="A setting of the head or its recipe, such as epochs=50. Repeatable.",
)
@click.option("--seed", default=0, type=click.IntRange(0, 2**32 - 1))
@device_option
@click.option("--memory-gb", default=4.0, type=click.FloatRange(0), help="For keeping features.")
@click.option("--replace", is_flag=True, help="Discard a finished or different run in RUN.")
def train(rules: Path | None, settings: dict[str, object], **options: Any) -> None:
    """Train a head on stored features.

    The checkpoint is chosen on validation clips. An interrupted run resumes when the command is
    repeated.

    \b
    Example:
      longact train videos features.zarr run --set class_weights=balanced
    """
    from heads.training import train

    run = train(settings=settings | ({"rules": rules} if rules else {}), **options)
    show(run.metrics)


@click.command()
@click.argument("run", type=ANY_PATH)
@click.option("--split", default="test", type=click.Choice(["train", "val", "test", "all"]))
@click.option(
    "--order",
    default="natural",
    type=click.Choice(["natural", "reversed", "random"]),
    help="The order of time.",
)
@click.option("--manifest", type=EXISTING, help="New footage: a manifest or folder.")
@click.option("--store", type=ANY_PATH, help="Its features.  [default: the run's store]")
@click.option("--out", type=ANY_PATH, help="Where to save.  [default: RUN/evaluations/SPLIT]")
@device_option
@json_option
def evaluate(as_json: bool, **options: Any) -> None:
    """Score a run, and save its metrics and each clip's prediction.

    \b
    Examples:
      longact evaluate run --order random
      longact evaluate run --manifest new.csv --store new.zarr
    """
    from heads.evaluation import evaluate

    show(evaluate(**options).metrics, as_json)


@click.command()
@click.argument("run", type=ANY_PATH)
@click.argument("out", type=FILE)
@click.option("--challenge", required=True, type=click.Choice(["epic55", "epic100", "charades"]))
@click.option("--store", type=ANY_PATH, help="The features.  [default: the run's store]")
@device_option
def submission(run: Path, out: Path, challenge: str, store: Path | None, device: str) -> None:
    """Write a run's scores on the test split in a benchmark's official form.

    \b
    Example:
      longact submission run submission.zip --challenge epic55
    """
    from heads.evaluation import assess
    from heads.run import Run
    from pipeline.datasets.submissions import write_submission

    opened = Run(run)
    evaluation = assess(opened, store=store, device=device)
    write_submission(challenge, evaluation, opened.spec, out)
    click.echo(f"{out}: {len(evaluation.entries)} clips", err=True)
