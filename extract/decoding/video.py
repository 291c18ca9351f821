"""An open video file: its first video stream, as packets and as a decoder."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import av
from av.packet import Packet
from av.stream import Disposition

from stores.errors import VideoError

# Formats that hold their own pictures. Playlists and the like would open other files or URLs.
FORMATS = "mov,matroska,avi,mpegts,mpeg,mpegvideo,m4v,flv,asf,ogg,mxf,dv,h264,hevc,yuv4mpegpipe"
JOIN_WITHIN_PACKETS = 2
MOST_PIXELS = 16384 * 8704


class Video:
    """`on_packet` is called for each packet read, as a sign of life."""

    def __init__(
        self, path: Path, threads: int = 1, on_packet: Callable[[], None] = lambda: None
    ) -> None:
        self.path = path
        self._threads = threads
        self._on_packet = on_packet
        self._open()

    @property
    def pixel_aspect(self) -> float:
        return float(self.stream.sample_aspect_ratio or 1)

    @property
    def stated_seconds(self) -> float:
        """What the header says, which may be wrong; 0 if it says nothing."""
        if self.stream.duration and self.stream.time_base:
            return float(self.stream.duration * self.stream.time_base)
        return (self.container.duration or 0) / av.time_base

    def packets(self) -> Iterator[Packet[Any]]:
        """Packets from the current position on, in decoding order."""
        packets = (packet for packet in self.container.demux(self.stream) if packet.size)
        for packet in packets:
            self._on_packet()
            # Where transport streams were joined, their counters jump although nothing is lost.
            following = list(islice(packets, JOIN_WITHIN_PACKETS)) if packet.is_corrupt else []
            if any(later.is_keyframe for later in following):
                for joined in (packet, *following):
                    joined.is_corrupt = False
            yield from (packet, *following)

    def reopen(self) -> None:
        """Go back to the first packet, which not every format can seek to."""
        self.close()
        self._open()

    def close(self) -> None:
        self.container.close()

    def _open(self) -> None:
        try:
            self.container = av.open(
                str(self.path.absolute()),
                container_options={"protocol_whitelist": "file", "format_whitelist": FORMATS},
            )
        except av.FFmpegError as error:
            cause = "not a video, or one that is cut short or damaged"
            raise VideoError(error.strerror if isinstance(error, OSError) else cause) from error
        cover_art = Disposition.attached_pic
        streams = [s for s in self.container.streams.video if not s.disposition & cover_art]
        if not streams or streams[0].codec_context is None:
            self.close()
            raise VideoError("has no video stream that can be decoded")
        self.stream = streams[0]
        self.decoder = self.stream.codec_context
        if self.decoder.width * self.decoder.height > MOST_PIXELS:
            size = f"{self.decoder.width}x{self.decoder.height}"
            self.close()
            raise VideoError(f"its {size} frames are past the limit of {MOST_PIXELS:,} pixels")
        self.decoder.thread_type = "AUTO"
        self.decoder.thread_count = self._threads
        if self.decoder.name == "hevc":
            # Unlike the others, this decoder does not mark the frames that it could not finish.
            self.decoder.options = {"err_detect": "explode"}
