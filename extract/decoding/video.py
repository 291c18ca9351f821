"""An open video file: its first video stream, as packets and as a decoder."""

from __future__ import annotations

import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av
import av.logging
from av.packet import Packet

from stores.errors import VideoError
from stores.video_files import open_video

MAX_PIXELS = 16384 * 8704
# A demuxer that refuses this many times in a row has found no way past the damage.
MAX_READ_ERRORS = 1000
# Unlike the others, these decoders do not mark incomplete frames as corrupt.
SILENT_DECODERS = ("hevc", "mjpeg")
# These do, but with B-frames one thread may output a frame before another has marked it.
RACING_DECODERS = ("h264", "mpeg4")
# These report damage only in the log.
LOGGING_DECODERS = ("ffv1", "gif")


class Video:
    """An open video. `on_packet` is called for each packet read, as a heartbeat."""

    def __init__(
        self, path: Path, threads: int = 1, on_packet: Callable[[], None] = lambda: None
    ) -> None:
        self.path = path
        self.on_packet = on_packet
        # Changes to these two take effect on reopening.
        self.threads = threads
        self.demuxer_options: dict[str, str] = {}
        with logged_errors() as self.errors_on_opening:
            self._open()

    @property
    def format(self) -> str:
        """FFmpeg's first name for it: `mov` is also MP4, and `matroska` is also WebM."""
        return self.container.format.name.partition(",")[0]

    @property
    def pixel_aspect(self) -> float:
        return float(self.stream.sample_aspect_ratio or 1)

    @property
    def tick_seconds(self) -> float:
        return float(self.stream.time_base or 0)

    @property
    def clock_may_jump(self) -> bool:
        """In formats made for broadcast, a jump of the clock does not mean that time passed."""
        return bool(self.container.format.flags & av.format.Flags.ts_discont.value)

    @property
    def stated_seconds(self) -> float:
        """The duration in the header, which may be wrong, or 0 if there is none."""
        if self.stream.duration and self.stream.time_base:
            return float(self.stream.duration * self.stream.time_base)
        return (self.container.duration or 0) / av.time_base

    def packets(self, of_all_streams: bool = False) -> Iterator[Packet[Any]]:
        """Packets from the current position on, in decoding order.

        The first one after something unreadable is marked as corrupt.
        """
        errors = 0
        while errors < MAX_READ_ERRORS:
            try:
                for packet in self.container.demux(() if of_all_streams else self.stream):
                    if packet.size:
                        self.on_packet()
                        if errors:
                            packet.is_corrupt, errors = True, 0
                        yield packet
                return
            except av.FFmpegError as error:
                if error.errno == errno.EIO:  # the disk's fault, not the file's
                    raise
                errors += 1

    def reopen(self, **just_once: str) -> None:
        """Go back to the first packet, which not every format can seek to."""
        self.close()
        self._open(**just_once)

    def close(self) -> None:
        self.container.close()

    def _open(self, **options: str) -> None:
        self.container, self.stream = open_video(self.path, **self.demuxer_options, **options)
        self.decoder = self.stream.codec_context
        if self.decoder.width * self.decoder.height > MAX_PIXELS:
            size = f"{self.decoder.width}x{self.decoder.height}"
            self.close()
            raise VideoError(f"its {size} frames are past the limit of {MAX_PIXELS:,} pixels")
        name = self.decoder.name
        # Frame threads log too late to tell which packet is meant, and garble some Theora frames.
        self.decoder.thread_type = "SLICE" if name in (*LOGGING_DECODERS, "theora") else "AUTO"
        self.decoder.thread_count = self.threads
        may_race = name in RACING_DECODERS and self.threads > 1 and self.decoder.has_b_frames
        if may_race or name in SILENT_DECODERS:
            self.decoder.options = {"err_detect": "explode"}


@contextmanager
def logged_errors() -> Iterator[list[tuple[int, str, str]]]:
    """Collect the errors that FFmpeg logs within the block, as (level, source, message)."""
    level = av.logging.get_level()
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture() as lines:
            yield lines
    finally:
        av.logging.set_level(level)
