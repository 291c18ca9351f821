"""Arguments, options and output that several commands share."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click

EXISTING = click.Path(exists=True, path_type=Path)
ANY_PATH = click.Path(path_type=Path)
FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
POSITIVE = click.IntRange(min=1)

source_argument = click.argument("source", metavar="MANIFEST|FOLDER", type=EXISTING)
device_option = click.option("--device", default="auto", help="auto, cpu, cuda or cuda:N.")
dataset_option = click.option(
    "--dataset",
    help="breakfast, breakfast-actions, charades, epic55, epic100 or epic55-videos.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON alone.")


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
