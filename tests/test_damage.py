"""Damage costs only what it touches, and a guessed picture never reaches a backbone."""

import re
from dataclasses import replace

import av
import numpy as np
import pytest
import torch

from extract.decoding.sampling import ClipSlice
from extract.embedding import Embedder
from extract.engine import embed_clips
from extract.lengths import count_rows, from_frame_times
from stores.clips import Clip
from stores.errors import VideoError
from tests.support.damage import (
    RECORDING_FPS,
    cut_within_packet,
    damaged_recording,
    overwrite_packets,
    remove_packets,
    video_packets,
)
from tests.support.numbered import (
    BITS,
    sampled_numbers,
    whole_pictures,
    write_numbered,
    write_timed,
)
from tests.support.plugin import backbone_of
from tests.support.videos import decode, moving_pictures, remux

X264 = {"x264-params": "keyint=12:scenecut=0:b-adapt=0:bframes=3"}
NO_B = {"x264-params": "keyint=12:scenecut=0:bframes=0"}
OPEN_GOP = {"x264-params": "keyint=12:scenecut=0:b-adapt=0:bframes=3:open-gop=1"}
X265 = {"x265-params": "keyint=12:scenecut=0:b-adapt=0:log-level=none", "preset": "ultrafast"}
MPEG2 = {"codec": "mpeg2video", "options": {"g": "12", "bf": "2", "b": "1M"}}
WRITING = {
    "b.mp4": {"options": X264, "muxer_options": {"movflags": "faststart"}},
    "b.mkv": {"options": X264},
    "b.flv": {"options": X264},
    "b.avi": {"options": X264},
    "b.h264": {"options": X264},
    "b.ts": {"options": X264},
    "open-gop.mp4": {"options": OPEN_GOP},
    "hevc.mp4": {"codec": "libx265", "options": X265},
    "hevc.ts": {"codec": "libx265", "options": X265},
    "mpeg2.mxf": MPEG2,
    "mpeg2.m2v": MPEG2,
    "mpeg4.avi": {"codec": "mpeg4"},
    "mjpeg.avi": {"codec": "mjpeg", "pixel_format": "yuvj420p"},
    "ffv1.mkv": {"codec": "ffv1", "options": {"level": "3"}},
    "vp8.ivf": {"codec": "libvpx"},
    "a.wmv": {"codec": "wmv2"},
    "a.gif": {"codec": "gif", "pixel_format": "rgb8"},
    "plain.ts": {"options": NO_B},
    "plain.h264": {"options": NO_B},
    "plain.nut": {"options": NO_B},
    "live.mkv": {"options": NO_B, "muxer_options": {"live": "1"}},
    "fragments.mp4": {"options": NO_B, "muxer_options": {"movflags": "frag_keyframe+empty_moov"}},
}
HOUR_GLITCHES = (600, 1800, 3000)


def read(path, start=0.0, stop=None, threads=1, **fields):
    """A clip's sample, and the first picture of each position that is no gap by its time."""
    clip = Clip("", path, start, stop)
    samples, pictures = decode([clip], whole_pictures(**fields or {"stride": 1}), threads)
    if isinstance(sample := samples[clip], VideoError):
        raise sample
    sound = zip(sample.times[~sample.gaps], sample.frames[~sample.gaps, 0], strict=True)
    return sample, {round(time * 25): pictures[frame] for time, frame in sound}


def draw(tmp_path, name, frames=300):
    """A sound video, and its pictures by frame number."""
    path = write_timed(tmp_path / name, moving_pictures(frames), range(frames), **WRITING[name])
    return path, read(path)[1]


def assert_same_pictures(found, sound):
    for frame, picture in found.items():
        np.testing.assert_array_equal(picture, sound[frame], f"frame {frame}")


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    "name",
    "b.mp4 b.mkv b.avi b.h264 open-gop.mp4 hevc.mp4 mpeg2.m2v mpeg4.avi mjpeg.avi ffv1.mkv".split(),  # noqa: SIM905
)
def test_damage_costs_only_the_frames_that_rest_on_it(tmp_path, name, threads):
    path, sound = draw(tmp_path, name)
    # A frame that earlier B-frames are predicted from, where there are any.
    packet = max(range(145, 150), key=lambda n: video_packets(path)[n].size)
    overwrite_packets(path, [packet])
    sample, found = read(path, threads=threads)
    lost = np.flatnonzero(sample.gaps)
    assert len(sample.times) == 300 and lost.min() >= 140 and lost.max() < 160
    assert sample.footage.lost_seconds == pytest.approx(len(lost) / 25)
    assert_same_pictures(found, sound)
    for frame in lost:  # read alone, a frame is either refused or right
        try:
            assert_same_pictures(read(path, frame / 25, (frame + 1) / 25, threads)[1], sound)
        except VideoError as error:
            assert "is damaged" in str(error)
    assert read(path, 0, 5)[0].footage.lost_seconds == 0


