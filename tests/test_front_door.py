"""`import longact`, `python -m longact`, and what a notebook needs."""

import inspect
import os
import pickle
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import longact as api
from heads.registry import HEADS
from tests.support.features import ORDERS, make_actions, make_routines
from tests.support.plugin import LastSegment, install
from tests.support.videos import draw_video

ROOT = Path(__file__).parents[1]
# Every name that the manual of 0.3.0 shows.
DOCUMENTED_IN_0_3_0 = """
    extract.backbones.BackboneKind extract.backbones.Backbone extract.job.extract
    extract.settings.FeatureSettings heads.base.Head heads.base.Outputs heads.evaluation.evaluate
    heads.training.train pipeline.datasets.read_dataset pipeline.experiments.sweep.sweep
    pipeline.prediction.predict pipeline.project.create_project pipeline.report.write_report
    stores.errors.LongactError stores.exchange.export_features stores.exchange.import_features
    stores.manifest.read_manifest stores.manifest.write_manifest stores.store.FeatureStore
    stores.verification.verify
"""


def python(*arguments, cwd=ROOT, status=0, **environment):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def test_importing_it_loads_nothing_heavy():
    modules = python("-c", "import longact, sys; print(*sys.modules)").split()
    assert "longact" in modules and not {"torch", "numpy", "zarr", "av", "click"} & set(modules)


def test_the_names_of_earlier_releases_are_the_same_objects():
    for module, _, name in (path.rpartition(".") for path in DOCUMENTED_IN_0_3_0.split()):
        assert getattr(import_module(module), name) is getattr(api, name)


def test_each_public_function_documents_its_arguments():
    takes_settings = [api.FeatureStore, api.FeatureSettings, api.FeatureDataset, api.Run, api.Head]
    functions = [found for name in dir(api) if inspect.isfunction(found := getattr(api, name))]
    assert len(functions) > 15
    for function in functions + takes_settings:
        arguments = inspect.getdoc(function).partition("Args:")[2].partition("Attributes:")[0]
        documented = re.findall(r"^    \**(\w+):", arguments, re.MULTILINE)
        assert documented == list(inspect.signature(function).parameters), function


def test_the_manual_imports_nothing_else():
    text = "".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    assert not re.findall(r"^(?:from|import) (?:extract|heads|pipeline|stores)\b", text, re.M)
    assert set(re.findall(r"\blongact\.(?!heads|backbones)(\w+)", text)) <= {
        *dir(api),
        "__version__",
    }


def test_paths_may_be_strings(here):
    for seed in range(8):
        draw_video(Path("videos", "ab"[seed % 2], f"{seed}.mp4"), 10, seed)
    api.write_manifest(api.read_manifest("videos"), "m.csv")
    api.preview("m.csv", "sheet.png")
    api.extract("m.csv", "s.zarr")
    assert api.extract("m.csv", "s.zarr", redo="a/0.mp4").extracted == 1
    assert api.export_features("s.zarr", "npy") == api.import_features("npy", "again.zarr") == 8
    with pytest.raises(api.SettingsError, match="TxC or CxT"):
        api.import_features("npy", "other.zarr", "cxt")
    assert api.prune("m.csv", "s.zarr") == api.verify("s.zarr").damage == []
    api.sweep("m.csv", "s.zarr", "sweep", heads=["pooling"], settings={"epochs": 1}, seeds=1)
    assert "pooling" in api.gather_tables("sweep", "tables")
    weights = inspect.getfile(LastSegment)
    assert len(api.predict("sweep/pooling/seed0", "videos/a/0.mp4", weights=weights).made) == 1
    api.write_report("sweep", "report.html")
    api.create_project("project", videos="videos", weights="m.csv")
    assert str(here / "m.csv") in Path("project/params.yaml").read_text()


@pytest.fixture
def shadowing(tmp_path):
    """A working folder whose own modules have the names of longact's packages."""
    for name in ("pipeline.py", "extract.py", "stores/__init__.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("raise SystemExit('the wrong module was imported')")
    draw_video(tmp_path / "videos/a.mp4", 8)
    return tmp_path


def test_a_script_is_told_which_file_is_in_the_way(shadowing):
    errors = python("-c", "import longact", cwd=shadowing, status=1)
    assert f"{shadowing}/extract.py is imported instead of longact's own package" in errors


def test_the_command_and_its_workers_are_not_shadowed(shadowing):
    """test_queues.py does the same for `python -m longact` and batch jobs."""
    output = python(
        Path(sys.executable).with_name("longact"),
        *("extract", "videos", "s.zarr", "--backbone=tiny", "--workers=1", "--device=cpu"),
        cwd=shadowing,
        PYTHONPATH=f"{shadowing}:{install(shadowing / 'site')}",
    )
    assert "1 extracted" in output


def test_a_head_needs_no_package(here, monkeypatch, caplog):
    def define(segment):
        scope = {"__name__": "__main__", "LastSegment": LastSegment}
        method = f"def classify(self, x): return self.outputs(x[:, {segment}].mean(dim=(1, 2)))"
        exec(f"class Mine(LastSegment):\n    {method}", scope)
        return scope["Mine"]

    monkeypatch.setattr(HEADS, "_added", {})
    for seed in range(8):
        draw_video(Path("videos", "ab"[seed % 2], f"{seed}.mp4"), 10, seed)
    api.extract("videos", "s.zarr")
    api.train("videos", "s.zarr", "run", head=define(0), settings={"epochs": 2})
    scores = api.evaluate("run", split="all").scores["label"]
    predicted = [list(found.scores.values()) for found in api.predict("run", "videos").made]
    np.testing.assert_allclose(predicted, scores, atol=1e-5)
    with pytest.raises(api.RunError, match="holds another run"):
        api.train("videos", "s.zarr", "run", head=define(1), settings={"epochs": 2})
    np.testing.assert_array_equal(api.evaluate("run", split="all").scores["label"], scores)

    monkeypatch.setattr(HEADS, "_added", {})  # as in a later process
    with pytest.raises(api.RunError, match="register_head"):
        api.evaluate("run")
    api.register_head(define(1))
    api.evaluate("run")
    assert "The code of Mine differs" in caplog.text
    api.register_head(define(0))
    np.testing.assert_array_equal(api.evaluate("run", split="all").scores["label"], scores)


def test_a_data_set_has_the_runs_splits_and_the_stores_features(tmp_path):
    manifest, store = make_routines(tmp_path)
    run = api.train(manifest, store, tmp_path / "run", head="pooling", settings={"epochs": 1})
    data = pickle.loads(pickle.dumps(api.FeatureDataset(manifest, store, "test")))
    ids = [entry.clip.id for entry in run.manifest.split("test")]
    ((features, labels),) = DataLoader(data, batch_size=100)
    np.testing.assert_array_equal(features, [api.FeatureStore(store).features(id_) for id_ in ids])
    assert [sorted(ORDERS)[label] for label in labels] == [id_[:4] for id_ in ids]
    assert (features.dtype, data.classes) == (torch.float32, run.task.classes)


def test_a_data_set_of_actions_resampled(tmp_path):
    data = api.FeatureDataset(*make_actions(tmp_path), segments=4)
    features, target = data[0]
    assert (len(data), features.shape) == (40, (4, 3, 3, 32))
    names = {output: data.classes[output][number] for output, number in target.items()}
    assert names == {"verb": "open", "noun": "jar", "action": "open|jar"}
