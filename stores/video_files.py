"""Telling a video from other files, and opening it so that FFmpeg reads no other file or URL."""

from __future__ import annotations

from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from stores.errors import VideoError

if TYPE_CHECKING:
    from av import VideoStream
    from av.container import InputContainer


def _suffixes(names: str) -> frozenset[str]:
    return frozenset(f".{name}" for name in names.split())


# These suffixes mark a video without opening it, so that a broken one is reported, not skipped.
VIDEO_SUFFIXES = _suffixes(
    "264 265 266 3g2 3gp asf avi dav divx dv f4v flv gxf h261 h263 h264 h265 h266 hevc ivf m1v "
    "m2t m2ts m2v m4v mj2 mjpeg mjpg mkv mod mov mp4 mpeg mpg mts mxf nut ogv qt rmvb tod ts vob "
    "webm wmv wtv y4m"
)
STACK_SUFFIXES = _suffixes("tif tiff")
ANIMATION_SUFFIXES = _suffixes("apng gif webp")
# Other files that often lie beside videos. They are not opened, so large folders list quickly.
_OTHER_SUFFIXES = _suffixes(
    "7z aac avif bmp cfg cr2 csv dng doc docx eaf flac gz h5 heic htm html ini jpeg jpg json jsonl "
    "log m3u m3u8 m4a mat md mp3 nef npy npz parquet pdf pickle pkl png pt pth py safetensors srt "
    "tar thm toml tsv txt vtt wav xls xlsx xml xmp yaml yml zip"
)
# FFmpeg probes this much of a file with any other suffix to find its format.
_PROBED_BYTES = 128 << 10

# FFmpeg's readers for pictures that follow one another in a file. One alone is a photo.
PICTURE_FORMATS = "bmp_pipe,jpeg_pipe,pam_pipe,pgm_pipe,png_pipe,ppm_pipe"
# The formats that hold their own pictures. Playlists, numbered patterns and the like would open
# other files or URLs, so a format that a later FFmpeg adds is refused until it is listed here.
_FORMATS = (
    # Containers
    "asf,avi,dv,flv,gxf,ivf,ivr,live_flv,lxf,matroska,mov,mpeg,mpegts,mtv,mxf,nsv,nut,nuv,ogg,"
    "pmp,pva,rm,smjpeg,swf,ty,vivo,wtv,"
    # Surveillance recorders, and high-speed and scientific cameras
    "cine,dhav,hxvs,ifv,ingenient,iv8,lmlm4,luodat,lvf,mpjpeg,mxg,nc,r3d,sdr2,ser,"
    # Bare streams
    "apv,av1,avs2,avs3,cavsvideo,dirac,dnxhd,evc,h261,h263,h264,hevc,m4v,mjpeg,mjpeg_2000,"
    "mpegvideo,obu,vc1,vc1test,vvc,yuv4mpegpipe,"
    # Animations
    f"apng,bink,flic,gif,jpegxl_anim,smk,webp_anim,{PICTURE_FORMATS}"
)


def open_video(path: Path, **options: str) -> tuple[InputContainer, VideoStream]:
    """The file and its first video stream. `options` are for FFmpeg's demuxer."""
    import av  # here, so that commands which open no video start sooner

    # Opening a pipe or a device could block for ever.
    if path.exists() and not path.is_file():
        raise VideoError("not a file or a folder of frames")
    options |= {"protocol_whitelist": "file", "format_whitelist": _FORMATS}
    try:
        container = av.open(str(path.absolute()), container_options=options)
    except av.FFmpegError as error:
        cause = "not a video, or one that is cut short or damaged"
        raise VideoError(error.strerror if isinstance(error, OSError) else cause) from error
    cover_art = av.stream.Disposition.attached_pic
    streams = [s for s in container.streams.video if not s.disposition & cover_art]
    if not streams or streams[0].codec_context is None:
        container.close()
        raise VideoError("has no video stream that can be decoded")
    return container, streams[0]


def is_video(path: Path) -> bool:
    """Decide by the suffix if it is known, or else by whether the file holds several pictures."""
    suffix = path.suffix.lower()
    if suffix in VIDEO_SUFFIXES or suffix in _OTHER_SUFFIXES:
        return suffix in VIDEO_SUFFIXES
    if not path.is_file():
        return False
    if suffix in STACK_SUFFIXES or suffix in ANIMATION_SUFFIXES:
        return _has_several_pages(path)
    return _has_several_packets(path)


def holds_stills(video: Path) -> bool:
    """Whether it is a folder of pictures or a TIFF stack, neither of which records a frame rate."""
    return video.is_dir() or (video.suffix.lower() in STACK_SUFFIXES and video.is_file())


def _has_several_pages(path: Path) -> bool:
    from PIL import Image

    try:
        with Image.open(path, formats=["TIFF", "GIF", "PNG", "WEBP"]) as image:
            return bool(getattr(image, "is_animated", False))
    except Exception:  # Pillow has no one class for all that a broken file makes it raise
        return False


def _has_several_packets(path: Path) -> bool:
    import av

    try:
        with path.open("rb") as file:
            head = file.read(1024)
        if head.isascii() and b"\0" not in head:  # text, which FFmpeg is slow to give up on
            return False
        container, stream = open_video(path, formatprobesize=str(_PROBED_BYTES))
        with container:
            packets = (packet for packet in container.demux(stream) if packet.size)
            # Without a width, the file's first bytes only happened to look like a video's.
            return bool(stream.codec_context.width) and len(list(islice(packets, 2))) == 2
    except (VideoError, OSError, av.FFmpegError):
        return False
