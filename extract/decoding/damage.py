"""Finding the packets that do not decode as they were written, and the frames that rest on them."""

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
    """The frames that come out (None drains them), and what is wrong with the packet, if anything.

    A decoder may also mark a frame as corrupt, whenever that frame comes out.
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
    """A failed copy leaves zeros. H.264 and HEVC forbid them within a picture, yet often decode."""
    if decoder.name not in ("h264", "hevc") or _ZEROS not in (data := bytes(packet)):
        return False
    if not (zeros := _ZEROED.search(data)):
        return False
    extradata = decoder.extradata or b""
    return decoder.name == "hevc" or is_within_slices(packet, extradata, zeros.start())


def decode_past_damage(
    decoder: VideoCodecContext, packets: Iterable[Packet[Any]], first: int
) -> Iterator[tuple[int, VideoFrame | None]]:
    """Each frame with the number of its packet, counted from `first`; None for a bad packet.

    A decoder with several threads reports a bad packet late, so the number is then too high.
    """
    number = first - 1
    for packet in chain(packets, [None]):
        if packet is not None:
            # The decoder hands a packet's timestamp on to its frame, however it reorders them.
            packet.pts = number = number + 1
        frames, trouble = decode_packet(decoder, packet)
        if trouble:
            yield number, None
        for frame in frames:
            own = number if frame.pts is None else frame.pts
            if frame.is_corrupt:
                yield own, None
            yield own, frame


def rests_on_damage(
    frame_packets: NDArray[np.intp], start_packets: NDArray[np.intp], is_damaged: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """For each frame: is a packet damaged from where its decoding must start up to its own?"""
    damaged_before = np.concatenate([[0], np.cumsum(is_damaged)])
    return damaged_before[frame_packets + 1] > damaged_before[start_packets]
