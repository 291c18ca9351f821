"""Long work is shared out by time, and decoding begins before the network has loaded."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from extract.decoding.decoders import Decoders
from extract.decoding.frames import Picture
from extract.decoding.process import DecoderProcess
from extract.pieces import cut_into_pieces
from extract.weights.cache import cache_folder
from stores.clips import Clip
from stores.store import FeatureStore
from tests.support.jobs import assert_same_store, wait_until
from tests.support.videos import decode, draw_video, remux, spec_for


@pytest.fixture
def requests(monkeypatch):
    """The name, clips and head start of each request to a decoder."""
    seen, request = [], DecoderProcess.request

    def note(self, reading, clips, *arguments, ahead=0):
        seen.append((reading.__name__, clips, ahead))
        request(self, reading, clips, *arguments, ahead=ahead)

    monkeypatch.setattr(DecoderProcess, "request", note)
    return seen


def test_only_long_videos_that_can_seek_are_cut(tmp_path):
    long, short = draw_video(tmp_path / "long.mp4", 80), draw_video(tmp_path / "short.mp4", 8)
    unseekable, missing = remux(long, tmp_path / "raw.h264"), tmp_path / "missing.mp4"
    counts = {long: 10, unseekable: 10, missing: 10, short: 4}
    clips = [Clip(f"{v}{n}", v, n) for v, count in counts.items() for n in range(count)][::-1]
    pieces = cut_into_pieces(clips, spec_for(segments=64), lambda left: 4)
    starts = {v: [[c.start_seconds for c in p] for p in pieces if p[0].video == v] for v in counts}
    assert starts.pop(long) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert {v: list(map(len, found)) for v, found in starts.items()} == {
        v: [counts[v]] for v in starts
    }


@pytest.mark.parametrize(
    ("source", "option"), [("videos", "--stride=1"), ("m.csv", "--segments=4")]
)
def test_one_video_is_shared_by_the_cores(here, longact, requests, monkeypatch, source, option):
    monkeypatch.setattr("joblib.cpu_count", lambda: 3)
    draw_video(here / "videos/a.mp4", 400)
    spans = (f"videos/a.mp4,{n / 8},{n / 8 + 1}" for n in range(100))
    Path("m.csv").write_text("\n".join(["video,start,stop", *spans]))
    longact("extract", source, "shared.zarr", option)
    assert [name for name, *_ in requests].count("decode_clips") == 3
    longact("extract", source, "serial.zarr", option, "--cores=1")
    assert_same_store("shared.zarr", "serial.zarr")


def test_a_head_start_is_used_unless_the_video_has_changed(tmp_path, requests):
    clips, spec = [Clip("a", draw_video(tmp_path / "a.mp4"))], spec_for(segments=2)
    other = draw_video(tmp_path / "b.mp4", seed=1)
    for has_changed in (False, True):
        time.sleep(0.1)  # a file that is brand new has no stamp
        with Decoders() as decoders:
            decoders.read_ahead(clips, spec, 1)
            if has_changed:
                shutil.copyfile(other, clips[0].video)
            found = [m.pixels for m in decoders.decode(clips, spec, 1) if isinstance(m, Picture)]
        np.testing.assert_array_equal(found, list(decode(clips, spec)[1].values()))
        assert [bool(ahead) for *_, ahead in requests] == [True] + [False] * has_changed
        requests.clear()


def count_to_a_file(count, path, on_packet):
    for number in range(count):
        path.write_text(str(number))
        yield bytes(10_000_000)


def test_a_decoder_runs_only_so_far_ahead(tmp_path):
    (reached := tmp_path / "reached").touch()
    with Decoders() as decoders:
        (decoder := decoders._free_decoder()).request(count_to_a_file, 9, reached, ahead=4)
        wait_until(lambda: reached.read_text() == "4")
        time.sleep(0.2)
        assert reached.read_text() == "4" and len(list(decoder.answers())) == 9


def test_with_nothing_to_do_torch_is_not_loaded(tmp_path, longact, seeded_weights):
    video = draw_video(tmp_path / "videos/a.mp4", 8)
    command = ["extract", video.parent, tmp_path / "s.zarr", f"--weights={seeded_weights}"]
    longact(*command, "--size=32", "--segments=1")
    code = "import sys; sys.modules['torch'] = None; from pipeline.cli import main; main()"
    for options in ([], ["--size=32", "--segments=1", "--replace"]):
        done = subprocess.run([sys.executable, "-c", code, *command, *options], capture_output=True)
        assert b"0 extracted, 1 up to date" in done.stderr


def test_weights_that_fail_to_load_cost_no_row(tmp_path, longact, seeded_weights):
    video, store = draw_video(tmp_path / "videos/a.mp4", 8), tmp_path / "s.zarr"
    (tmp_path / "bad.pt").write_text("no weights")
    longact("extract", video.parent, store, "--weights", tmp_path / "bad.pt", status=1)
    assert not store.exists()
    longact("extract", video.parent, store, f"--weights={seeded_weights}", "--size=32")
    longact("extract", video.parent, store, "--redo=a.mp4", "--device=cuda:99", status=2)
    assert FeatureStore(store).ids == ["a.mp4"]


@pytest.mark.parametrize("unset", [[], ["TORCH_HOME"], ["TORCH_HOME", "XDG_CACHE_HOME"]])
def test_weights_are_kept_in_torchs_cache(monkeypatch, unset):
    for name in unset:
        monkeypatch.delenv(name)
    assert cache_folder() == Path(torch.hub.get_dir(), "checkpoints/longact")
