import json
from collections import Counter
from dataclasses import replace

import pytest

from pipeline.experiments.folds import fold_manifests
from pipeline.experiments.results import Outcome, as_markdown, load_sweep, summarise
from stores.manifest import read_manifest
from tests.support.features import make_routines


def test_folds_test_each_clip_once_with_its_group(tmp_path):
    manifest = read_manifest(make_routines(tmp_path)[0])
    manifest = replace(manifest, entries=[replace(e, group=e.clip.id[4]) for e in manifest.entries])
    folds = fold_manifests(manifest, 5)
    tested = Counter(entry.clip.id for fold in folds for entry in fold.split("test"))
    assert tested == Counter(entry.clip.id for entry in manifest.entries)
    for fold in folds:
        assert not {e.group for e in fold.split("test")} & {e.group for e in fold.split("train")}


def test_mean_and_spread_by_hand_beside_the_papers_figure():
    runs = [(0, "natural", 0.8, [0.7, 0.9]), (1, "natural", 0.6, [0.5, 0.8])]
    runs += [(0, "random", 0.2, [0.1, 0.3]), (1, "random", 0.2, [0.1, 0.3])]
    outcomes = [
        Outcome("videograph", seed, order, {"accuracy": value, "intervals": {"accuracy": bounds}})
        for seed, order, value, bounds in runs
    ]
    rows = as_markdown(summarise(outcomes, "i3d", "breakfast")).splitlines()[2:]
    assert [[cell.strip() for cell in row.split("|")[3:-1]] for row in rows] == [
        ["natural", "accuracy", "70.0 ± 14.1", "60 to 85", "2", "69.5"],
        ["random", "accuracy", "20.0 ± 0.0", "10 to 30", "2", ""],
        ["random", "accuracy_drop", "50.0 ± 14.1", "", "2", "55.9"],
    ]
    assert "| 80.0  " in as_markdown(summarise(outcomes[:1], "i3d", None))


def test_a_sweep_gives_each_head_its_settings_and_reuses_finished_runs(tmp_path, longact):
    command = [
        "sweep",
        *make_routines(tmp_path),
        tmp_path / "out",
        "--head=pooling",
        "--head=videograph",
    ]
    command += ["--vary=nodes=9,12", "--set=epochs=2", "--folds=2"]
    longact(*command, "--seeds=1")
    results, runs = load_sweep(tmp_path / "out")
    assert {r.variant for r in results} == {"pooling", "videograph nodes=9", "videograph nodes=12"}
    assert json.loads((runs[-1] / "run.json").read_text())["settings"]["nodes"] == 12
    written = [(run / "weights.safetensors").stat().st_mtime_ns for run in runs]
    longact(*command, "--seeds=2", "--replace")
    assert [(run / "weights.safetensors").stat().st_mtime_ns for run in runs] == written
    assert (len(runs), len(load_sweep(tmp_path / "out")[1])) == (6, 12)


def test_a_sweep_does_not_reuse_a_run_of_other_code(tmp_path, monkeypatch, longact):
    command = ["sweep", *make_routines(tmp_path), tmp_path / "out", "--head=own", "--seeds=1"]
    (site := tmp_path / "site/own-1.dist-info").mkdir(parents=True)
    (site / "METADATA").write_text("Name: own\nVersion: 1\n")
    (site / "entry_points.txt").write_text("[longact.heads]\nown = own_head:Own\n")
    source = "from tests.support.plugin import LastSegment\nclass Own(LastSegment): pass\n"
    (site.parent / "own_head.py").write_text(source)
    monkeypatch.syspath_prepend(site.parent)
    longact(*command, "--set=epochs=1")
    weights = tmp_path / "out/own/seed0/weights.safetensors"
    written = weights.stat().st_mtime_ns
    (site.parent / "own_head.py").write_text(source + "Own.largest_batch = 4\n")
    assert "code: " in longact(*command, "--set=epochs=1", status=1).stderr
    longact(*command, "--set=epochs=1", "--replace")
    assert weights.stat().st_mtime_ns > written


@pytest.mark.parametrize(
    "mistake",
    [
        "--vary=node_init=random,grid",
        "--set=clusters=3",
        "--head=x",
        "--folds=99",
        "--folds=2 --split=val",
    ],
)
def test_a_sweeps_mistakes_are_found_before_any_training(tmp_path, longact, mistake):
    longact(
        "sweep",
        *make_routines(tmp_path),
        tmp_path / "out",
        "--head=videograph",
        *mistake.split(),
        status=2,
    )
    assert not (tmp_path / "out").exists()
