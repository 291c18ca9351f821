import json
import os
import signal
import time
from contextlib import closing
from functools import partial

import av
import numpy as np
import pytest
import torch
from torch import nn

from extract.backbones.inception import plain_i3d
from extract.decoding.frames import decode_clips
from extract.decoding.process import DecoderProcess
from extract.embedding import Embedder
from extract.engine import embed_clips
from extract.job import extract
from extract.settings import FeatureSettings
from stores.clips import Clip
from stores.errors import LongactError, VideoError
from stores.store import FeatureStore
from tests.support.plugin import backbone_of
from tests.support.videos import decode, draw_video, read_straight_through, spec_for


@pytest.fixture
def small(seeded_weights):
    return ["--weights", seeded_weights, "--size", 64, "--segments", 4]


class Brightness(nn.Module):
    """A stand-in backbone that notes its batches and has room for only so many bursts."""

    def __init__(self, room=1000):
        super().__init__()
        self.room, self.batches = room, []

    def forward(self, bursts):
        if len(bursts) > self.room:
            raise torch.OutOfMemoryError
        self.batches.append(len(bursts))
        return bursts.mean(dim=2)[:, :, ::32, ::32]


def embed(clips, network, spec, batch_size=1):
    results = []
    embedder = Embedder(backbone_of(network), spec, "cpu", batch_size)
    network.batches.clear()
    embed_clips(clips, embedder, results.append)
    return {result.clip.id: result for result in results}


@pytest.mark.parametrize("grid", [None, 1])
def test_stored_features_are_the_plain_networks_on_the_named_frames(
    tmp_path, seeded_weights, device, grid
):
    for seed, frames in enumerate((100, 9, 57)):
        draw_video(tmp_path / f"videos/{seed}.mp4", frames, seed)
    settings = FeatureSettings(weights=seeded_weights, size=64, segments=5, grid=grid)
    assert extract(tmp_path / "videos", tmp_path / "s.zarr", settings, device=device).extracted == 3
    store, network = FeatureStore(tmp_path / "s.zarr"), plain_i3d(seeded_weights)
    for name in store.ids:
        pixels, times = read_straight_through(tmp_path / "videos" / name)
        firsts = np.searchsorted(times, store.times(name) - 1e-6)
        assert (firsts[0], firsts[-1]) == (0, len(pixels) - 8)
        bursts = torch.from_numpy(pixels[firsts[:, None] + np.arange(8)]).movedim(-1, 1)
        with torch.no_grad():
            wanted = network(bursts / 127.5 - 1)[:, :, 0].movedim(1, -1)
        wanted = (wanted.amax(dim=(1, 2), keepdim=True) if grid else wanted).numpy()
        tolerance = (1e-3 if device == "cpu" else 1e-2) * wanted.max()
        np.testing.assert_allclose(store.features(name), wanted, atol=tolerance)


def test_bad_videos_are_named_and_the_rest_are_finished(tmp_path, longact, small):
    videos, store = tmp_path / "videos", tmp_path / "s.zarr"
    odd_names = ["cam1:a.mp4", "-x $(y) 字.MP4", os.fsdecode(b"caf\xe9.mp4")]
    for seed, name in enumerate(odd_names):
        draw_video(videos / "new.mp4", seed=seed).rename(videos / name)
    (videos / "empty.mp4").touch()
    (videos / "text.avi").write_text("not a video")
    errors = longact("extract", videos, store, *small, status=1).stderr
    assert "Expected size: up to 164kB" in errors and "5/5 [" in errors
    assert "3 extracted, 0 up to date, 2 failed" in errors
    assert "empty.mp4: not a video" in errors and "text.avi: not a video" in errors
    described = json.loads(longact("info", store, "--json").stdout)
    assert (described["done"], list(described["failures"])) == (3, ["empty.mp4", "text.avi"])
    assert "5x4x2x2x1024" in longact("info", store).stdout

    (videos / "text.avi").unlink()
    draw_video(videos / "empty.mp4", seed=9)
    assert "1 extracted, 3 up to date, 0 failed" in longact("extract", videos, store, *small).stderr
    assert FeatureStore(store).ledger.failures == {}


def test_missing_files_and_spans_outside_are_listed_before_the_work(tmp_path, longact, small):
    draw_video(tmp_path / "a.mp4", 50)
    (tmp_path / "m.csv").write_text("video,start,stop\na.mp4,0,2.5\na.mp4,5,6\nb.mp4,0,1")
    errors = longact("extract", tmp_path / "m.csv", tmp_path / "s.zarr", *small, status=1).stderr
    before_the_work = errors.partition("Expected size")[0]
    assert "a.mp4@5-6: the span 5-6 s lies outside" in before_the_work
    assert "b.mp4@0-1: no such file" in before_the_work
    assert FeatureStore(tmp_path / "s.zarr").ids == ["a.mp4@0-2.5"]


def test_other_settings_need_replace_and_a_mistake_costs_no_store(tmp_path, longact, small):
    videos, store = draw_video(tmp_path / "videos/a.mp4").parent, tmp_path / "s.zarr"
    longact("extract", videos, store, *small)
    assert (
        "grid: None there, 1"
        in longact("extract", videos, store, *small, "--grid=1", status=1).stderr
    )
    for mistake in ("--grid=9", "--segments=0", "--device=tpu", "--layer=last"):
        longact("extract", videos, store, *small, mistake, "--replace", status=2)
    assert FeatureStore(store).features("a.mp4").shape == (4, 2, 2, 1024)
    longact("extract", videos, store, *small, "--grid=1", "--replace")
    assert FeatureStore(store).features("a.mp4").shape == (4, 1, 1, 1024)


