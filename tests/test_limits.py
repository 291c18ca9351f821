"""Numbers that cannot work get a message at once, and never a traceback."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.features import make_routines
from tests.support.videos import draw_video

HUGE = "9" * 400
TRAIN, EXTRACT = "train manifest.csv features.zarr out", "extract videos out"
SWEEP = "sweep manifest.csv features.zarr out"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{TRAIN} --set=nodes=4096 --set=hidden=65536", "memory"),
        (f"{TRAIN} --head=transformer --set=channels=16384 --set=layers=24", "memory"),
        (f"{TRAIN} --set=epochs={HUGE}", "epochs is too large"),
        (f"{TRAIN} --set=split_seed={HUGE}", "split_seed is too large"),
        (f"{TRAIN} --set=learning_rate=1e300", "learning_rate is too large"),
        (f"{TRAIN} --set=class_weights=abcd:{HUGE}", "class_weights"),
        (f"{TRAIN} --memory-gb=nan", "memory_gb must be"),
        (f"{EXTRACT} --stall-seconds=nan", "stall_seconds must be"),
        (f"{EXTRACT} --fps=nan", "fps must be"),
        (f"{EXTRACT} --segments={HUGE}", "segments must be"),
        (f"{EXTRACT} --batch-size={HUGE}", "batch_size must be"),
        (f"{EXTRACT} --workers=100000", "workers must be"),
        (f"{SWEEP} --seeds={HUGE}", "seeds must be"),
        (f"{SWEEP} --folds={HUGE}", "too few"),
        ("import videos out --step-seconds=nan", "step_seconds must be"),
        ("predict out videos --window=nan", "window"),
    ],
    ids=lambda text: text[:60],
)
def test_a_number_that_cannot_work_is_a_wrong_call(here, longact, monkeypatch, command, message):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=16e9))
    make_routines(here, per_class=2), draw_video(Path("videos/a.mp4"), 8)
    assert message in longact(*command.split(), status=2).stderr
    assert not Path("out").exists()


@pytest.mark.parametrize("cores", ["100000", HUGE], ids=len)
def test_more_cores_than_there_are(here, longact, cores):
    draw_video(Path("videos/a.mp4"), 8)
    errors = longact(*EXTRACT.split(), "--cores", cores).stderr
    assert "all that there are" in errors and "1 extracted" in errors
