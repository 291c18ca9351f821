"""Finding damaged packets, and the frames that depend on them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import av
import numpy as np
from av import VideoFrame
from av.packet import Packet
from av.video.codeccontext import VideoCodecContext
from numpy.typing import NDArray

from extract.decoding.h264 import is_within_slices
from extract.decoding.video import LOGGING_DECODERS, logged_errors

_ZEROS = bytes(32)
# Zeros before a start code are only padding.
_ZEROED = re.compile(_ZEROS + rb"[^\x00\x01]")


def decode_packet(
    decoder: VideoCodecContext, packet: Packet[Any] | None
) -> tuple[list[VideoFrame], str]:
    """Return the decoded frames, and what is wrong with the packet ("" if nothing is).

    A packet of None drains the decoder. A frame may also be marked corrupt when it comes out.
    """
    try:
        if decoder.name in LOGGING_DECODERS:
            with logged_errors() as errors:
                return decoder.decode(packet), errors[0][2].strip() if errors else ""
        frames = decoder.decode(packet)
    except av.FFmpegError as error:
        return [], str(error.strerror)
    if packet is not None and _is_zeroed(decoder, packet):
        return frames, "part of its data is missing"
    return frames, ""


def _is_zeroed(decoder: VideoCodecContext, packet: Packet[Any]) -> bool:
    """Detect the zeros that a failed copy leaves. H.264 and HEVC often decode them silently."""
    if decoder.name not in ("h264", "hevc") or _ZEROS not in (data := bytes(packet)):
        return False
    if not (zeros := _ZEROED.search(data)):
        return False
    extradata = decoder.extradata or b""
    return decoder.name == "hevc" or is_within_slices(packet, extradata, zeros.start())


def decode_past_damage(
    decoder: VideoCodecContext, packets: Iterable[Packet[Any]], first: int
) -> Iterator[tuple[int, VideoFrame | None]]:
    """Yield (packet index, frame), counting from `first`. The frame is None for a bad packet.

    A decoder with several threads reports a bad packet late, so the index is then too high.
    """
    packet_index = first - 1
    for packet in chain(packets, [None]):
        if packet is not None:
            # The decoder hands a packet's timestamp on to its frame, however it reorders them.
            packet.pts = packet_index = packet_index + 1
        frames, trouble = decode_packet(decoder, packet)
        if trouble:
            yield packet_index, None
        for frame in frames:
            own = packet_index if frame.pts is None else frame.pts
            if frame.is_corrupt:
                yield own, None
            yield own, frame


def depends_on_damage(
    frame_packets: NDArray[np.intp], start_packets: NDArray[np.intp], is_damaged: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """For each frame, whether any packet from its start packet up to its own is damaged."""
    damaged_before = np.concatenate([[0], np.cumsum(is_damaged)])
    return damaged_before[frame_packets + 1] > damaged_before[start_packets]