def test_the_network_only_ever_runs_on_one_thread(tmp_path, request):
    """Its first run packs its weights for the number of threads that it has then."""
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(3)
    network, threads = Brightness(), []
    network.register_forward_hook(lambda *_: threads.append(torch.get_num_threads()))
    embed([Clip("a", draw_video(tmp_path / "a.mp4"))], network, spec_for(segments=4))
    assert (threads, torch.get_num_threads()) == ([1] * 5, 3)


def test_batches_are_filled_across_clips(tmp_path):
    clips = [Clip(str(n), draw_video(tmp_path / f"{n}.mp4", seed=n)) for n in range(7)]
    network, spec = Brightness(), spec_for(segments=3)
    batched = embed(clips, network, spec, batch_size=8)
    assert network.batches == [8, 8, 8]
    for id_, alone in embed(clips, network, spec).items():
        np.testing.assert_array_equal(batched[id_].features, alone.features)


def test_overlapping_segments_share_their_frames_and_fail_alone(tmp_path):
    video = draw_video(tmp_path / "long.mp4", 100)
    spans = {"late": (2, 2.4), "outside": (30, 31), "early": (0, 0.4), "overlap": (0.2, 0.6)}
    clips = [Clip(id_, video, *span) for id_, span in spans.items()]
    network, spec = Brightness(), spec_for(segments=10, burst_frames=1)
    results = embed(clips, network, spec)
    assert len(network.batches) == 25
    assert "outside its 4.00 seconds" in str(results.pop("outside").cause)
    pixels, _ = read_straight_through(video)
    for id_, result in results.items():
        frames = round(spans[id_][0] * 25) + np.arange(10)
        np.testing.assert_allclose(result.times, frames / 25)
        np.testing.assert_allclose(
            result.features, pixels[frames, ::32, ::32] / 127.5 - 1, atol=1e-3
        )


def test_a_video_is_opened_once_for_all_its_segments(tmp_path, monkeypatch):
    video, opened, real_open = draw_video(tmp_path / "long.mp4", 600), [], av.open
    monkeypatch.setattr(av, "open", lambda *a, **k: opened.append(a) or real_open(*a, **k))
    decode([Clip(str(n), video, n, n + 3) for n in range(20, 0, -1)], spec_for(burst_frames=1))
    assert len(opened) == 1


def test_running_out_of_memory_shrinks_the_batch():
    bursts = np.random.default_rng(0).integers(0, 256, (11, 8, 64, 64, 3), dtype=np.uint8)
    tight = Embedder(backbone_of(Brightness(room=5)), spec_for(), "cpu", batch_size=16)
    assert tight.batch_size == 4
    np.testing.assert_array_equal(
        tight(bursts), Embedder(backbone_of(Brightness()), spec_for(), "cpu")(bursts)
    )
    with pytest.raises(LongactError, match="too little memory"):
        Embedder(backbone_of(Brightness(room=0)), spec_for(), "cpu")


@pytest.mark.gpu
def test_a_nearly_full_gpu_shrinks_the_batch(seeded_weights):
    backbone, spec = FeatureSettings(weights=seeded_weights).load()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e9 / torch.cuda.mem_get_info()[1])
    try:
        embedder = Embedder(backbone, spec, "cuda", batch_size=256)
        assert embedder(np.ones((300, 8, 224, 224, 3), np.uint8)).shape == (300, 7, 7, 1024)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert embedder.batch_size < 256


def test_features_past_half_precision_are_a_failure(tmp_path):
    clip = Clip("a", draw_video(tmp_path / "a.mp4"))
    failure = embed([clip], Brightness(), spec_for(std=(1e-9,) * 3))["a"]
    assert "half precision" in str(failure.cause)


def test_an_error_in_delivery_stops_everything(tmp_path):
    def full_disk(result):
        raise OSError(28, "No space left on device")

    clips = [Clip(str(n), draw_video(tmp_path / f"{n}.mp4")) for n in range(12)]
    with pytest.raises(OSError, match="No space"):
        embed_clips(clips, Embedder(backbone_of(Brightness()), spec_for(), "cpu"), full_disk)


@pytest.mark.parametrize(("harm", "cause"), [(signal.SIGSEGV, "crashed"), (signal.SIGSTOP, "hung")])
def test_a_crashed_or_hung_decoder_fails_one_video(tmp_path, harm, cause):
    clips = [Clip("a", draw_video(tmp_path / "a.mp4", 400))]
    spec = spec_for(segments=50, size=224, short_side=224)
    with closing(DecoderProcess(stall_seconds=2)) as decoder:
        messages = decoder.stream(decode_clips, clips, spec, 1)
        next(messages)
        decoder._process.send_signal(harm)
        with pytest.raises(VideoError, match=cause):
            list(messages)
        assert len(list(decoder.stream(decode_clips, clips, spec, 1))) == 401


def test_no_decoder_is_started_again_after_a_failure(tmp_path, monkeypatch):
    clips = [Clip(str(n), draw_video(tmp_path / f"{n}.mp4", 8)) for n in range(8)]
    network, starts, start = Brightness(), [], DecoderProcess._start
    network.register_forward_hook(lambda *_: time.sleep(0.2))  # so the feeder waits for the core
    monkeypatch.setattr(DecoderProcess, "_start", lambda self: starts.append(start(self)))

    def fail(_):
        raise LongactError("cannot be delivered")

    with pytest.raises(LongactError, match="cannot be delivered"):
        embed_clips(
            clips, Embedder(backbone_of(network), spec_for(segments=1), "cpu", 1), fail, cores=1
        )
    assert len(starts) == 1
