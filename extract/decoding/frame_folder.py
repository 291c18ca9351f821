"""Reading a folder of numbered pictures as a video."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np
from av import VideoFrame
from numpy.typing import NDArray
from PIL import Image

from stores.clips import Clip
from stores.errors import VideoError
from stores.frame_folders import numbered_frames

ASSUMED_FPS = 30.0


class FrameFolderReader:
    pixel_aspect = 1.0

    def __init__(self, clips: Sequence[Clip], on_frame: Callable[[], None]) -> None:
        rates = {clip.fps for clip in clips}
        if len(rates) > 1 or (rates == {None} and any(clip.span for clip in clips)):
            raise VideoError("spans in a folder of frames need its one rate, in an 'fps' column")
        frames = numbered_frames(clips[0].video)
        steps = [later - earlier for (earlier, _), (later, _) in pairwise(frames)]
        if not frames or len(set(steps)) > 1:
            after = frames[steps.index(max(steps))][1] if frames else "the first"
            raise VideoError(f"frames are missing after {after}")
        self._paths = [clips[0].video / name for _, name in frames]
        self._on_frame = on_frame
        self.times = np.arange(len(frames)) / (rates.pop() or ASSUMED_FPS)
        self.key_frames = np.empty(0, np.int64)

    def read(self, frames: NDArray[np.int64]) -> Iterator[VideoFrame | VideoError]:
        for path in (self._paths[frame] for frame in frames):
            self._on_frame()
            try:
                with Image.open(path) as image:
                    yield VideoFrame.from_image(image.convert("RGB"))
            # Pillow calls a broken PNG a SyntaxError.
            except (OSError, SyntaxError, Image.DecompressionBombError) as error:
                yield VideoError(f"{path.name} is damaged ({error})")