def test_zeros_in_a_cameras_own_notes_are_no_damage(tmp_path):
    path, sound = draw(tmp_path, "b.mp4", 30)
    data = bytearray(path.read_bytes())
    notes = data.index(b"x264 - core")
    data[notes : notes + 64] = bytes(64)
    path.write_bytes(data)
    sample, found = read(path)
    assert not sample.gaps.any()
    assert_same_pictures(found, sound)


@pytest.mark.parametrize("name", ["b.ts", "plain.ts", "hevc.ts"])
def test_data_lost_from_a_transport_stream_leaves_gaps_at_its_times(tmp_path, name):
    path, sound = draw(tmp_path, name)
    sample, found = read(remove_packets(path, [146], count=4))
    assert len(sample.times) == 300 and 4 <= sample.gaps.sum() <= 16
    assert_same_pictures(found, sound)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_a_reference_frame_that_a_recorder_dropped_is_damage(tmp_path, suffix):
    source, sound = draw(tmp_path, "b.mp4")
    sample, found = read(remux(source, tmp_path / f"a.{suffix}", keep=lambda n, _: n != 145))
    assert np.flatnonzero(sample.gaps).tolist() == list(range(144, 156))
    assert_same_pictures(found, sound)


@pytest.mark.parametrize("name", ["b.mkv", "live.mkv", "mpeg4.avi"])
@pytest.mark.parametrize("packet", [3, 150])
def test_damage_to_the_container_leaves_the_rest_at_its_times(tmp_path, name, packet):
    path, sound = draw(tmp_path, name, 1500)
    with path.open("r+b") as file:
        file.seek(video_packets(path)[packet].pos - 16)
        file.write(bytes(64))
    sample, found = read(path)
    assert len(sample.times) == 1500 and sample.footage.lost_seconds > 0
    assert_same_pictures(found, sound)


@pytest.mark.parametrize(
    "name", ["plain.ts", "plain.h264", "plain.nut", "live.mkv", "fragments.mp4", "a.gif"]
)
def test_a_recording_that_just_stops_is_its_whole_frames(tmp_path, name):
    path, sound = draw(tmp_path, name, 80)
    cut_within_packet(path, 60)
    assert count_rows(whole_pictures(stride=1, segments=10), [Clip("", path)]) == [6]
    for fields in {"stride": 1}, {"segments": 4}:
        sample, found = read(path, **fields)
        assert (max(found), sample.footage.frames, sample.footage.lost_seconds) == (59, 60, 0)
        assert_same_pictures(found, sound)


@pytest.mark.parametrize(
    "name", ["b.mp4", "b.mkv", "b.flv", "b.avi", "mpeg4.avi", "mpeg2.mxf", "vp8.ivf", "a.wmv"]
)
def test_a_copy_cut_short_fails_and_says_how_to_use_what_is_sound(tmp_path, name):
    path, sound = draw(tmp_path, name)
    cut_within_packet(path, 200)
    with pytest.raises(VideoError, match="is cut short") as refusal:
        read(path, segments=4)
    stop = float(re.search(r"'stop' of (\S+)", str(refusal.value))[1])
    assert 7 < stop < 8.5
    sample, found = read(path, 0, stop)
    assert sample.footage.lost_seconds == 0 and len(found) > 175
    assert_same_pictures({frame: found[frame] for frame in range(175)}, sound)
    clips = [Clip("", path), Clip("", path, 2, stop + 0.5)]
    assert all("cut short" in str(e) for e in from_frame_times(clips, lambda *_: 0).values())


@pytest.mark.parametrize("suffix", ["mkv", "flv"])
def test_a_longer_sound_track_is_not_missing_video(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    with av.open(str(path), "w") as container:
        video = container.add_stream("libx264", 25, width=96, height=64)
        sound = container.add_stream("aac", 8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 80_000), "f"), "fltp", "mono")
        silence.rate, silence.pts = 8000, 0
        container.mux([*sound.encode(silence), *sound.encode(None)])
        for picture in moving_pictures(25):
            container.mux(video.encode(av.VideoFrame.from_ndarray(picture)))
        container.mux(video.encode(None))
    path.write_bytes(path.read_bytes()[:-10])
    assert read(path)[0].footage.frames == 25


