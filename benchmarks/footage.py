"""Long videos of real footage, made from the surveillance clips in ../shared."""

import itertools

import av

from benchmarks.common import SHARED, WORK
from pipeline.demo.encoding import write_video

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
            _loop(_piece(height, codec), path, minutes * 60 * FPS)
    return folder


def _piece(height, codec):
    if not (path := WORK / f"piece-{height}p-{codec}.mp4").exists():
        pictures = itertools.islice(_pictures(height), PIECE_SECONDS * FPS)
        write_video(path, pictures, FPS, *CODECS[codec])
    return path


def _pictures(height):
    def sharpest_first(path):
        with av.open(str(path)) as container:
            return -container.streams.video[0].height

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
