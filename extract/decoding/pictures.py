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
        size = self._spec.size
        width, height = self._scaled_size(frame.width * pixel_aspect, frame.height)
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
        top, left = (max(0, side - size) // 2 for side in upright.shape[:2])
        square: NDArray[Any] = np.ascontiguousarray(upright[top : top + size, left : left + size])
        return self._padded(tone_map(square, frame.color_trc) if is_hdr else square)

    def _scaled_size(self, width: float, height: float) -> tuple[int, int]:
        spec = self._spec
        if spec.short_side is None or spec.crop_mode == "squash":
            return (spec.short_side or spec.size,) * 2
        scale = spec.short_side / (max if spec.crop_mode == "border" else min)(width, height)
        return max(1, round(width * scale)), max(1, round(height * scale))

    def _padded(self, picture: NDArray[np.uint8]) -> NDArray[np.uint8]:
        size, (height, width, _) = self._spec.size, picture.shape
        if height == width == size:
            return picture
        square = np.full((size, size, 3), np.rint(np.multiply(self._spec.mean, 255)), np.uint8)
        top, left = (size - height) // 2, (size - width) // 2
        square[top : top + height, left : left + width] = picture
        return square
