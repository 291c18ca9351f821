import json
import subprocess
import sys
from fractions import Fraction

import av
import numpy as np
import pytest
from av.video.reformatter import Colorspace

from extract.decoding import counting, seeking
from extract.decoding.hdr import HLG, PQ
from extract.decoding.index import index_packets
from extract.decoding.seeking import SeekingReader
from extract.decoding.video import Video
from pipeline.demo.encoding import write_video
from stores.clips import Clip
from stores.errors import VideoError
from tests.support.videos import (
    as_hdr,
    decode,
    draw_video,
    moving_pictures,
    pictures_in,
    read_straight_through,
    remux,
    spec_for,
)

X264 = "keyint=40:scenecut=0:b-adapt=0"
X265 = "keyint=40:scenecut=0:b-adapt=0:log-level=none"
MANY_B = {"x264-params": f"{X264}:bframes=8:b-pyramid=normal:ref=4"}
OPEN_GOP = {"x264-params": f"{X264}:bframes=6:open-gop=1"}
# name: codec, options, whether its frames can be reached by seeking
ENCODINGS = {
    "many-b.mp4": ("libx264", MANY_B, True),
    "many-b.mkv": ("libx264", MANY_B, True),
    "many-b.ts": ("libx264", MANY_B, True),
    "many-b.flv": ("libx264", MANY_B, True),
    "open-gop.mp4": ("libx264", OPEN_GOP, True),
    "open-gop.mkv": ("libx264", OPEN_GOP, True),
    "open-gop.ts": ("libx264", OPEN_GOP, True),
    "interlaced.ts": ("libx264", {"x264-params": f"{X264}:interlaced=1"}, True),
    "hevc.mp4": ("libx265", {"x265-params": f"{X265}:bframes=6"}, True),
    "hevc.ts": ("libx265", {"x265-params": f"{X265}:bframes=6"}, True),
    "hevc-layers.mp4": ("libx265", {"x265-params": f"{X265}:temporal-layers=3"}, True),
    "vp8.webm": ("libvpx", {"g": "40"}, True),
    "vp9.webm": ("libvpx-vp9", {"g": "40", "cpu-used": "8"}, True),
    "av1.mkv": ("libsvtav1", {"g": "40", "preset": "12"}, True),
    "mpeg2.ts": ("mpeg2video", {"g": "15", "bf": "2"}, True),
    "mpeg4.avi": ("mpeg4", {"g": "40"}, True),
    "mpeg4-b.avi": ("mpeg4", {"g": "40", "bf": "2"}, True),
    "ffv1.avi": ("ffv1", {}, True),
    "h264.avi": ("libx264", {"x264-params": f"{X264}:bframes=0"}, True),
    "many-b.avi": ("libx264", MANY_B, False),
    "open-gop.avi": ("libx264", OPEN_GOP, False),
    "intra-refresh.mp4": ("libx264", {"x264-params": f"{X264}:intra-refresh=1"}, False),
    "mpeg2.mpg": ("mpeg2video", {"g": "15", "bf": "2"}, False),
    "raw.h264": ("libx264", MANY_B, False),
}


def assert_matches_straight_read(path, threads=1):
    # At half the height, the fields of an interlaced frame need no blending of their own.
    pixels, times = read_straight_through(path, size=32)
    for segments, burst_frames in (7, 8), (23, 1):
        spec = spec_for(segments=segments, burst_frames=burst_frames, size=32, short_side=32)
        whole, part = Clip("whole", path), Clip("part", path, times[-1] / 3, times[-1] / 2)
        samples, pictures = decode([whole, part], spec, threads)
        assert samples[whole].frames[0, 0] == 0
        assert samples[whole].frames[-1, -1] == len(pixels) - 1
        for sample in samples.values():
            np.testing.assert_allclose(sample.times, times[sample.frames[:, 0]], atol=1e-9)
            for frame in sample.frames.ravel():
                np.testing.assert_array_equal(pictures[frame], pixels[frame], f"frame {frame}")


@pytest.mark.parametrize("name", ENCODINGS)
def test_sampled_frames_equal_a_straight_read(tmp_path, monkeypatch, name):
    codec, options, seekable = ENCODINGS[name]
    path = draw_video(tmp_path / name, 500, codec=codec, options=options)
    if seekable:
        monkeypatch.delattr(counting.CountingReader, "read")
    assert_matches_straight_read(path)
    assert_matches_straight_read(path, threads=3)


