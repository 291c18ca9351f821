"""Indexing a video's packets without decoding, to locate its frames and detect truncation."""

from __future__ import annotations

from array import array
from dataclasses import dataclass
from typing import Any

import numpy as np
from av.packet import Packet
from numpy.typing import NDArray

from extract.decoding.clock import is_one_clock, usual_step
from extract.decoding.h264 import DroppedFrames
from extract.decoding.truncation import is_cut_short, states_its_length
from extract.decoding.video import Video, logged_errors
from stores.errors import VideoError
from stores.video_files import PICTURE_FORMATS

NO_PTS = np.iinfo(np.int64).min
TS_PACKET_BYTES = (188, 192, 204)
# An MPEG-4 packet this short only says to repeat the previous picture.
NOT_CODED_BYTES = 8


@dataclass(frozen=True)
class PacketIndex:
    """Each array has an entry for every packet, in decoding order."""

    pts: NDArray[np.int64]
    dts: NDArray[np.int64]
    is_key: NDArray[np.bool_]
    is_shown: NDArray[np.bool_]
    is_damaged: NDArray[np.bool_]
    """The damage that can be detected without decoding."""
    holds_fields: bool
    """Whether some packets hold only half of an interlaced frame."""
    allows_seeking: bool
    """Whether every packet is a frame with a time of its own, and keyframes stand alone."""
    is_cut_short: bool
    may_end_torn: bool
    """Whether a damaged last packet just marks where the file stops, and is not a lost frame."""


def index_packets(video: Video) -> PacketIndex:
    states_length = states_its_length(video)
    if video.format == "matroska" and _demuxer_complained(video, video.errors_on_opening):
        # Opening reads ahead, so the errors that it logs do not say which packet is damaged.
        video.reopen(probesize="32")
        listing = _Listing(video)
        video.reopen()
    else:
        listing = _Listing(video)
    if video.format == "avi" and len(listing.pts) < len(video.stream.index_entries):
        # Read straight through, an AVI drops damaged frames unnoticed and renumbers the rest.
        video.demuxer_options["fflags"] = "sortdts"
        video.reopen()
        listing = _Listing(video)
    if not listing.pts:
        raise VideoError("has no frames")
    if len(listing.pts) == 1 and video.format in PICTURE_FORMATS.split(","):
        raise VideoError("not a video, but a single picture")

    pts, is_key = np.asarray(listing.pts), np.asarray(listing.is_key, bool)
    is_shown = np.ones(len(pts), bool)
    is_shown[listing.discarded] = False
    is_damaged = _damaged_packets(video, listing.corrupt, is_key)
    starts = np.sort(pts[pts != NO_PTS]) * video.tick_seconds
    cut_short = is_cut_short(
        video,
        packets=len(pts) - int(is_damaged[-1]),
        end=float(starts[-1]) if len(starts) else np.inf,
        step=usual_step(starts),
        is_torn=listing.is_torn or bool(is_damaged[-1]),
    )
    # A loss seldom starts just where a packet ends, so the packet before it is suspect too.
    is_damaged[[packet - back for packet in listing.after_loss for back in (0, 1)]] = True
    allows_seeking = (
        len(starts) == len(pts)
        and is_one_clock(pts)
        and bool(is_key.any() and (np.diff(pts[is_key]) > 0).all())
        and not (listing.holds_fields or listing.needs_every_packet)
        # Program streams time only some packets; the rest are guessed, differently after a seek.
        and video.format != "mpeg"
    )
    return PacketIndex(
        pts=pts,
        dts=np.asarray(listing.dts),
        is_key=is_key,
        is_shown=is_shown,
        is_damaged=is_damaged,
        holds_fields=listing.holds_fields,
        allows_seeking=allows_seeking,
        is_cut_short=cut_short,
        may_end_torn=cut_short or not states_length,
    )


