"""`longact init`: a ready DVC project, for a user's own videos or for a paper's experiments."""

import logging
import os
import shlex
import subprocess
import sys
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from stores.errors import LongactError, SettingsError
from stores.files import PathName

IGNORED = ("/videos", "/annotations", "/dvc_plots/", ".*.lock")
COMMITTED = (".dvc", ".dvcignore", ".gitignore", "dvc.yaml", "params.yaml")
DVC_SETTINGS = {
    "core.analytics": "false",
    "core.check_update": "false",
    "parsing.list": "append",  # a list in params.yaml repeats its option
}
# How a timeline's stages differ from those of clips.
TIMELINE_STAGES = {
    "predictions.csv": "events.csv",
    "[report/report.html, report/report-figures]": "[report]",
    "[train_loss, val_loss]": "train_loss",
}

log = logging.getLogger("longact")


def create_project(
    folder: PathName,
    dataset: str | None = None,
    videos: PathName | None = None,
    annotations: PathName | None = None,
    **features: Any,
) -> None:
    """Write a DVC project for the user's own videos, or for a paper's experiments.

    Args:
        folder: The project's folder.
        dataset: "breakfast", "charades", "epic55", "epic100" or "epic55-videos".
        videos: The folder of videos, which the project links to.
        annotations: The data set's annotations, if they lie apart from its videos.
        **features: Options of `longact extract`, such as `backbone` and `weights`. With
            `timeline=True` the project learns a timeline from a table of spans.
    """
    folder, features = Path(folder), {k: v for k, v in features.items() if v is not None}
    if "weights" in features:
        features["weights"] = str(Path(features["weights"]).absolute())
    pipeline, params = _templates(dataset, features)
    # Links keep the user's paths out of the stages' shell commands.
    inputs = {"videos": videos or annotations}
    if dataset:
        inputs["annotations"] = annotations or videos
    targets = {name: Path(target).resolve() for name, target in inputs.items() if target}
    links = {name: path for name, path in targets.items() if path != (folder / name).resolve()}
    for name, target in links.items():
        if folder.resolve().is_relative_to(target):
            raise SettingsError(f"{folder} lies inside the {name}; choose a folder beside them")
    # DVC deletes or overwrites whatever lies where a stage's output goes.
    for name in ("dvc.yaml", "params.yaml", "dvc.lock", *links, *_outputs(pipeline)):
        if os.path.lexists(folder / name):
            raise LongactError(
                f"{folder / name}: already exists, and the project needs that name; "
                "move it, or choose another folder"
            )

    folder.mkdir(parents=True, exist_ok=True)
    if is_new := not (folder / ".git").exists():
        _run(folder, "git", "init", "--quiet")
    dvc = (sys.executable, "-P", "-m", "dvc")
    if not (folder / ".dvc").exists():
        _run(folder, *dvc, "init", "--quiet")
    for name, value in DVC_SETTINGS.items():
        _run(folder, *dvc, "config", name, value)
    for name, lines in {
        ".gitignore": IGNORED,
        ".dvcignore": ("*.partial", ".DS_Store", ".*.lock"),
    }.items():
        with (folder / name).open("a", encoding="utf-8") as file:
            file.write("\n" + "\n".join(lines) + "\n")
    for name in inputs:
        if name in links:
            (folder / name).symlink_to(links[name])
        else:
            (folder / name).mkdir(exist_ok=True)
    (folder / "params.yaml").write_text(params, encoding="utf-8")
    (folder / "dvc.yaml").write_text(pipeline, encoding="utf-8")
    _commit(folder, is_new)


def _outputs(pipeline: str) -> set[str]:
    """The files and folders, at the top of a project, that its stages write into."""
    stages = (stage.get("do", stage) for stage in yaml.safe_load(pipeline)["stages"].values())
    outs = (out for stage in stages for out in stage["outs"] + stage.get("metrics", []))
    return {(out if isinstance(out, str) else min(out)).partition("/")[0] for out in outs}


def _commit(folder: Path, is_new: bool) -> None:
    """`dvc exp run` starts from a commit. A repository that was there already is left alone."""
    steps = [("git", "add", *COMMITTED), ("git", "commit", "-m", "Start a longact project")]
    advice = " && ".join(map(shlex.join, steps))
    if is_new:
        try:
            for step in [("git", "config", "user.name"), ("git", "config", "user.email"), *steps]:
                _run(folder, *step)
            return
        except LongactError:
            advice = f"git config user.name NAME && git config user.email ADDRESS && {advice}"
    log.warning("`dvc exp run` needs a commit. Before you use it, run in %s:\n  %s", folder, advice)


def _templates(dataset: str | None, features: dict[str, Any]) -> tuple[str, str]:
    here = files(__name__)
    offered = sorted(path.name.removesuffix(".yaml") for path in (here / "datasets").iterdir())
    place = (here / "place.yaml").read_text()
    if dataset is None:
        extract = yaml.safe_dump({"extract": {"backbone": "i3d"} | features})
        stages, params = (here / "own-stages.yaml").read_text(), "own-params.yaml"
        if features.get("timeline"):
            params = "timeline-params.yaml"
            for of_clips, of_a_timeline in TIMELINE_STAGES.items():
                stages = stages.replace(of_clips, of_a_timeline)
        return stages, (here / params).read_text().replace("extract: {}\n", extract) + place
    if dataset not in offered:
        raise SettingsError(
            f"no experiments are named '{dataset}'; choose from: {', '.join(offered)}"
        )
    if features:
        raise SettingsError("a data set's experiments choose their backbones; edit params.yaml")
    params = (here / "datasets" / f"{dataset}.yaml").read_text()
    return (here / "experiment-stages.yaml").read_text(), params + place


def _run(folder: Path, *command: str) -> None:
    environment = os.environ | {"DVC_NO_ANALYTICS": "1"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise LongactError(f"{folder}: `{' '.join(command)}` failed: {done.stderr.strip()}")