def test_only_what_is_sampled_is_decoded(tmp_path, monkeypatch):
    path = draw_video(tmp_path / "long.mp4", 2000, options={"x264-params": f"{X264}:bframes=3"})
    decoded, checked = [], seeking._checked
    monkeypatch.setattr(
        seeking, "_checked", lambda *a: (decoded.append(f) or f for f in checked(*a))
    )
    reader = SeekingReader(video := Video(path), index_packets(video))
    assert len(list(reader.read(np.array([435, 1635])))) == 2
    # Each lies 35 frames after its keyframe, and half of those are never referred to.
    assert len(decoded) <= 42


def test_variable_frame_rate_and_a_late_start(tmp_path):
    def slow_second_half(packet):
        second = int(1 / packet.time_base)
        packet.pts, packet.dts = (
            t + 3 * max(0, t - 4 * second) + 9 * second for t in (packet.pts, packet.dts)
        )

    path = remux(draw_video(tmp_path / "a.mp4", 200), tmp_path / "b.mkv", retime=slow_second_half)
    assert_matches_straight_read(path)
    (sample,) = decode([Clip("", path)], spec_for(segments=11, burst_frames=1))[0].values()
    np.testing.assert_allclose(sample.times, np.linspace(0, 19.84, 11), atol=0.081)


