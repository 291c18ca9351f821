"""Cutting events out as clips."""

import json
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

import longact as api
from stores.tables import write_table
from tests.support.numbered import number_in, numbered_picture, write_numbered

pytestmark = pytest.mark.usefixtures("here")


def events(*rows, columns=("video", "start", "stop", "label")):
    write_table(Path("events.csv"), columns, rows)
    return "events.csv"


def played(path):
    """The number in each frame, each frame's time, and the length that the file states."""
    with av.open(str(path)) as container:
        frames = list(container.decode(video=0))
        assert not frames[0].rotation and frames[0].format.name == "yuv420p"
        numbers = [number_in(frame.to_ndarray(format="rgb24")) for frame in frames]
        return numbers, [frame.time for frame in frames], container.duration / av.time_base


@pytest.mark.parametrize(
    ("name", "writing"),
    [
        ("a.mp4", {"options": {"g": "30", "bf": "3"}}),
        ("turned.mov", {"orientation": (90, True)}),
        ("counted.mpg", {"codec": "mpeg2video", "options": {"qmax": "2"}}),
        ("odd.mkv", {"codec": "ffv1", "pixel_format": "yuv444p", "size": (65, 129)}),
    ],
)
def test_clips_have_exactly_their_frames(name, writing):
    write_numbered(Path(name), range(100), **writing)
    # The first six overlap, which is more than are written at once.
    spans = [(n, 40 + n) for n in range(33, 39)] + [(0, 1), (90, 100)]
    done = api.cut(events(*[(name, a / 25, b / 25, "x") for a, b in spans]), "clips")
    assert not done.failures
    for path, (first, end) in zip(done.paths, spans, strict=True):
        numbers, times, length = played(path)
        assert numbers == list(range(first, end))
        assert [*times, length] == pytest.approx(np.arange(end - first + 1) / 25, abs=1e-3)


def test_a_variable_rate_points_and_padding():
    ticks = [*range(20), *range(20, 80, 3)]
    write_numbered(Path("a.mp4"), ticks)
    rows = [("a.mp4", 0.7, 1.1, "x"), ("a.mp4", 0, 0, "point"), ("a.mp4", 3, "", "end")]
    rows += [("a.mp4", 0, 1, "unannotated"), ("a.mp4", "", "", "")]
    span, point, end = map(played, api.cut(events(*rows), "clips", pad=0.1).paths)
    assert span[0] == list(range(15, 24))
    assert [*span[1], span[2]] == pytest.approx((np.array(ticks[15:25]) - 15) / 25, abs=1e-3)
    assert point[0] == list(range(22)) and end[0] == [38, 39]


def test_a_region_keeps_its_colour():
    write_numbered(Path("a.mp4"), range(5))
    table = events(("a.mp4", "x", "0,0,0.25,0.25"), columns=("video", "label", "region"))
    (path,) = api.cut(table, "clips").paths
    with av.open(str(path)) as container:
        picture = next(container.decode(video=0)).to_ndarray(format="rgb24")
    assert picture.shape == (16, 32, 3)
    assert picture[8, 16] == pytest.approx(numbered_picture(0)[0, 0], abs=6)


@pytest.mark.parametrize("name", ["a.mp4", "a.ts"])
def test_sound_stays_with_its_frames(name):
    rate = 44_100
    samples = np.zeros((1, 6 * rate), np.float32)
    samples[0, 4 * rate : 5 * rate] = 0.5 * np.sin(np.arange(rate) / 10)
    with av.open(name, "w") as container:
        pictures = container.add_stream("libx264", 25, width=128, height=64)
        sound = container.add_stream("aac", rate, layout="mono")
        for number in range(150):
            picture = av.VideoFrame.from_ndarray(numbered_picture(number))
            picture.pts = number
            part = av.AudioFrame.from_ndarray(samples[:, number * 1764 :][:, :1764], "fltp", "mono")
            part.sample_rate, part.pts, part.time_base = rate, number * 1764, Fraction(1, rate)
            container.mux([*pictures.encode(picture), *sound.encode(part)])
        container.mux([*pictures.encode(None), *sound.encode(None)])
    table = events((name, 3.6, 5.4, "beep"))
    (path,) = api.cut(table, "clips").paths
    with av.open(str(path)) as container:
        heard = np.hstack([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    loud = np.flatnonzero(np.abs(heard) > 0.1) / 48_000
    assert [loud[0], loud[-1]] == pytest.approx([0.4, 1.4], abs=0.005)
    assert played(path)[2] == pytest.approx(1.8, abs=0.03)
    with av.open(str(api.cut(table, "silent", mute=True).paths[0])) as container:
        assert not container.streams.audio


def test_names_are_safe_and_nothing_is_replaced(longact):
    for folder in ("a", "A"):
        Path(folder).mkdir()
        write_numbered(Path(folder, "v.mp4"), range(10))
    labels = ["../../up", "/root", "fall", "x" * 300]
    events(*[(f"{folder}/v.mp4", 0, 0.2, label) for folder in "aA" for label in labels])
    paths = list(map(Path, longact("cut", "events.csv", "clips").stdout.splitlines()))
    assert sorted(paths) == sorted(Path("clips").glob("*/*"))
    assert len({str(path).casefold() for path in paths}) == 8
    written = [path.stat().st_mtime_ns for path in paths]
    again = longact("cut", "events.csv", "clips", "--label=fall").stdout.split()
    assert again == [str(paths[2]), str(paths[6])]
    assert "would be lost" in longact("cut", "events.csv", "clips", "--pad=1", status=1).stderr
    assert [path.stat().st_mtime_ns for path in paths] == written
    write_numbered(paths[0], range(3)), paths[1].unlink()
    assert str(paths[0]) in longact("cut", "events.csv", "clips", status=1).stderr
    assert played(paths[0])[0] == [0, 1, 2] and not paths[1].exists()
    assert "no event 'fal'" in longact("cut", "events.csv", "clips", "--label=fal", status=2).stderr


def test_a_bad_event_fails_alone(longact):
    path = write_numbered(Path("a.mp4"), range(60), options={"g": "20", "sc_threshold": "0"})
    with av.open("a.mp4") as container:
        packet = list(container.demux())[30]
    content = bytearray(path.read_bytes())
    content[packet.pos : packet.pos + packet.size] = b"\xff" * packet.size
    path.write_bytes(content)
    spans = [(0, 0.4), (0.9, 1.5), (2, 2.2), (9, 10)]
    events(*[("a.mp4", *span, "x") for span in spans], ("gone.mp4", 0, 1, "x"))
    errors = longact("cut", "events.csv", "clips", status=1).stderr
    assert "a.mp4@0.9-1.5: is damaged" in errors and "gone.mp4@0-1: " in errors
    assert "a.mp4@9-10: the span 9-10 s lies outside" in errors
    assert [played(path)[0][0] for path in sorted(Path("clips/x").iterdir())] == [0, 50]


def test_awkward_videos_come_out_in_their_displayed_shape(shared):
    folder = shared / "data/awkward"
    expected = json.loads((folder / "expected.json").read_text())
    playable = {name: facts for name, facts in expected.items() if not facts["must_refuse"]}
    done = api.cut(events(*[(str(folder / name), 0, 0.1, "x") for name in playable]), "clips")
    assert not done.failures
    for path, facts in zip(done.paths, playable.values(), strict=True):
        with av.open(str(path)) as container:
            frame = next(container.decode(video=0))
        shape = facts["display_width"], facts["display_height"]
        assert (frame.width, frame.height) == pytest.approx(shape, abs=1), path
