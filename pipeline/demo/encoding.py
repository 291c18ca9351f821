"""Writing RGB pictures to a video file."""

from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import cast

import av
import numpy as np
from numpy.typing import NDArray


def write_video(
    path: Path,
    pictures: Iterable[NDArray[np.uint8]],
    fps: int = 25,
    codec: str = "libx264",
    options: Mapping[str, str] | None = None,
    pixel_format: str = "yuv420p",
) -> Path:
    pictures = iter(pictures)
    first = next(pictures)
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path.absolute()), "w") as container:
        stream = cast(av.VideoStream, container.add_stream(codec, fps, dict(options or {})))
        encoder = stream.codec_context
        encoder.height, encoder.width = first.shape[:2]
        encoder.pix_fmt = pixel_format
        encoder.thread_count = 1  # the same bytes however many cores there are
        for picture in chain([first], pictures):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
        container.mux(stream.encode(None))
    return path
