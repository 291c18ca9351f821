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

IGNORED = ("/videos", "/annotations", "/dvc_plots/", ".*.lock")
COMMITTED = (".dvc", ".dvcignore", ".gitignore", "dvc.yaml", "params.yaml")
DVC_SETTINGS = {
    "core.analytics": "false",
    "core.check_update": "false",
    "parsing.list": "append",  # a list in params.yaml repeats its option
}

log = logging.getLogger("longact")


def create_project(
    folder: Path,
    dataset: str | None = None,
    videos: Path | None = None,
    annotations: Path | None = None,
    **features: Any,
) -> None:
    """`features` are options of `longact extract`, for a project of the user's own videos."""
    pipeline, params = _templates(dataset, {k: v for k, v in features.items() if v is not None})
    # Links keep the user's paths out of the stages' shell commands.
    links = {"videos": videos or annotations, "annotations": annotations or videos}
    links = {
        name: target.resolve()
        for name, target in links.items()
        if target
        and (dataset or name == "videos")
        and target.resolve() != (folder / name).resolve()
    }
    for name, target in links.items():
        if target is not None and folder.resolve().is_relative_to(target):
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
    for name in ("videos", "annotations") if dataset else ("videos",):
        if target := links.get(name):
            (folder / name).symlink_to(target)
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
        chosen = {
            name: str(v.absolute()) if isinstance(v, Path) else v for name, v in features.items()
        }
        extract = yaml.safe_dump({"extract": {"backbone": "i3d"} | chosen})
        params = (here / "own-params.yaml").read_text().replace("extract: {}\n", extract)
        return (here / "own-stages.yaml").read_text(), params + place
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
