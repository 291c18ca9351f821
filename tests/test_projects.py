"""The DVC pipelines, run by the real `dvc repro`."""

import csv
import json
import os
import re
import shlex
import subprocess
from contextlib import chdir

import pytest
import yaml
from dvc.repo import Repo
from dvc.stage import run as dvc_stage_runner

from heads.run import Run
from stores.store import FeatureStore
from stores.tables import write_table
from tests.support.miniatures import make_breakfast, make_charades, make_epic
from tests.support.plugin import tiny_backbone
from tests.support.videos import draw_video


def run_name(variant):
    return variant.replace(" ", "+").replace(":", "%3A")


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

    def repro(project, targets=None):
        output.clear()
        with chdir(project), Repo() as repository:
            repository.reproduce(targets, all_pipelines=not targets)
            changed = repository.status(targets)
            assert {stage.partition("@")[0] for stage in changed} <= {"manifest"}
        del output["inputs"]  # it runs every time
        return dict(output)

    monkeypatch.setattr(dvc_stage_runner, "_run", run_here)
    return repro


def test_a_timeline_project_runs_from_spans_to_events(here, longact, repro):
    rows = [(draw_video(here / f"videos/{n}.mp4", seed=n).name, 0.2, 0.9, "a") for n in range(3)]
    write_table(here / "videos/spans.csv", ["video", "start", "stop", "label"], rows)
    longact("init", project := here / "project", "--videos", here / "videos", "--timeline")
    edit_params(project, lambda p: p["train"].update(set=["epochs=1", "channels=8"]))
    assert list(repro(project)) == ["extract", "train", "evaluate", "report"]
    assert "f1_50" in json.loads((project / "evaluation/metrics.json").read_text())
    assert (project / "evaluation/events.csv").exists()


def test_a_users_project_redoes_only_what_it_must(tmp_path, seeded_weights, longact, repro):
    videos, project = tmp_path / "my $(videos)", tmp_path / "project"
    for seed in range(12):
        draw_video(videos / "ab"[seed % 2] / f"{seed}.mp4", seed=seed)
    longact("init", project, "--videos", videos, "--weights", seeded_weights)
    edit_params(project, lambda p: p["extract"].update(size=32, segments=4))
    edit_params(project, lambda p: p["train"].update(head="pooling", set=["epochs=2", "draws=1"]))
    assert list(repro(project)) == ["extract", "train", "evaluate", "report"]
    assert repro(project) == {}
    edit_params(project, lambda p: p["place"].update(device="cpu"))
    assert repro(project) == {}
    edit_params(project, lambda p: p["train"].update(set=["epochs=3"]))
    assert list(repro(project)) == ["train", "evaluate", "report"]

    draw_video(videos / "a/new.mp4", seed=20), draw_video(videos / "a/0.mp4", seed=21)
    (videos / "b/1.mp4").unlink()
    assert "2 extracted, 10 up to date" in repro(project, ["evaluate"])["extract"]
    edit_params(project, lambda p: p["extract"].update(segments=5))
    assert "12 extracted, 0 up to date" in repro(project, ["evaluate"])["extract"]
    assert FeatureStore(project / "features.zarr").row_shape[0] == 5
    assert "already exists" in longact("init", project, status=1).stderr


def test_dvc_sees_every_input_and_a_moved_project_keeps_its_frames(here, longact, repro):
    source, project = here / "tables/cost $5 `x`.csv", here / "project"
    rows = [
        (draw_video(here / f"elsewhere/{n}.mp4", seed=n), ("lift", "lower")[n % 2], "cup")
        for n in range(10)
    ]
    write_table(source, ["video", "verb", "noun"], rows)
    (rules := here / "rules $1.csv").write_text("verb,before,after\nlift,down,up")
    (weights := here / "weights.pt").write_text("first")
    longact("init", project, "--weights", weights)
    edit_params(project, lambda p: p.update(source=str(source)))
    edit_params(project, lambda p: p["train"].update(head="states", rules=str(rules)))
    edit_params(
        project, lambda p: p["train"].update(set=["epochs=1", "class_weights=lift:2|cup:1"])
    )
    assert "10 extracted" in repro(project)["extract"]

    def repro_until_train():
        return repro(project, targets=["train"])

    draw_video(here / "elsewhere/0.mp4", seed=20)
    assert "1 extracted" in repro_until_train()["extract"]
    source.with_suffix(".classes.csv").write_text("kind,name\nverb,lower\nverb,lift")
    assert list(repro_until_train()) == ["train"]
    assert Run(project / "run").task.classes["verb"] == ["lower", "lift"]
    rules.write_text("verb,before,after\nlift,low,high")
    assert list(repro_until_train()) == ["train"]
    weights.write_text("second")
    assert "extract" in repro_until_train()

    (here / "deeper").mkdir()
    moved = project.rename(here / "deeper/project")
    longact("report", moved / "run")
    assert "have moved" not in (here / "report.html").read_text()


