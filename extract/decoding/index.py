"""One pass over a video's packets, without decoding: where each frame is, and is the file whole."""

from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import av.logging
import numpy as np
from numpy.typing import NDArray

from extract.decoding.video import Video
from stores.errors import VideoError

# No codec shows a frame this many places from where it decodes it; a restarted clock does.
MOST_REORDERED = 64


class MisleadingTimestamps(Exception):
    """The packets' timestamps do not name the frames that come out of the decoder."""


@dataclass(frozen=True)
class PacketIndex:
    """Packets count in decoding order, frames in the order that they are shown."""

    packet_pts: NDArray[np.int64]
    packet_dts: NDArray[np.int64]
    frame_packets: NDArray[np.intp]  # the packet that holds each frame
    key_packets: NDArray[np.intp]
    by_pts: NDArray[np.intp]

    @property
    def frame_pts(self) -> NDArray[np.int64]:
        return self.packet_pts[self.frame_packets]

    @property
    def reorders(self) -> bool:
        return bool((np.diff(self.frame_packets) < 0).any())

    def keys_before(self, frames: NDArray[np.int64]) -> NDArray[np.intp]:
        """For each frame, the packet where decoding must start.

        Going by pts sends the leading frames of an open GOP to the keyframe before theirs.
        """
        pts = self.packet_pts[self.frame_packets[frames]]
        return self.key_packets[
            np.searchsorted(self.packet_pts[self.key_packets], pts, "right") - 1
        ]

    def packet_with(self, pts: int | None) -> int | None:
        if pts is None:
            return None
        place = np.searchsorted(self.packet_pts, pts, sorter=self.by_pts)
        packet = int(self.by_pts[min(int(place), len(self.by_pts) - 1)])
        return packet if self.packet_pts[packet] == pts else None


def index_packets(video: Video) -> PacketIndex:
    pts, dts, is_key, is_shown = array("q"), array("q"), array("b"), array("b")
    all_timed = True
    with _refusing_damage(video):
        for packet in video.packets():
            all_timed = all_timed and packet.pts is not None
            pts.append(packet.pts or 0)
            dts.append(pts[-1] if packet.dts is None else packet.dts)
            is_key.append(packet.is_keyframe)
            is_shown.append(not packet.is_discard)
    if not pts:
        raise VideoError("has no frames")
    _refuse_truncation(video, len(pts))

    packet_pts, keys = np.asarray(pts), np.flatnonzero(is_key)
    # Program streams time only some packets; the rest are guessed, and differently after a seek.
    if (
        not (all_timed and len(keys) and is_one_clock(packet_pts))
        or video.container.format.name == "mpeg"
    ):
        raise MisleadingTimestamps
    by_pts = np.argsort(packet_pts)
    # A recording that starts between keyframes has nothing to show before the first one.
    shown = np.asarray(is_shown, bool) & (packet_pts >= packet_pts[keys[0]])
    if not shown.any() or (np.diff(packet_pts[keys]) < 0).any():
        raise MisleadingTimestamps
    return PacketIndex(packet_pts, np.asarray(dts), by_pts[shown[by_pts]], keys, by_pts)


def is_one_clock(pts: NDArray[np.int64]) -> bool:
    """Whether the timestamps are distinct and in order, apart from the codec's reordering."""
    order = np.argsort(pts)
    displacement = np.abs(order - np.arange(len(pts))).max()
    return bool(displacement <= MOST_REORDERED and (np.diff(pts[order]) > 0).all())


@contextmanager
def _refusing_damage(video: Video) -> Iterator[None]:
    """Matroska's reader skips damage and stops at a cut with no sign but a line in the log."""
    level = av.logging.get_level()
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture() as lines:
            yield
    finally:
        av.logging.set_level(level)
    for _, source, message in lines:
        if source == video.container.format.name:
            raise VideoError(f"is cut short or damaged ({message.strip()})")


def _refuse_truncation(video: Video, packets: int) -> None:
    container = video.container.format.name
    if container.startswith("mov"):
        promised = sum(entry.size > 0 for entry in video.stream.index_entries)
        if packets < promised:
            raise VideoError(f"is cut short: it holds {packets} of its {promised} frames")
    elif container == "avi" and (missing := _missing_riff_bytes(video.path)):
        raise VideoError(f"is cut short: its last {missing:,} bytes are missing")


def _missing_riff_bytes(path: Path) -> int:
    """An AVI's frame count is often wrong, but the lengths of its RIFF chunks are not."""
    unknown_length = 0xFFFFFFFF
    end = 0
    with path.open("rb") as file:
        while (header := file.read(8)).startswith(b"RIFF"):
            if (length := int.from_bytes(header[4:], "little")) == unknown_length:
                break
            end = file.seek(length, 1)
    return max(0, end - path.stat().st_size)
