"""Stage two keeps to the cores that it is given, and leaves the process as it found it."""

import os
import subprocess
import sys
import threading

import joblib
import pytest
import torch

from heads.feed import Feed
from heads.timeline import second_core
from heads.timeline.networks import Recurrent
from heads.training import train
from longact_runtime.cores import torch_threads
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


def test_a_network_on_the_second_core_gets_the_same_gradients(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    network, x, callers = Recurrent(8, 3, 16), torch.randn(2, 50, 8), []
    network.register_forward_hook(lambda *_: callers.append(threading.current_thread()))
    with torch_threads(at_most=1):
        wanted = torch.autograd.grad(network(x).square().sum(), list(network.parameters()))
        second_core.start(network, x)().square().sum().backward()
    assert callers[0] is not callers[1]
    assert all(map(torch.equal, wanted, (p.grad for p in network.parameters())))
