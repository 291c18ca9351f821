"""Arguments, options and output that several commands share."""

import functools
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import click

from pipeline.cluster.compute import QUEUES, ComputeOptions

EXISTING = click.Path(exists=True, path_type=Path)
ANY_PATH = click.Path(path_type=Path)
FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
ORDERS = click.Choice(["natural", "reversed", "random"])
POOLINGS = click.Choice(["max", "mean"])
POSITIVE = click.IntRange(min=1)

source_argument = click.argument("source", metavar="MANIFEST|FOLDER", type=EXISTING)
device_option = click.option("--device", default="auto", help="auto, cpu, cuda or cuda:N.")
cores_option = click.option("--cores", type=POSITIVE, help="CPU cores to use.  [default: all]")
dataset_option = click.option(
    "--dataset",
    help="breakfast, breakfast-actions, breakfast-segmentation, charades, epic55, epic100 or "
    "epic55-videos.",
)
skip_missing_option = click.option(
    "--skip-missing", is_flag=True, help="Leave out clips that the store lacks."
)
region_option = click.option(
    "--region",
    metavar="LEFT,TOP,WIDTH,HEIGHT",
    help="The part of the picture to use, in pixels or in fractions such as 0.5,0,0.5,1.",
)
with_option = click.option(
    "--with",
    "with_stores",
    multiple=True,
    metavar="STORE",
    help="A further store of the same clips, whose features are joined on. Repeatable.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print only JSON.")


def key_values(_: click.Context, __: click.Parameter, items: tuple[str, ...]) -> dict[str, str]:
    for item in items:
        if "=" not in item:
            raise click.BadParameter(f"'{item}' is not of the form KEY=VALUE")
    return {key.strip(): value for key, _, value in (item.partition("=") for item in items)}


set_option = click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    callback=key_values,
    help="A setting of the head or its recipe, such as epochs=50. Repeatable.",
)


def compute_options(command: Callable[..., None]) -> Callable[..., None]:
    """Options that say where work runs. The command receives them as one `compute`."""

    @click.option("--device", help="auto, cpu, cuda or cuda:N.  [default: auto]")
    @click.option("--workers", type=click.IntRange(0), help="Start this many dask workers.")
    @click.option("--scheduler", metavar="ADDRESS", help="Use a running dask scheduler.")
    @click.option(
        "--queue", type=click.Choice(list(QUEUES)), help="Start the workers as batch jobs."
    )
    @click.option(
        "--place", "params", type=EXISTING, help="Read the four options above from a params.yaml."
    )
    @functools.wraps(command)
    def with_options(params: Path | None, **options: Any) -> None:
        chosen = {name: options.pop(name) for name in ("device", "workers", "scheduler", "queue")}
        command(compute=ComputeOptions.chosen(params, **chosen), **options)

    return with_options


def show(record: Mapping[str, Any], as_json: bool = False) -> None:
    click.echo(json.dumps(record, indent=2) if as_json else "\n".join(_lines(record)))


def _lines(record: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    width = max((len(name) for name in record), default=0)
    for name, value in record.items():
        if isinstance(value, Mapping):
            if value:
                yield indent + name
                yield from _lines(value, indent + "  ")
        else:
            text = f"{value:.4f}" if isinstance(value, float) else value
            yield f"{indent}{name:{width}}  {text}"
