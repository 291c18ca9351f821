"""Files as cameras and recorders write them give the pictures and times that a player shows."""

import json
from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from extract.lengths import count_rows
from stores.clips import Clip
from stores.errors import VideoError
from tests.support.numbered import ORIENTATIONS, sampled_numbers, whole_pictures, write_numbered
from tests.support.videos import decode, remux

MODES = [{"segments": 7, "burst_frames": 4}, {"stride": 2, "burst_frames": 4}]
X265 = {"x265-params": "log-level=none:keyint=12", "preset": "ultrafast"}
# codec: its options, pixel formats and containers
CODECS = {
    "libx264": ({"g": "12"}, "yuv420p yuv422p yuv444p yuv420p10le gray", "mp4 mkv ts flv nut h264"),
    "libx265": (X265, "yuv420p yuv420p10le", "mp4 mkv ts hevc"),
    "libvpx": ({"g": "12", "b": "1M"}, "yuv420p", "webm ivf"),
    "libvpx-vp9": ({"g": "12", "cpu-used": "8"}, "yuv420p yuv444p", "webm mp4 ivf"),
    "mpeg2video": ({"bf": "2", "b": "2M"}, "yuv420p yuv422p", "ts mpg mkv mxf m2v"),
    "mpeg4": ({"b": "2M"}, "yuv420p", "avi mp4 mkv nut"),
    "wmv2": ({"b": "2M"}, "yuv420p", "wmv"),
    "mjpeg": ({"b": "2M"}, "yuvj420p yuvj444p", "avi mov mjpeg"),
    "ffv1": ({}, "bgr0 gray16le yuv410p yuv444p16le", "mkv avi nut"),
    "prores": ({}, "yuv422p10le", "mov"),
    "rawvideo": ({}, "yuyv422 bgr24", "avi nut"),
    "png": ({}, "rgb24 rgb48be gray", "mov"),
    "gif": ({}, "rgb8", "gif"),
}
HOLD_A_MATRIX = ("mp4", "mov", "mkv")
HOLD_ANY_TIMES = (*HOLD_A_MATRIX, "webm", "ts", "flv", "nut", "ivf")


def every_picture(path):
    clip = Clip("", path)
    samples, pictures = decode([clip], whole_pictures(stride=1))
    return samples[clip], pictures


@pytest.mark.parametrize("mode", MODES, ids=["evenly", "stride"])
def test_camera_files_have_their_twins_pictures_and_the_expected_times(shared, mode):
    folder, spec = shared / "data/camera", whole_pictures(**mode)
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        clip = Clip(name, folder / name)
        if name == "glitch.h264":  # a quarter of it is lost
            assert "1 s are lost, the first at 2.00 s" in str(decode([clip], spec)[0][clip])
            clip = Clip(name, clip.video, 3)
        samples, pictures = decode([clip], spec)
        sample = samples[clip]
        assert sample.footage.frames + round(clip.start_seconds * 25) == expected["frames"], name
        assert sample.footage.lost_seconds == 0, name

        times = next(iter(decode([clip], whole_pictures(stride=1))[0].values())).times
        if expected["last_frame_seconds"] is not None:
            assert times[-1] == pytest.approx(expected["last_frame_seconds"], abs=0.001), name
        np.testing.assert_array_equal(
            sample.times, times[sample.frames[:, 0] - sample.frames[0, 0]]
        )
        twin, twins_pictures = every_picture(folder / (expected["twin"] or "twins/plain.mp4"))
        if name.endswith(("webm", "MTS", "mpg", "dav")):
            np.testing.assert_allclose(times, twin.times, atol=0.05, err_msg=name)
        for frame, picture in pictures.items():
            difference = np.abs(picture.astype(int) - twins_pictures[frame])
            if expected["twin"]:
                assert difference.mean() < 2.5, (name, frame)
            else:  # it has its own colours, but the same grey bars
                assert np.median(difference) < 10 and difference[32].max() < 60, (name, frame)


def test_field_coded_video_is_counted_in_frames(shared):
    clip = Clip("", shared / "data/camera/fields.MTS")
    assert count_rows(whole_pictures(stride=2, segments=10), [clip]) == [5]


@st.composite
def recordings(draw):
    codec = draw(st.sampled_from(sorted(CODECS)))
    options, pixel_formats, containers = CODECS[codec]
    container = draw(st.sampled_from(containers.split()))
    steps = np.ones(draw(st.integers(12, 40)), int)
    if container in HOLD_ANY_TIMES:
        steps = np.random.default_rng(draw(st.integers(0, 99))).choice(
            draw(st.sampled_from([[1], [1, 2, 3], [1] * 9 + [100]])), len(steps)
        )
        steps[0] = draw(st.sampled_from([0, 7, 5000]))
    else:
        steps[0] = 0
    writing = {
        "codec": codec,
        "options": options,
        "pixel_format": draw(st.sampled_from(pixel_formats.split())),
        "rate": draw(st.sampled_from([25, 30, 50])) if container in HOLD_ANY_TIMES else 25,
        "orientation": draw(
            st.sampled_from(ORIENTATIONS[: 8 if container in HOLD_A_MATRIX else 1])
        ),
    }
    return container, np.cumsum(steps), writing


