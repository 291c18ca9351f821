"""Reading still pictures as a video: a folder of numbered ones, or the pages of a TIFF stack."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from av import VideoFrame
from numpy.typing import NDArray
from PIL import Image, ImageOps

from extract.decoding.timeline import Timeline
from stores.clips import Clip
from stores.errors import VideoError
from stores.frame_folders import frame_indices, numbered_frames

ASSUMED_FPS = 30.0
# File numbers that imply more frames than this for each picture are not a frame counter.
MAX_FRAMES_PER_PICTURE = 1000
# Pillow has no one class for a broken file. It calls a broken PNG a SyntaxError.
_BROKEN = (OSError, SyntaxError, ValueError, EOFError, Image.DecompressionBombError)


class StillsReader:
    """Reads stills. Given a frame index, `opened` opens its picture and `name` describes it."""

    pixel_aspect = 1.0

    def __init__(
        self,
        timeline: Timeline,
        opened: Callable[[int], AbstractContextManager[Image.Image]],
        name: Callable[[int], str],
        on_frame: Callable[[], None],
    ) -> None:
        self.timeline = timeline
        self._opened, self._name, self._on_frame = opened, name, on_frame

    def read(self, frames: NDArray[np.int64]) -> Iterator[VideoFrame | VideoError]:
        for frame in frames.tolist():
            self._on_frame()
            try:
                with self._opened(frame) as image:
                    yield VideoFrame.from_image(_as_shown(image))
            except _BROKEN as error:
                yield VideoError(f"{self._name(frame)} is damaged ({error})")

    def find_damage(self, first: int, last: int) -> None:
        lost, cause = self.timeline.lost.copy(), self.timeline.cause
        frames = first + np.flatnonzero(~lost[first : last + 1])
        for frame, picture in zip(frames, self.read(frames), strict=True):
            if isinstance(picture, VideoError):
                lost[frame], cause = True, cause or str(picture)
        self.timeline = replace(self.timeline, lost=lost, cause=cause)


@contextmanager
def open_stills(clips: Sequence[Clip], on_frame: Callable[[], None]) -> Iterator[StillsReader]:
    rates = {clip.fps for clip in clips}
    if len(rates) > 1 or (rates == {None} and any(clip.span for clip in clips)):
        raise VideoError("spans in a series of pictures need one frame rate, in an 'fps' column")
    video, rate = clips[0].video, rates.pop() or ASSUMED_FPS
    if video.is_dir():
        yield _read_folder(video, rate, on_frame)
        return
    try:
        stack = Image.open(video, formats=["TIFF"])
    except _BROKEN as error:
        raise VideoError("not a TIFF stack, or one that is cut short or damaged") from error
    with stack:
        yield _read_stack(stack, rate, on_frame)


def _read_folder(folder: Path, rate: float, on_frame: Callable[[], None]) -> StillsReader:
    if not (frames := numbered_frames(folder)):
        raise VideoError("holds no series of numbered pictures")
    indices = frame_indices(frames)
    names = {index: name for index, (_, name) in zip(indices, frames, strict=True)}
    before_hole = next((names[index] for index in indices[:-1] if index + 1 not in names), None)
    cause = f"frames are missing after {before_hole}" if before_hole else ""
    if indices[-1] > MAX_FRAMES_PER_PICTURE * len(indices):
        raise VideoError(cause)
    lost = np.ones(indices[-1] + 1, bool)
    lost[indices] = False
    timeline = Timeline(np.arange(len(lost)) / rate, lost, cause=cause)
    return StillsReader(
        timeline, lambda frame: Image.open(folder / names[frame]), names.__getitem__, on_frame
    )


def _read_stack(stack: Image.Image, rate: float, on_frame: Callable[[], None]) -> StillsReader:
    @contextmanager
    def page(index: int) -> Iterator[Image.Image]:
        stack.seek(index)
        yield stack

    # Each page says where the next one is, and the last says that there is none.
    pages, is_cut_short = 1, True
    with suppress(TypeError, KeyError, *_BROKEN):
        try:
            while True:
                on_frame()
                stack.seek(pages)
                pages += 1
        except EOFError:
            is_cut_short = False
    if pages == 1 and not is_cut_short:
        raise VideoError("not a video, but a single picture")
    timeline = Timeline(np.arange(pages) / rate, np.zeros(pages, bool), is_cut_short=is_cut_short)
    return StillsReader(timeline, page, lambda frame: f"page {frame + 1}", on_frame)


def _as_shown(image: Image.Image) -> Image.Image:
    """Return the image upright and in 8-bit RGB."""
    image.load()  # this turns a TIFF upright already
    with suppress(Exception):  # broken EXIF data raises many errors, but the picture is fine
        ImageOps.exif_transpose(image, in_place=True)
    # Pillow would clip 16-bit and float greyscale at 255 instead of scaling it.
    if image.mode.startswith(("I", "F")):
        white = 1 if image.mode == "F" else 65535
        grey = np.nan_to_num(np.asarray(image, np.float32) * (255 / white)).clip(0, 255)
        image = Image.fromarray(np.rint(grey).astype(np.uint8))
    return image if image.mode == "RGB" else image.convert("RGB")
