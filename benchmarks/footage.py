"""Long videos of real footage, made from the surveillance clips in ../shared."""

import itertools
import shutil

import av
import numpy as np

from benchmarks.common import SHARED, WORK
from pipeline.demo.encoding import write_video
from stores.tables import write_table

FPS = 30
CODECS = {
    "h264": ("libx264", {"preset": "faster", "x264-params": "keyint=150:bframes=3:scenecut=0"}),
    "hevc": ("libx265", {"preset": "ultrafast", "x265-params": "keyint=150:log-level=none"}),
}
PIECE_SECONDS = 35


def long_videos(count, minutes=10, height=720, codec="h264"):
    """A folder of videos that each loop one encoded piece: encoding them whole takes hours."""
    folder = WORK / f"{count}x{minutes}min-{height}p-{codec}"
    for number in range(count):
        if not (path := folder / f"{number:03}.mp4").exists():
            folder.mkdir(parents=True, exist_ok=True)
            _loop(_piece(height, codec), path, round(minutes * 60 * FPS))
    return folder


def segments(count):
    """A manifest of one long video's segments, unsorted and often overlapping.

    As in EPIC-55, they last 3.7 s on average and one starts every 4.2 s.
    """
    rng, video = np.random.default_rng(0), long_videos(1) / "000.mp4"
    starts = rng.uniform(0, 4.2 * count, count).round(2)
    stops = (starts + 0.6 + rng.exponential(3.1, count)).round(2)
    verbs, nouns = rng.choice(["open", "close", "take"], count), rng.choice(["jar", "door"], count)
    spans = zip(starts, stops, verbs, nouns, strict=True)
    rows = [(number, video, *span, "train") for number, span in enumerate(spans)]
    path = WORK / f"{count}-segments.csv"
    write_table(path, ["id", "video", "start", "stop", "verb", "noun", "split"], rows)
    return path


def some_of(videos, count):
    """A folder of `count` videos, evenly spread over those in another."""
    folder, paths = WORK / f"{count}-of-{videos.name}", sorted(videos.rglob("*.mp4"))
    folder.mkdir(parents=True, exist_ok=True)
    for path in paths[:: max(1, len(paths) // count)][:count]:
        shutil.copyfile(path, folder / f"{path.parent.name}-{path.name}")
    return folder


def _piece(height, codec):
    if not (path := WORK / f"piece-{height}p-{codec}.mp4").exists():
        pictures = itertools.islice(_pictures(height), PIECE_SECONDS * FPS)
        write_video(path, pictures, FPS, *CODECS[codec])
    return path


def _pictures(height):
    def sharpest_first(path):
        with av.open(str(path)) as container:
            return -container.streams.video[0].codec_context.height

    for path in sorted(sorted(SHARED.glob("data/fights/*/*.mp4")), key=sharpest_first):
        with av.open(str(path)) as container:
            for frame in container.decode(video=0):
                yield frame.to_ndarray(width=height * 16 // 9, height=height, format="rgb24")


def _loop(piece, path, frames):
    with av.open(str(path), "w") as new:
        with av.open(str(piece)) as old:
            stream = new.add_stream_from_template(old.streams.video[0])
        written = 0
        for lap in itertools.count():
            with av.open(str(piece)) as old:
                for packet in old.demux(video=0):
                    if written >= frames and packet.is_keyframe:
                        return
                    if packet.size:
                        shift = int(lap * PIECE_SECONDS / packet.time_base)
                        packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                        packet.stream = stream
                        new.mux(packet)
                        written += 1
