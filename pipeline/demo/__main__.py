"""The demo's own stages: `python -m pipeline.demo --help`."""

import json
from pathlib import Path
from typing import Any

import click

from pipeline.demo.activities import draw_activities
from pipeline.demo.objects import draw_objects
from pipeline.demo.recordings import draw_recordings

folder_argument = click.argument("folder", type=click.Path(path_type=Path))


@click.group()
def demo() -> None:
    """Draw the demo's videos, and sum up its results."""


@demo.command()
@folder_argument
@click.option("--videos-per-class", default=16)
@click.option("--seed", default=0)
def activities(folder: Path, videos_per_class: int, seed: int) -> None:
    """Draw routines that differ only in the order of their events."""
    draw_activities(folder, videos_per_class, seed)


@demo.command()
@folder_argument
@click.option("--videos", default=20)
@click.option("--seed", default=0)
def objects(folder: Path, videos: int, seed: int) -> None:
    """Draw objects that open, close, fill and empty."""
    draw_objects(folder, videos, seed)


@demo.command()
@folder_argument
@click.option("--videos", default=8)
@click.option("--seed", default=0)
def recordings(folder: Path, videos: int, seed: int) -> None:
    """Draw recordings in which events happen between rests."""
    draw_recordings(folder, videos, seed)


@demo.command()
@folder_argument
def summary(folder: Path) -> None:
    """Print the metrics, and what to try next."""

    def metrics(name: str) -> dict[str, Any]:
        return json.loads((folder / name / "metrics.json").read_text(encoding="utf-8"))

    natural, shuffled = metrics("activities/natural"), metrics("activities/random")
    forwards, backwards = metrics("objects/natural"), metrics("objects/reversed")
    timeline = metrics("timeline/evaluation")
    events = sum(row["events"] for row in timeline["classes"])
    click.echo(f"""
VideoGraph, on {natural["clips"]} held-out videos whose classes differ only in the order of events
  accuracy              {natural["accuracy"]:4.0%}
  with time shuffled    {shuffled["accuracy"]:4.0%}   (chance is 25%)

State transitions, on {forwards["clips"]} action clips of held-out videos
  verb top-1            {forwards["verb"]["top1"]:4.0%}
  noun top-1            {forwards["noun"]["top1"]:4.0%}
  verb, time reversed   {backwards["verb"]["top1"]:4.0%}   (opening then looks like closing)

A timeline, on {events} events in held-out recordings
  F1 at 50% overlap     {timeline["f1_50"]:4.0%}
  accuracy by time      {timeline["accuracy"]:4.0%}

See what they learned in {folder}/report/report.html and {folder}/timeline/report.html

Try next, after `source .venv/bin/activate`:
  longact info {folder}/activities/features.zarr     what a store records
  dvc plots show                                 the learning curves
  dvc exp run -S activities.train.nodes=64       retrains on the same features
  longact extract YOUR_VIDEOS features.zarr      your own footage; see README.md""")


demo()
