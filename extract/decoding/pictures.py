"""From a decoded frame to an upright RGB picture, and to the square that a backbone sees."""

from typing import Any

import numpy as np
from av import VideoFrame
from av.filter import Graph
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray
from PIL import Image

from extract.decoding.hdr import HLG, PQ, tone_map
from extract.decoding.orientation import Orientation
from stores.errors import VideoError
from stores.regions import Region
from stores.spec import PILLOW, FeatureSpec

# Colour matrices, as ITU-T H.273 numbers them. FFmpeg's scaler refuses all that are named here.
YCGCO = 8
NEAREST_MATRICES = {3: "ITU601", 10: "BT2020", 12: "BT2020", 13: "BT2020"}
UNKNOWN_MATRICES = {11: "SMPTE ST 2085", 14: "ICtCp", 15: "IPT-C2", 16: "YCgCo-Re", 17: "YCgCo-Ro"}
YCGCO_TO_RGB = np.array([[1, -1, 1], [1, 1, 0], [1, -1, -1]], np.float32)
# Averaging each line with the two beside it gives both fields of a frame the same weight.
BLEND_FIELDS = ":".join(f"{n}m=0 1 0 0 2 0 0 1 0:{n}rdiv=0.25" for n in range(4))


class UprightPictureMaker:
    """Makes pictures as a player shows them. It holds FFmpeg's scaler and filters, which are costly
    to set up.

    If a `region` of the upright picture is given, it is cut out before scaling.
    """

    def __init__(self, region: Region | None = None, interpolation: str = "bicubic") -> None:
        self._region, self._interpolation = region, interpolation
        self._by_pillow = interpolation.startswith(PILLOW)
        self._scaler = VideoReformatter()
        self._graph: Graph | None = None
        self._graph_filters: list[tuple[str, str]] = []

    def __call__(self, frame: VideoFrame, pixel_aspect: float) -> NDArray[np.uint8]:
        orientation = Orientation.of(frame)
        filters, columns, rows = [], frame.width, frame.height
        if self._region:
            try:
                stored = orientation.as_stored(self._region, round(columns * pixel_aspect), rows)
            except ValueError as error:
                raise VideoError(str(error)) from None
            left, top, across, down = stored
            (x, columns), (y, rows) = _pixels(left, across, columns), _pixels(top, down, rows)
            # Neighbouring pixels may share one colour sample, which cannot be cut in two.
            x -= x % (64 // frame.format.chroma_width(64))
            y -= y % (64 // frame.format.chroma_height(64))
            filters.append(("crop", f"{columns}:{rows}:{x}:{y}:exact=1"))
        width, height = self._scaled_size(columns * pixel_aspect, rows)
        # Shrinking to half the height or less blends the two fields anyway.
        if frame.interlaced_frame and 2 * height > rows:
            filters.insert(0, ("convolution", BLEND_FIELDS))
        is_hdr = frame.color_trc in (HLG, PQ)
        frame, interpolation = self._filtered(frame, filters), self._interpolation
        if self._by_pillow and not is_hdr:  # Pillow has no 16-bit RGB
            whole = Image.fromarray(self._scaled(frame, frame.width, frame.height, 8, "bilinear"))
            resample = Image.Resampling[interpolation.removeprefix(PILLOW).upper()]
            scaled = np.asarray(whole.resize((width, height), resample))
        else:
            interpolation = "bilinear" if self._by_pillow else interpolation
            scaled = self._scaled(frame, width, height, 16 if is_hdr else 8, interpolation)
        cropped: NDArray[Any] = np.ascontiguousarray(self._cropped(orientation.upright(scaled)))
        return tone_map(cropped, frame.color_trc) if is_hdr else cropped

    def _scaled_size(self, width: float, height: float) -> tuple[int, int]:
        return max(1, round(width)), max(1, round(height))

    def _cropped(self, upright: NDArray[Any]) -> NDArray[Any]:
        return upright

    def _filtered(self, frame: VideoFrame, filters: list[tuple[str, str]]) -> VideoFrame:
        if not filters:
            return frame
        source = (
            f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1/1:"
            f"colorspace={frame.colorspace}:range={frame.color_range}"
        )
        filters = [("buffer", source), *filters, ("buffersink", "")]
        if self._graph is None or filters != self._graph_filters:
            self._graph, self._graph_filters = Graph(), filters
            self._graph.threads = 1
            self._graph.link_nodes(*(self._graph.add(*step) for step in filters)).configure()
        self._graph.vpush(frame)
        return self._graph.vpull()

    def _scaled(
        self, frame: VideoFrame, width: int, height: int, bits: int, interpolation: str
    ) -> NDArray[Any]:
        """Scale to RGB, using the frame's colour matrix and range. Untagged video is BT.601."""

        def scale(format: str, **colour: Any) -> NDArray[Any]:
            return self._scaler.reformat(
                frame,
                width,
                height,
                format,
                interpolation=interpolation.upper(),
                threads=1,
                **colour,
            ).to_ndarray()

        matrix = frame.colorspace
        if matrix in UNKNOWN_MATRICES:
            raise VideoError(f"its colour matrix, {UNKNOWN_MATRICES[matrix]}, cannot be converted")
        if matrix != YCGCO:
            rgb = "rgb24" if bits == 8 else "rgb48le"
            return scale(rgb, src_colorspace=NEAREST_MATRICES.get(matrix))
        # With the same matrix on both sides, the scaler leaves the three components as they are.
        planes = scale(
            "yuv444p16le", src_colorspace="ITU601", dst_colorspace="ITU601", dst_color_range="JPEG"
        )
        shares = ((planes / 65535 - (0, 0.5, 0.5)) @ YCGCO_TO_RGB.T).clip(0, 1)
        return np.rint(shares * (2**bits - 1)).astype(f"uint{bits}")


class PictureMaker(UprightPictureMaker):
    """Scales, crops and pads upright pictures to a backbone's square."""

    def __init__(self, spec: FeatureSpec, region: Region | None = None) -> None:
        super().__init__(region, spec.interpolation)
        self._spec = spec

    def __call__(self, frame: VideoFrame, pixel_aspect: float) -> NDArray[np.uint8]:
        return self._padded(super().__call__(frame, pixel_aspect))

    def _cropped(self, upright: NDArray[Any]) -> NDArray[Any]:
        size = self._spec.size
        y, x = (max(0, side - size) // 2 for side in upright.shape[:2])
        return upright[y : y + size, x : x + size]

    def _scaled_size(self, width: float, height: float) -> tuple[int, int]:
        spec = self._spec
        if spec.short_side is None or spec.crop_mode == "squash":
            return (spec.short_side or spec.size,) * 2
        scale = spec.short_side / (max if spec.crop_mode == "border" else min)(width, height)
        if self._by_pillow:  # transformers' processors round down
            return max(1, int(width * scale + 1e-6)), max(1, int(height * scale + 1e-6))
        return max(1, round(width * scale)), max(1, round(height * scale))

    def _padded(self, picture: NDArray[np.uint8]) -> NDArray[np.uint8]:
        size, (height, width, _) = self._spec.size, picture.shape
        if height == width == size:
            return picture
        square = np.full((size, size, 3), np.rint(np.multiply(self._spec.mean, 255)), np.uint8)
        top, left = (size - height) // 2, (size - width) // 2
        square[top : top + height, left : left + width] = picture
        return square


def _pixels(start: float, share: float, side: int) -> tuple[int, int]:
    """Convert a start and length in fractions of `side` to pixels. The length is at least 1."""
    first = min(max(0, round(start * side)), side - 1)
    return first, max(1, min(round((start + share) * side), side) - first)
