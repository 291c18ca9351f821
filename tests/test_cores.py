"""Stage two keeps to the cores that it is given, and leaves the process as it found it."""

import os
import subprocess
import sys

import joblib
import pytest
import torch

from heads.feed import Feed
from heads.training import train
from stores.errors import SettingsError
from tests.support.features import make_routines


@pytest.fixture(scope="module")
def routines(tmp_path_factory):
    return make_routines(tmp_path_factory.mktemp("routines"), per_class=5)


def threads():
    return torch.get_num_threads(), joblib.cpu_count()


def test_each_command_keeps_to_its_cores(routines, longact, tmp_path, monkeypatch):
    seen, stream, before = [], Feed.stream, threads()
    monkeypatch.setattr(Feed, "stream", lambda *given: seen.append(threads()) or stream(*given))
    run = tmp_path / "run"
    for command in (
        ["train", *routines, run, "--head=pooling", "--set=epochs=1"],
        ["evaluate", run],
        ["report", run, "--out", tmp_path / "report.html"],
    ):
        seen.clear()
        longact(*command, "--cores=1")
        assert set(seen) == {(1, 1)} and threads() == before


def test_no_cores_are_refused_and_too_many_are_cut_down(routines, tmp_path, caplog):
    options = {"head": "pooling", "settings": {"epochs": 1}}
    with pytest.raises(SettingsError, match="cores"):
        train(*routines, tmp_path / "run", cores=0, **options)
    train(*routines, tmp_path / "run", cores=100_000, **options)
    assert f"Using {joblib.cpu_count()} cores" in caplog.text


@pytest.mark.parametrize(
    ("own", "spins"),
    [({}, 1000), ({"GOMP_SPINCOUNT": "7"}, 7), ({"OMP_WAIT_POLICY": "passive"}, 0)],
)
def test_idle_threads_spin_briefly_unless_the_user_chose(own, spins):
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    started = subprocess.run(
        [sys.executable, "-c", "import longact, torch"],
        env=environment | own | {"OMP_DISPLAY_ENV": "verbose"},
        capture_output=True,
        text=True,
    )
    assert f"GOMP_SPINCOUNT = '{spins}'" in started.stderr
