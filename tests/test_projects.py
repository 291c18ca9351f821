"""The DVC pipelines, run by the real `dvc repro`."""

import json
import re
import shlex
import subprocess
from contextlib import chdir

import pytest
import yaml
from dvc.repo import Repo
from dvc.stage import run as dvc_stage_runner

from stores.store import FeatureStore
from tests.support.miniatures import make_breakfast, make_charades, make_epic
from tests.support.plugin import tiny_backbone
from tests.support.videos import draw_video


def edit_params(project, change):
    params = yaml.safe_load((project / "params.yaml").read_text())
    change(params)
    (project / "params.yaml").write_text(yaml.safe_dump(params))


@pytest.fixture
def repro(monkeypatch, longact):
    """DVC decides what runs; the commands themselves run in this process, which saves minutes."""
    output = {}

    def run_here(executable, command, **options):
        program, *arguments = shlex.split(command)
        assert program == "longact"
        output[arguments[0]] = longact(*arguments).output

    def repro(project):
        output.clear()
        with chdir(project), Repo() as repository:
            repository.reproduce(all_pipelines=True)
            assert repository.status() == {}
        return dict(output)

    monkeypatch.setattr(dvc_stage_runner, "_run", run_here)
    return repro


def test_a_users_project_redoes_only_what_it_must(tmp_path, seeded_weights, longact, repro):
    videos, project = tmp_path / "my $(videos)", tmp_path / "project"
    for seed in range(12):
        draw_video(videos / "ab"[seed % 2] / f"{seed}.mp4", seed=seed)
    longact("init", project, "--videos", videos, "--weights", seeded_weights)
    edit_params(project, lambda p: p["extract"].update(size=32, segments=4))
    edit_params(project, lambda p: p["train"].update(head="pooling", set=["epochs=2", "draws=1"]))
    assert list(repro(project)) == ["manifest", "extract", "train", "evaluate", "report"]
    assert repro(project) == {}
    edit_params(project, lambda p: p["place"].update(device="cpu"))
    assert repro(project) == {}
    edit_params(project, lambda p: p["train"].update(set=["epochs=3"]))
    assert list(repro(project)) == ["train", "evaluate", "report"]

    draw_video(videos / "a/new.mp4", seed=20), draw_video(videos / "a/0.mp4", seed=21)
    (videos / "b/1.mp4").unlink()
    assert "2 extracted, 10 up to date" in repro(project)["extract"]
    edit_params(project, lambda p: p["extract"].update(segments=5))
    assert "12 extracted, 0 up to date" in repro(project)["extract"]
    assert FeatureStore(project / "features.zarr").row_shape[0] == 5
    assert "already exists" in longact("init", project, status=1).stderr


@pytest.mark.parametrize(
    ("dataset", "make", "published"),
    [
        ("breakfast", make_breakfast, "69.5"),
        ("charades", make_charades, "37.8"),
        ("epic55-videos", make_epic, "52.5"),
        ("epic55", make_epic, "47.4"),
        ("epic100", make_epic, "tail_top1"),
    ],
)
def test_each_data_sets_experiments_run_to_the_end(
    tmp_path, monkeypatch, longact, repro, dataset, make, published
):
    def shrink(params):
        params["sweeps"] = {"seeds": 1, "set": ["epochs=1"]}
        for options in params["features"].values():
            options.update(segments=40)

    # Several of the papers' backbones cannot be downloaded everywhere; test_backbones covers them.
    monkeypatch.setattr("extract.settings.load_backbone", tiny_backbone)
    project = tmp_path / "project"
    longact("init", project, "--dataset", dataset, "--videos", make(tmp_path / "data"))
    edit_params(project, shrink)
    repro(project)
    assert published in (project / "results/tables.md").read_text()
    assert list(project.glob("reports/*/report.html"))
    assert len(list(project.glob("submissions/[a-z]*"))) == (
        dataset in ("charades", "epic55", "epic100")
    )
    if dataset == "charades":
        lines = [
            line.split() for line in (project / "submissions/charades.txt").read_text().splitlines()
        ]
        assert [(line[0], len(line)) for line in lines] == [
            (f"AB{n:03}", 158) for n in range(7, 11)
        ]
    with chdir(project), Repo() as repository:
        assert "results/metrics.json" in repository.metrics.show()[""]["data"]
        assert "results/results.csv" in repository.plots.show()["workspace"]["sources"]["data"]


def test_an_experiment_through_dvcs_own_command(tmp_path, seeded_weights, longact):
    def run(*command):
        return subprocess.run(
            command, cwd=tmp_path, check=True, capture_output=True, text=True
        ).stdout

    for seed in range(10):
        draw_video(tmp_path / "videos" / "ab"[seed % 2] / f"{seed}.mp4", seed=seed)
    longact("init", tmp_path, "--weights", seeded_weights)
    edit_params(tmp_path, lambda p: p["extract"].update(size=32, segments=4))
    run("git", "config", "user.name", "longact tests")
    run("git", "config", "user.email", "tests@localhost")
    run("git", "add", "."), run("git", "commit", "-m", "Start")
    assert re.search(
        "Ran experiment", run("dvc", "exp", "run", "-S", "train.head=pooling", "evaluate")
    )
    assert json.loads((tmp_path / "run/run.json").read_text())["head"] == "pooling"
    assert "balanced_accuracy" in run("dvc", "metrics", "show")
