"""A sweep's results: mean and spread over seeds, as JSON, CSV and Markdown."""

import json
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass, fields
from pathlib import Path
from typing import Any

from pipeline.experiments.published import published
from stores.errors import RunError
from stores.files import PathName, refuse_foreign_file, write_json
from stores.tables import write_table

RECORD = "sweep.json"


@dataclass(frozen=True)
class Outcome:
    """The metrics of one run or of one whole cross-validation, with the segments in one order."""

    variant: str
    seed: int
    order: str
    metrics: Mapping[str, Any]


@dataclass(frozen=True)
class Result:
    backbone: str
    variant: str
    order: str
    metric: str
    mean: float
    spread: float  # the standard deviation over seeds
    seeds: int
    paper: float | None
    low: float | None = None  # the 95% interval over groups of clips, averaged over seeds
    high: float | None = None

    @property
    def score_text(self) -> str:
        return f"{100 * self.mean:z.1f}" + (f" ± {100 * self.spread:.1f}" if self.seeds > 1 else "")

    @property
    def interval_text(self) -> str:
        if self.low is None or self.high is None:
            return ""
        return f"{100 * self.low:.0f} to {100 * self.high:.0f}"


def summarise(outcomes: Sequence[Outcome], backbone: str, dataset: str | None) -> list[Result]:
    """Each metric's mean and spread over seeds."""
    values, intervals = defaultdict(list), defaultdict(list)
    for outcome in outcomes:
        for metric, value in fractions(outcome.metrics):
            values[outcome.variant, outcome.order, metric].append(value)
        for metric, interval in outcome.metrics.get("intervals", {}).items():
            intervals[outcome.variant, outcome.order, metric].append(interval)
    results = []
    for (variant, order, metric), found in values.items():
        rows = {metric: found}
        if (
            metric == "accuracy"
            and order != "natural"
            and (natural := values.get((variant, "natural", metric)))
        ):
            rows["accuracy_drop"] = [a - b for a, b in zip(natural, found, strict=True)]
        for name, row in rows.items():
            spread = statistics.stdev(row) if len(row) > 1 else 0.0
            paper = published(dataset or "", backbone, variant, order, name)
            bounds = map(statistics.fmean, zip(*intervals[variant, order, name], strict=True))
            figures = statistics.fmean(row), spread, len(row), paper
            results.append(Result(backbone, variant, order, name, *figures, *bounds))
    return results


def fractions(metrics: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """Flatten nested metrics to (dotted name, score) pairs, leaving out the counts."""
    for name, value in metrics.items():
        if isinstance(value, Mapping) and name != "baseline":
            yield from fractions(value, f"{prefix}{name}.")
        elif isinstance(value, float):
            yield prefix + name, value


def require_free(folder: Path) -> None:
    if (folder / "run.json").exists():
        raise RunError(f"{folder}: is a run; a sweep needs a folder of its own")
    refuse_foreign_file(folder / RECORD, "a sweep's record", rb'\{\s*"runs": \[')


def save_results(folder: Path, results: Sequence[Result], runs: Sequence[Path]) -> None:
    write_json(
        folder / RECORD, {"runs": list(map(str, runs)), "results": list(map(asdict, results))}
    )


def gather_tables(folder: PathName, out: PathName | None = None) -> str:
    """The results of sweeps, as Markdown tables.

    Args:
        folder: A sweep, or a folder of sweeps.
        out: A folder in which to save tables.md, results.csv and metrics.json.
    """
    folder = Path(folder)
    found = [record.parent for record in sorted(folder.glob(f"*/{RECORD}"))] or [folder]
    sweeps = {sweep.resolve().name: load_sweep(sweep)[0] for sweep in found}
    tables = "\n\n".join(f"## {plain(name)}\n\n{as_markdown(r)}" for name, r in sweeps.items())
    if out is not None:
        out = Path(out)
        refuse_foreign_file(out / "metrics.json", "a table", rb'\{\s*"[^\n]*": \{\s*"mean"')
        refuse_foreign_file(out / "results.csv", "a table", rb"experiment,backbone,variant,")
        refuse_foreign_file(out / "tables.md", "a table", rb"## [^\n]*\n\n\| backbone +\| head")
        named = {
            f"{name} {r.variant} {r.order} {r.metric}": r
            for name, rs in sweeps.items()
            for r in _main_results(rs)
        }
        write_json(
            out / "metrics.json",
            {n: {"mean": r.mean, "spread": r.spread} for n, r in named.items()},
        )
        columns = ["experiment", *(field.name for field in fields(Result))]
        write_table(
            out / "results.csv", columns, ((name, *astuple(r)) for name, r in named.items())
        )
        (out / "tables.md").write_text(tables + "\n", encoding="utf-8")
    return tables


def load_sweep(folder: Path) -> tuple[list[Result], list[Path]]:
    """A sweep's results, and the folders of its runs."""
    try:
        record = json.loads((folder / RECORD).read_bytes())
        return [Result(**r) for r in record["results"]], [folder / run for run in record["runs"]]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise RunError(f"{folder}: not a finished sweep (no readable {RECORD})") from error


def first_seeds(runs: Sequence[Path]) -> list[list[Path]]:
    """For each variant of a sweep, the runs of its first seed: one, or one for each fold."""
    variants = defaultdict(list)
    for run in runs:
        if run.name.partition("-")[0] == "seed0":
            variants[run.parent].append(run)
    return list(variants.values())


def as_markdown(results: Sequence[Result]) -> str:
    """The results as a Markdown table, in percent."""
    table = [
        [
            "backbone",
            "head",
            "order of time",
            "metric",
            "mean ± spread",
            "95% interval",
            "seeds",
            "paper",
        ]
    ]
    table += [
        [
            *map(plain, (r.backbone, r.variant, r.order, r.metric)),
            r.score_text,
            r.interval_text,
            str(r.seeds),
            "" if r.paper is None else f"{100 * r.paper:.1f}",
        ]
        for r in _main_results(results)
    ]
    if all(result.paper is None for result in results):
        table = [row[:-1] for row in table]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in table)


def _main_results(results: Sequence[Result]) -> list[Result]:
    """The results to show. If a paper gives any, keep only its metrics and the plain mAP."""
    given = {result.metric for result in results if result.paper is not None}
    return [result for result in results if not given or result.metric in {*given, "map"}]


def plain(text: str) -> str:
    """Escape text so that Markdown does not read it as markup."""
    return re.sub(r"[\\`*\[\]<>|&]", r"\\\g<0>", " ".join(text.split()))
