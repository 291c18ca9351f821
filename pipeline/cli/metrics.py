"""Printing metrics for a person to read."""

from collections.abc import Mapping, Sequence
from typing import Any

import click

from pipeline.cli.common import show

MAX_CLASSES = 50


def show_metrics(metrics: Mapping[str, Any]) -> None:
    """Each score with its interval and baseline, then each class's results, then any cautions."""
    record = dict(metrics)
    intervals, baseline = record.pop("intervals", {}), record.pop("baseline", {})
    classes, cautions = record.pop("classes", []), record.pop("cautions", [])

    def annotated(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
        found = dict(values)
        for name, value in values.items():
            if isinstance(value, Mapping):
                found[name] = annotated(value, f"{prefix}{name}.")
            elif (path := prefix + name) in intervals:
                low, high = intervals[path]
                guess = f"; guessing gives {baseline[path]:.2f}" if path in baseline else ""
                found[name] = f"{value:.4f}  (95% interval {low:.2f} to {high:.2f}{guess})"
        return found

    show(annotated(record))
    if len(classes) > MAX_CLASSES:
        click.echo(f"\nmetrics.json has the results of each of the {len(classes)} classes.")
    elif classes:
        click.echo("\n" + _class_table(classes))
    if cautions:
        click.echo("\n" + "\n".join(cautions))


def _class_table(classes: Sequence[Mapping[str, Any]]) -> str:
    columns = [name for name in classes[0] if name not in ("output", "name")]
    rows = [["class", *columns]]
    for row in classes:
        name = row["name"] if row["output"] == "label" else f"{row['output']} {row['name']}"
        rows.append([name, *(_cell(row[column]) for column in columns)])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([n.ljust(first), *map(str.rjust, cells, widths)]) for n, *cells in rows
    )


def _cell(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)
