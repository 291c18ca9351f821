"""Telling a copy that was cut short from a recording that just stopped."""

from pathlib import Path

from extract.decoding.video import Video

# Formats whose duration is written into the header. FFmpeg measures that of the others itself.
STATE_A_DURATION = ("matroska", "flv", "mxf", "ivf", "rm", "asf")
# The leeway for a stated duration, where nothing else suggests that the file was cut.
SLOPPY_SECONDS = 1.0
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")


def states_its_length(video: Video) -> bool:
    if video.format in ("mov", "avi"):
        # Fragments, which a recorder adds as it goes, are not in an MP4 header's count.
        return video.stream.frames > 0
    is_from_header = video.container.duration_estimation_method == "stream"
    return video.format in STATE_A_DURATION and is_from_header and video.stated_seconds > 0


def is_cut_short(video: Video, packets: int, end: float, step: float, is_torn: bool) -> bool:
    """Whether the file claims to be longer than its intact `packets`. The last starts at `end`.

    `step` is the time between frames, and `is_torn` says that the file ends in mid-structure.
    """
    stream = video.stream
    if video.format == "avi":
        return packets < stream.frames and _missing_riff_bytes(video.path) > 0
    if video.format == "asf":
        return not states_its_length(video) and _missing_asf_bytes(video.path) > 0
    if video.format == "mov":
        entries = stream.index_entries
        if packets < stream.frames:
            return packets < sum(entry.size > 0 for entry in entries)
        if stream.frames or not len(entries):
            return False
        # A fragmented file may state its whole duration, or only that of the fragments it has.
        listed = (entries[-1].timestamp - entries[0].timestamp) * video.tick_seconds
        return is_torn and video.stated_seconds > listed + 2 * step + SLOPPY_SECONDS
    # Matroska's reader logs every cut, and MXF and IVF state their length to the frame.
    if not states_its_length(video) or (video.format == "matroska" and not is_torn):
        return False
    is_exact = is_torn or video.format in ("mxf", "ivf")
    least = video.stated_seconds - 1.5 * step - (0 if is_exact else SLOPPY_SECONDS)
    # The stated duration may be that of a longer sound track.
    return end < least and (bool(stream.duration) or _end_of_all_streams(video) < least)


def _end_of_all_streams(video: Video) -> float:
    video.reopen()
    packets = video.packets(of_all_streams=True)
    return max(float(((p.pts or 0) + (p.duration or 0)) * p.time_base) for p in packets)


def _missing_riff_bytes(path: Path) -> int:
    """An AVI's frame count is often wrong, but the lengths of its RIFF chunks are not."""
    unknown_length = 0xFFFFFFFF
    end = 0
    with path.open("rb") as file:
        while (header := file.read(8)).startswith(b"RIFF"):
            if (length := int.from_bytes(header[4:], "little")) == unknown_length:
                break
            end = file.seek(length, 1)
    return end - path.stat().st_size


def _missing_asf_bytes(path: Path) -> int:
    """FFmpeg hides the duration of an ASF file that is not of the size that its header states."""
    with path.open("rb") as file:
        properties = file.read(1 << 16).partition(_ASF_FILE_PROPERTIES)[2]
    size, flags = (
        int.from_bytes(field, "little") for field in (properties[24:32], properties[72:76])
    )
    is_broadcast = flags & 1  # its size was not known when the header was written
    return 0 if is_broadcast else size - path.stat().st_size