@pytest.mark.parametrize("options", [MANY_B, OPEN_GOP])
def test_a_recording_that_starts_between_keyframes(tmp_path, options):
    data = draw_video(tmp_path / "whole.ts", 300, options=options).read_bytes()
    (tmp_path / "cut.ts").write_bytes(data[len(data) // 188 // 5 * 188 :])
    assert_matches_straight_read(tmp_path / "cut.ts")


def test_joined_recordings_whose_clock_restarts(tmp_path):
    parts = [draw_video(tmp_path / f"{seed}.ts", 100, seed).read_bytes() for seed in (0, 1)]
    path = tmp_path / "joined.ts"
    path.write_bytes(b"".join(parts))
    (sample,) = (found := decode([Clip("", path)], spec_for()))[0].values()
    assert sample.times[-1] == pytest.approx(192 / 25)
    np.testing.assert_array_equal(found[1][199], read_straight_through(tmp_path / "1.ts")[0][-1])


def test_packets_timed_in_decoding_order(tmp_path):
    def forget_reordering(packet):
        packet.pts = packet.dts = packet.dts + 10_000

    source = draw_video(tmp_path / "a.mp4", 200, options=MANY_B)
    assert_matches_straight_read(remux(source, tmp_path / "b.mp4", retime=forget_reordering))


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi"])
def test_metadata_need_not_be_utf8(tmp_path, suffix):
    path = tmp_path / f"tagged.{suffix}"
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", 25, width=64, height=64)
        container.metadata["title"] = stream.metadata["title"] = "Cafe camera"
        frame = av.VideoFrame.from_ndarray(np.full((64, 64, 3), 200, np.uint8))
        container.mux([*stream.encode(frame), *stream.encode(None)])
    assert b"Cafe" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Cafe", "Café".encode("latin-1")))
    _, pictures = decode([Clip("", path)], spec_for())
    np.testing.assert_allclose(pictures[0], 200, atol=3)


def test_awkward_files_give_what_is_expected_of_them(shared):
    folder = shared / "data/awkward"
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        clip, spec = Clip(name, folder / name), spec_for(segments=2, burst_frames=1)
        if expected["must_refuse"]:
            with pytest.raises(VideoError, match="not a video"):
                decode([clip], spec)
            continue
        samples, pictures = decode([clip], spec)
        assert samples[clip].frames[-1, 0] + 1 == expected["frames"], name
        length = expected["last_frame_time"] - expected["first_frame_time"]
        assert samples[clip].times.tolist() == pytest.approx([0, length], abs=0.002), name

        with av.open(str(clip.video)) as container:
            stored = next(container.decode(video=0)).to_image()
        shown = stored.rotate(expected["rotation_ccw"], expand=True)
        shown = shown.resize((expected["display_width"], expected["display_height"]))
        side = min(shown.size)
        left, top = ((extent - side) / 2 for extent in shown.size)
        square = np.asarray(shown.resize((64, 64), 2, (left, top, left + side, top + side)), float)
        if "hdr" not in name:
            assert np.abs(pictures[0] - square).mean() < 9, name


@pytest.mark.parametrize(("matrix", "tag"), [(Colorspace.ITU601, 6), (Colorspace.ITU709, 1)])
@pytest.mark.parametrize("levels", ["MPEG", "JPEG"])
def test_colour_follows_the_streams_matrix_and_range(tmp_path, matrix, tag, levels):
    green = np.full((64, 64, 3), (30, 200, 60), np.uint8)
    with av.open(str(tmp_path / "green.mkv"), "w") as container:
        stream = container.add_stream("ffv1", 25, width=64, height=64, pix_fmt="yuv444p")
        frame = av.VideoFrame.from_ndarray(green).reformat(
            format="yuv444p", dst_colorspace=matrix, dst_color_range=levels
        )
        stream.codec_context.colorspace, stream.codec_context.color_range = tag, frame.color_range
        frame.pts, frame.time_base = 0, Fraction(1, 25)
        container.mux([*stream.encode(frame), *stream.encode(None)])
    _, pictures = decode([Clip("", tmp_path / "green.mkv")], spec_for())
    assert np.abs(pictures[0].astype(int) - green).max() <= 2


def first_picture(clip):
    return decode([clip], spec_for(segments=2, burst_frames=1))[1][0].astype(int)


@pytest.mark.parametrize("transfer", [HLG, PQ])
def test_hdr_looks_like_its_ordinary_twin(shared, tmp_path, transfer):
    source = shared / "data/kinetics/v_ZNVhz7ctTq0.mp4"
    hdr = as_hdr(tmp_path / "hdr.mkv", pictures_in(source)[:2], transfer)
    assert np.abs(first_picture(Clip("", hdr)) - first_picture(Clip("", source))).mean() < 4


def test_a_change_of_size_in_mid_stream(tmp_path):
    parts = [
        write_video(tmp_path / f"{h}.ts", moving_pictures(30, height=h, width=w))
        for h, w in ((64, 96), (128, 160))
    ]
    (tmp_path / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    _, pictures = decode([Clip("", tmp_path / "joined.ts")], spec_for(segments=2, burst_frames=1))
    np.testing.assert_array_equal(pictures[0], read_straight_through(parts[0])[0][0])
    np.testing.assert_array_equal(pictures[59], read_straight_through(parts[1])[0][-1])


def test_a_clip_cut_without_re_encoding_starts_at_its_cut(tmp_path):
    def earlier(packet):
        shift = int(Fraction(13, 25) / packet.time_base)
        packet.pts, packet.dts = packet.pts - shift, packet.dts - shift

    source = draw_video(tmp_path / "whole.mp4", 100, options=MANY_B)
    cut = remux(source, tmp_path / "cut.mp4", retime=earlier)
    assert_matches_straight_read(cut)
    np.testing.assert_array_equal(
        first_picture(Clip("", cut)), read_straight_through(source)[0][13]
    )


def test_frames_past_the_size_limit_are_refused(tmp_path):
    (tmp_path / "huge.y4m").write_text("YUV4MPEG2 W16000 H16000 F25:1 C420\nFRAME\n")
    with pytest.raises(VideoError, match="past the limit"):
        decode([Clip("", tmp_path / "huge.y4m")], spec_for())


def test_a_playlist_posing_as_a_video_is_refused(tmp_path):
    draw_video(tmp_path / "real.mp4")
    draw_video(tmp_path / "real.ts")
    playlists = {
        "list.mp4": "ffconcat version 1.0\nfile real.mp4\n",
        "list.m3u8": "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:1.6,\nreal.ts\n#EXT-X-ENDLIST\n",
    }
    for name, text in playlists.items():
        (tmp_path / name).write_text(text)
        with pytest.raises(VideoError, match="not a video"):
            decode([Clip("", tmp_path / name)], spec_for())


def test_memory_does_not_grow_with_the_videos_length(tmp_path):
    program = (
        "import sys; from pathlib import Path; from stores.clips import Clip;"
        "from tests.support.videos import decode, spec_for;"
        "decode([Clip('', Path(sys.argv[1]))], spec_for(segments=64));"
        "print(Path('/proc/self/status').read_text().split('VmHWM:')[1].split()[0])"
    )
    peaks = []
    for frames in (600, 24_000):
        still = (np.full((96, 128, 3), n % 256, np.uint8) for n in range(frames))
        path = write_video(tmp_path / "a.mp4", still, options={"preset": "ultrafast"})
        peaks.append(int(subprocess.check_output([sys.executable, "-c", program, path])))
    assert peaks[1] < 1.1 * peaks[0]