@settings(max_examples=150)
@given(recordings(), st.sampled_from([*MODES, {"segments": 5, "fps": 10.0}]), st.integers(1, 2))
def test_the_right_frame_is_at_each_time(tmp_path_factory, recording, mode, threads):
    container, ticks, writing = recording
    path = write_numbered(tmp_path_factory.mktemp("drawn") / f"a.{container}", ticks, **writing)
    sample, numbers = sampled_numbers(Clip("", path), threads, **mode)
    np.testing.assert_array_equal(numbers, sample.frames)
    shown_at = (ticks - ticks[0]) / writing["rate"]
    np.testing.assert_allclose(sample.times, shown_at[numbers[:, 0]], atol=0.0011)
    assert sample.footage.lost_seconds == 0
    assert "fps" in mode or sample.footage.frames == len(ticks)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.ts", "libx264"), ("b.ts", "mpeg2video"), ("a.mpg", "mpeg2video")]
)
def test_a_broadcast_clock_that_leaps_ahead_is_closed_up(tmp_path, name, codec):
    ticks = np.arange(200) + 3600 * 25 * (np.arange(200) >= 96)
    options = {"g": "12", "b": "2M", "bf": "0"}
    path = write_numbered(tmp_path / name, ticks, codec=codec, options=options)
    sample, numbers = sampled_numbers(Clip("", path), segments=64)
    np.testing.assert_array_equal(numbers[:, 0], np.linspace(0, 199, 64).round())
    np.testing.assert_allclose(sample.times, numbers[:, 0] / 25, atol=1e-6)


@pytest.mark.parametrize("fields", [{}, {"fps": 25.0}], ids=str)
def test_a_pause_keeps_its_time_but_does_not_swallow_the_sample(tmp_path, fields):
    ticks = np.arange(200) + 3600 * 25 * (np.arange(200) >= 96)
    path = write_numbered(tmp_path / "a.mkv", ticks)
    sample, numbers = sampled_numbers(Clip("", path), segments=64, **fields)
    np.testing.assert_allclose(numbers[:, 0], np.linspace(0, 199, 64), atol=0.51)
    np.testing.assert_allclose(sample.times, ticks[numbers[:, 0]] / 25)


def test_joined_recordings_keep_their_variable_rates(tmp_path):
    ticks = np.cumsum([0, *[1, 3] * 10, 1])
    part = write_numbered(tmp_path / "a.ts", ticks, options={"bf": "0"}).read_bytes()
    (tmp_path / "joined.ts").write_bytes(2 * part)
    sample, numbers = sampled_numbers(Clip("", tmp_path / "joined.ts"), stride=1)
    assert numbers[:, 0].tolist() == 2 * list(range(len(ticks)))
    np.testing.assert_allclose(sample.times * 25, [*ticks, *(ticks + ticks[-1] + 1)])


def test_a_palette_that_changes_between_keyframes(tmp_path):
    shades = [40] * 50 + [200] * 50
    with av.open(str(tmp_path / "a.avi"), "w") as container:
        stream = container.add_stream("rawvideo", 25, width=64, height=64, pix_fmt="pal8")
        for number, shade in enumerate(shades):
            indices, palette = np.ones((64, 64), "u1"), np.full((256, 4), shade, "u1")
            frame = av.VideoFrame.from_ndarray((indices, palette), format="pal8")
            frame.pts, frame.time_base = number, Fraction(1, 25)
            container.mux(stream.encode(frame))
    _, pictures = decode([Clip("", tmp_path / "a.avi", 0.5)], whole_pictures(segments=4))
    assert [picture.mean() for picture in pictures.values()] == [40, 40, 200, 200]


def test_packets_that_hold_no_frame_are_not_counted(tmp_path):
    def hide_every_other(packet):
        if packet.pts % 2:
            packet.update(bytes([bytes(packet)[0] & ~0x10]) + bytes(packet)[1:])

    source = write_numbered(tmp_path / "a.ivf", range(40), codec="libvpx", options={"b": "1M"})
    clip = Clip("", remux(source, tmp_path / "b.ivf", retime=hide_every_other))
    assert count_rows(whole_pictures(stride=1, segments=10), [clip]) == [2]
    assert sampled_numbers(clip, stride=1)[1][:, 0].tolist() == list(range(0, 40, 2))


@pytest.mark.parametrize("name", ["photo.jpg", "photo.png", "photo.tif"])
def test_a_single_picture_is_not_a_video(tmp_path, name):
    av.VideoFrame(64, 64, "rgb24").to_image().save(tmp_path / name)
    with pytest.raises(VideoError, match="not a video"):
        decode([Clip("", tmp_path / name)], whole_pictures())