def test_a_clip_fails_for_a_tenth_of_its_segments_but_not_for_one_unlucky_burst(tmp_path):
    path = overwrite_packets(write_numbered(tmp_path / "a.mp4", range(301), options=NO_B), [144])
    sample, numbers = sampled_numbers(Clip("", path), segments=3, burst_frames=2)
    assert numbers.tolist() == [[0, 1], [156, 157], [299, 300]]
    assert sample.times[1] == pytest.approx(156 / 25) and sample.footage.lost_seconds == 0.48
    for fields in {"segments": 16}, {"stride": 2}:
        with pytest.raises(VideoError, match=r"0\.48 s are lost, the first at 5\.76 s.* 24%"):
            sampled_numbers(Clip("", path, 5.04, 7.04), **fields)


class Bars(torch.nn.Module):
    """Its features are the bits of the number in a burst's first frame."""

    def __init__(self):
        super().__init__()
        self.bursts = 0

    def forward(self, pixels):
        self.bursts += len(pixels)
        return (pixels[:, 1, 0, 24, 1::2] > 0).float()[..., None, None]


def embed(clip, only_parts=None, **fields):
    """The times, frame numbers and lost seconds that arrive; and how many bursts were embedded."""
    spec, network = whole_pictures(size=32, segments=64, burst_frames=2), Bars()
    spec = replace(spec, **fields)
    embedder, results = Embedder(backbone_of(network), spec, "cpu", batch_size=16), []
    (parts,) = count_rows(spec, [clip])
    clips = [ClipSlice.of(clip, n, parts, spec.segments) for n in only_parts or range(parts)]
    embed_clips(clips, embedder, results.append)
    results.sort(key=lambda result: result.clip.bursts.start)
    assert [result.clip for result in results] == clips
    bits = np.concatenate([result.features[:, 0, 0] for result in results]).astype(float)
    assert (np.isnan(bits).all(axis=1) == np.isnan(bits).any(axis=1)).all()
    times = np.concatenate([result.times for result in results])
    lost_seconds = max(result.footage.lost_seconds for result in results)
    return times, bits @ 2 ** np.arange(BITS), lost_seconds, network.bursts


@pytest.mark.parametrize("suffix", ["ts", "mp4"])
def test_an_hour_with_three_glitches_extracts_in_both_modes(tmp_path, suffix):
    clip = Clip("", damaged_recording(tmp_path / f"a.{suffix}", 3600, HOUR_GLITCHES))

    def is_spoilt(times):
        return sum((times > start - 0.3) & (times < start + 1.9) for start in HOUR_GLITCHES) > 0

    times, numbers, lost_seconds, _ = embed(clip, segments=61)
    np.testing.assert_allclose(numbers, times * RECORDING_FPS)
    assert lost_seconds == 6 and not is_spoilt(times).any()
    np.testing.assert_allclose(times, np.linspace(0, 3599.6, 61), atol=1.3)

    times, numbers, lost_seconds, embedded = embed(clip, stride=5)
    np.testing.assert_allclose(times, np.arange(3600))
    np.testing.assert_allclose(numbers, np.where(is_spoilt(times), np.nan, times * RECORDING_FPS))
    assert lost_seconds == 6 and embedded <= 3600 + 64 + 3 * 16  # one row twice; padded batches


def test_resumed_parts_and_parts_that_are_all_gaps(tmp_path):
    clip = Clip("", damaged_recording(tmp_path / "a.mp4", 60, (10, 40)))
    fields = {"stride": 1, "segments": 5, "burst_frames": 1}
    _, numbers, lost_seconds, _ = embed(clip, **fields)
    assert np.flatnonzero(np.isnan(numbers)).tolist() == [*range(50, 60), *range(200, 210)]
    assert lost_seconds == 4
    for part, found_lost in (10, 4), (20, 0):
        times, resumed, lost_on_resuming, _ = embed(clip, [part], **fields)
        np.testing.assert_array_equal(resumed, numbers[5 * part :][:5])
        assert times[0] == pytest.approx(part) and lost_on_resuming == found_lost