class _Listing:
    """The demuxer's facts about each packet. This loop is most of the work on a long video."""

    def __init__(self, video: Video) -> None:
        self.pts, self.dts, self.is_key = array("q"), array("q"), array("b")
        self.discarded: list[int] = []
        self.corrupt: list[int] = []
        self.after_loss: list[int] = []
        self.is_torn = self.holds_fields = self.needs_every_packet = False
        decoder, field_ticks = video.decoder, _longest_field_ticks(video)
        self._codec, self._has_palette = decoder.name, decoder.pix_fmt == "pal8"
        looks_inside = self._has_palette or self._codec in ("mpeg4", "vp8")
        dropped = DroppedFrames(decoder.extradata or b"") if self._codec == "h264" else None
        last_dts = last_step = 0
        with logged_errors() as errors:
            for packet_index, packet in enumerate(video.packets()):
                pts, dts, is_key = packet.pts, packet.dts, packet.is_keyframe
                self.pts.append(NO_PTS if pts is None else pts)
                self.dts.append(dts := self.pts[-1] if dts is None else dts)
                self.is_key.append(is_key)
                if packet.is_discard:
                    self.discarded.append(packet_index)
                if packet.is_corrupt:
                    self.corrupt.append(packet_index)
                # Matroska's reader skips damage with no sign but a line in the log. The damage
                # may have begun within the packet before.
                if errors and _demuxer_complained(video, errors):
                    self.corrupt += [max(0, packet_index - 1), packet_index]
                if dropped:
                    dropped.recent.append((packet_index, packet))
                    if is_key:
                        dropped.keyframe = packet
                    # A lost frame leaves a hole in the timestamps, if there are any.
                    if pts is None or dts - last_dts > 1.5 * last_step:
                        self.after_loss += dropped.check()
                    last_dts, last_step = dts, dts - last_dts
                if field_ticks and 0 < (packet.duration or 0) < field_ticks:
                    self.holds_fields = True
                if (is_key or looks_inside) and self._cannot_be_skipped(packet, packet_index):
                    self.needs_every_packet = True
            self.is_torn = _demuxer_complained(video, errors)

    def _cannot_be_skipped(self, packet: Packet[Any], packet_index: int) -> bool:
        """Whether the packet rules out seeking: later keyframes need it, or it shows no frame."""
        if self._has_palette and packet.has_sidedata("palette"):
            return True
        if packet.is_keyframe and packet_index and packet.has_sidedata("new_extradata"):
            return True
        if self._codec == "vp8":
            return not memoryview(packet)[0] & 0x10  # the header's show_frame bit
        return self._codec == "mpeg4" and packet.size <= NOT_CODED_BYTES


def _demuxer_complained(video: Video, errors: list[tuple[int, str, str]]) -> bool:
    """Whether any of the logged errors is the demuxer's. Empties the list."""
    sources = [source for _, source, _ in errors]
    errors.clear()
    return video.container.format.name in sources


def _longest_field_ticks(video: Video) -> float:
    """A packet that lasts less than this holds one field; 0 where none can."""
    decoder, progressive = video.decoder, 1
    # A transport stream may turn to fields after a progressive start.
    may_hold_fields = decoder.field_order > progressive or video.format in ("mpegts", "h264")
    if decoder.name == "h264" and may_hold_fields and decoder.framerate:
        return 0.75 / float(decoder.framerate) / video.tick_seconds
    return 0.0


def _damaged_packets(
    video: Video, corrupt: list[int], is_key: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    is_damaged = np.zeros(len(is_key), bool)
    is_damaged[corrupt] = True
    if video.format == "mpegts":
        # The demuxer marks the packet before the one where the continuity counter jumped. Where
        # streams were joined, it jumps just before a keyframe, although nothing is lost.
        is_damaged[:] = False
        for packet in np.minimum(np.array(corrupt, np.intp) + 1, len(is_key) - 1):
            is_damaged[packet] = not is_key[packet + 1 : packet + 2].any()
        # HEVC's decoder often takes half a frame for a whole one.
        if video.decoder.name == "hevc":
            is_damaged[-1] |= all(video.path.stat().st_size % size for size in TS_PACKET_BYTES)
    elif video.format == "mpeg" and is_damaged[-1]:
        # All the frames in a truncated chunk are marked, but only the last is incomplete.
        is_damaged[np.flatnonzero(~is_damaged).max(initial=-1) + 1 : -1] = False
    return is_damaged
