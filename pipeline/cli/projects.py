"""Commands that help a user to start."""

from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any

import click

from pipeline.cli.common import EXISTING, FOLDER, show


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--videos", type=FOLDER, help="Linked as DIR/videos.  [default: an empty folder]")
@click.option("--dataset", help="breakfast, charades, epic55, epic100 or epic55-videos.")
@click.option("--annotations", type=FOLDER, help="The data set's annotations.  [default: --videos]")
@click.option("--backbone", help="The backbone for your own videos.  [default: i3d]")
@click.option("--weights", type=EXISTING, help="The backbone's weights, instead of a download.")
def init(folder: Path, **options: Any) -> None:
    """Write a DVC project for your videos or a paper's tables.

    \b
    Examples:
      longact init project --videos videos
      longact init breakfast --dataset breakfast --videos BreakfastII_15fps_qvga_sync
    """
    from pipeline.project import create_project

    create_project(folder, **options)
    click.echo(f"Wrote {folder}. Look over its params.yaml, then run `dvc repro` there.", err=True)


@click.command()
@click.argument("params", type=EXISTING)
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
@click.option("--manifest", "name", help="One of the `manifests` of a data set's project.")
def inputs(params: Path, out: Path, name: str | None) -> None:
    """Write a DVC project's manifest and the hashes of all its inputs.

    This is the first stage of a project from `longact init`. It lets DVC see what has changed.

    \b
    Example:
      longact inputs params.yaml manifest
    """
    from pipeline.project.inputs import write_inputs

    click.echo(f"{out}: {write_inputs(params, out, name)} clips", err=True)


@click.command("list")
def list_() -> None:
    """Show the backbones and heads, with each head's settings.

    \b
    Example:
      longact list
    """
    from extract.backbones import BACKBONES
    from heads.recipe import Recipe
    from heads.registry import HEADS

    backbones, heads = {}, {}
    for name in BACKBONES.names():
        backbone = BACKBONES[name]
        backbones[name] = f"{backbone.shape:13} {backbone.weights_source}; {backbone.licence}"
    common = vars(Recipe())
    for name in HEADS.names():
        head = HEADS[name]
        own = {f.name: f.default for f in fields(head.Settings) if f.default is not MISSING}
        own |= head.presets.get("default", {})
        heads[name] = {
            "is": head.summary,
            "settings": _pairs({k: v for k, v in own.items() if (k, v) not in common.items()}),
            "presets": ", ".join({"default": {}, **head.presets}),
        }
    show({"backbones": backbones, "heads": heads, "every head's settings": _pairs(common)})


def _pairs(settings: dict[str, Any]) -> str:
    return " ".join(f"{key}={'auto' if v is None else v}" for key, v in settings.items())
