"""From a decoded frame to the upright RGB square that a backbone sees."""

from typing import Any

import numpy as np
from av import VideoFrame
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from extract.decoding.hdr import HLG, PQ, tone_map
from stores.spec import FeatureSpec


class PictureMaker:
    """Scales, rotates and crops. It holds FFmpeg's scaler, which is costly to set up."""

    def __init__(self, spec: FeatureSpec) -> None:
        self._spec = spec
        self._scaler = VideoReformatter()

    def __call__(self, frame: VideoFrame, pixel_aspect: float) -> NDArray[np.uint8]:
        size, short_side = self._spec.size, self._spec.short_side
        width = height = size
        if short_side is not None:
            shown_width = frame.width * pixel_aspect
            scale = short_side / min(shown_width, frame.height)
            width, height = round(shown_width * scale), round(frame.height * scale)
        is_hdr = frame.color_trc in (HLG, PQ)
        # The scaler follows the frame's own matrix and range; untagged video reads as BT.601.
        scaled = self._scaler.reformat(
            frame,
            width,
            height,
            "rgb48le" if is_hdr else "rgb24",
            interpolation=self._spec.interpolation.upper(),
            threads=1,
        )
        upright = np.rot90(scaled.to_ndarray(), round(frame.rotation / 90))
        top, left = ((side - size) // 2 for side in upright.shape[:2])
        square: NDArray[Any] = np.ascontiguousarray(upright[top : top + size, left : left + size])
        return tone_map(square, frame.color_trc) if is_hdr else square