def test_videos_behind_a_link_are_watched_and_move_with_the_project(here, longact, repro):
    for seed in range(10):
        draw_video(here / "disk" / "ab"[seed % 2] / f"{seed}.mp4", seed=seed)
    (here / "videos").mkdir()
    for name in "ab":
        (here / "videos" / name).symlink_to(here / "disk" / name)
    longact("init", project := here / "project", "--videos", "videos")
    repro(project, targets=["extract"])
    draw_video(here / "disk/a/new.mp4", seed=20)
    assert "1 extracted, 10 up to date" in repro(project, targets=["extract"])["extract"]
    assert "../videos/a/new.mp4" in (project / "manifest/clips.csv").read_text().split(",")


@pytest.mark.parametrize("name", ["report", "manifest", "run", "evaluation", "features.zarr"])
def test_init_refuses_a_folder_whose_files_dvc_would_delete(tmp_path, longact, name):
    (tmp_path / name).mkdir()
    (tmp_path / name / "thesis.txt").write_text("years of work")
    assert f"{name}: already exists" in longact("init", tmp_path, status=1).stderr
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_init_says_what_to_do_where_it_cannot_commit(tmp_path, monkeypatch, longact):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_SYSTEM", os.devnull)
    advice = longact("init", tmp_path).stderr.splitlines()[1]
    subprocess.run(advice, shell=True, cwd=tmp_path, check=True, capture_output=True)
    assert subprocess.check_output(["git", "status", "--short"], cwd=tmp_path) == b""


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
        for options in (experiment["options"] for experiment in params["experiments"].values()):
            if "videograph" in str(options["head"]):
                options["set"] = [*options.get("set", []), "nodes=16"]
        # A report takes longer than its sweep, and the first one shows every head.
        assert set(params["reports"]) <= params["experiments"].keys()
        del params["reports"][1:]

    # Several of the papers' backbones cannot be downloaded everywhere; test_backbones covers them.
    monkeypatch.setattr("extract.settings.load_backbone", tiny_backbone)
    project = tmp_path / "project"
    longact("init", project, "--dataset", dataset, "--videos", make(tmp_path / "data"))
    edit_params(project, shrink)
    repro(project)
    assert published in (tables := (project / "results/tables.md").read_text())
    with (project / "results/results.csv").open() as file:
        results = [row for row in csv.DictReader(file) if not row["metric"].endswith("_drop")]
    assert results
    for row in results:  # with one seed, each figure is that of a run
        run = project / "experiments" / row["experiment"].split()[0] / run_name(row["variant"])
        split = "val" if dataset in ("epic55", "epic100") else "test"
        saved = f"{split}-{row['order']}".removesuffix("-natural")
        value = json.loads((run / "seed0/evaluations" / saved / "metrics.json").read_text())
        for key in row["metric"].split("."):
            value = value[key]
        assert float(row["mean"]) == pytest.approx(value) and f"| {100 * value:.1f} " in tables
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


def test_an_experiment_through_dvcs_own_command(
    tmp_path, tmp_path_factory, monkeypatch, seeded_weights, longact
):
    def run(*command):
        return subprocess.run(
            command, cwd=tmp_path, check=True, capture_output=True, text=True
        ).stdout

    for seed in range(10):
        draw_video(tmp_path / "videos" / "ab"[seed % 2] / f"{seed}.mp4", seed=seed)
    git_config = tmp_path_factory.mktemp("home") / "gitconfig"
    git_config.write_text("[user]\nname = longact tests\nemail = tests@localhost\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(git_config))
    longact("init", tmp_path, "--weights", seeded_weights)
    edit_params(tmp_path, lambda p: p["extract"].update(size=32, segments=4))
    assert re.search(
        "Ran experiment", run("dvc", "exp", "run", "-S", "train.head=pooling", "evaluate")
    )
    assert json.loads((tmp_path / "run/run.json").read_text())["head"] == "pooling"
    assert "balanced_accuracy" in run("dvc", "metrics", "show")
