"""Orientation, regions, fields and colour, from a decoded frame to a backbone's square."""

import av
import numpy as np
import pytest

from extract.decoding.pictures import PictureMaker
from stores.errors import VideoError
from stores.regions import Region
from tests.support.numbered import ORIENTATIONS, write_timed
from tests.support.videos import moving_pictures, spec_for

REGION = Region(0.125, 0.25, 0.25, 0.5)


def frame_of(path, picture, **writing):
    lossless = {"codec": "png", "pixel_format": "rgb24"}
    with av.open(str(write_timed(path, [picture], [0], **lossless | writing))) as container:
        return next(container.decode(video=0))


def noise(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


@pytest.mark.parametrize("orientation", ORIENTATIONS, ids=str)
def test_a_region_is_cut_from_the_upright_picture_at_full_detail(tmp_path, orientation):
    picture = noise(128, 256)
    frame = frame_of(tmp_path / "a.mov", picture, orientation=orientation)
    np.testing.assert_array_equal(PictureMaker(spec_for(), REGION)(frame, 1), picture[32:96, 32:96])
    # The frame is left as it was, for a clip with another region.
    whole = PictureMaker(spec_for(size=128, short_side=128))(frame, 1)
    np.testing.assert_array_equal(whole, picture[:, 64:192])


@pytest.mark.parametrize("orientation", ORIENTATIONS, ids=str)
@pytest.mark.parametrize(
    "fields", [{}, {"short_side": None}, {"crop_mode": "border"}, {"short_side": 80}], ids=str
)
def test_a_region_stands_for_the_picture_with_pixel_aspect_too(tmp_path, orientation, fields):
    shown = next(moving_pictures(1, height=192, width=256))
    # Stored pixels are twice as wide as high, whichever way the picture is then turned.
    squeezed = shown[::2] if orientation[0] % 180 else shown[:, ::2]
    frame = frame_of(tmp_path / "a.mov", squeezed, orientation=orientation)
    cut_out = av.VideoFrame.from_ndarray(np.ascontiguousarray(shown[48:144, 32:224]))
    found = PictureMaker(spec_for(**fields), Region(0.125, 0.25, 0.75, 0.5))(frame, 2)
    assert np.abs(found.astype(int) - PictureMaker(spec_for(**fields))(cut_out, 1)).mean() < 5


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuyv422", "yuv422p10le", "nv12", "rgb8"])
def test_a_region_keeps_the_colours_of_any_pixel_format(pixel_format):
    picture = noise(4, 8).repeat(32, 0).repeat(32, 1)
    frame = av.VideoFrame.from_ndarray(picture).reformat(
        format=pixel_format, dst_colorspace="ITU709", dst_color_range="JPEG"
    )
    found = PictureMaker(spec_for(), Region(33 / 256, 33 / 128, 0.25, 0.5))(frame, 1)
    # The cut may move by a pixel, so the blocks' edges are left out of the comparison.
    expected = frame.to_ndarray(format="rgb24")[33:97, 33:97]
    assert np.quantile(np.abs(found.astype(int) - expected), 0.75) <= 3


def test_a_region_smaller_than_a_pixel_is_that_pixel():
    frame = av.VideoFrame.from_ndarray(picture := noise(16, 16))
    found = PictureMaker(spec_for(), Region(0.999, 0.999, 0.001, 0.001))(frame, 1)
    np.testing.assert_allclose(found, np.broadcast_to(picture[-1, -1], found.shape), atol=2)


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [48, 112, 160, 240, 300])
def test_interlaced_video_is_not_combed(tmp_path, size, interpolation):
    fields = np.full((240, 320, 3), 60, np.uint8)
    fields[::2] = 200
    interlaced = {"codec": "libx264", "pixel_format": "yuv420p", "options": {"flags": "+ildct"}}
    frame = frame_of(tmp_path / "a.mp4", fields, **interlaced)
    assert frame.interlaced_frame
    spec = spec_for(size=size, short_side=size, interpolation=interpolation)
    np.testing.assert_allclose(PictureMaker(spec)(frame, 1)[4:-4], 130, atol=8)


def flat_frame(components, matrix):
    planes = np.broadcast_to(np.rint(components).astype("u1"), (64, 64, 3))
    frame = av.VideoFrame.from_ndarray(planes.copy(), format="yuv444p", channel_last=True)
    frame.colorspace, frame.color_range = matrix, 2
    return frame


def test_rare_colour_matrices():
    red, green, blue = colour = (200, 120, 40)
    ycgco = (red + 2 * green + blue) / 4, 128 + (2 * green - red - blue) / 4, 128 + (red - blue) / 2
    luma = 0.2627 * red + 0.678 * green + 0.0593 * blue
    bt2020 = luma, 128 + (blue - luma) / 1.8814, 128 + (red - luma) / 1.4746
    for components, matrix in (ycgco, 8), (bt2020, 10):
        for region in None, REGION:
            found = PictureMaker(spec_for(), region)(flat_frame(components, matrix), 1)
            np.testing.assert_allclose(found.mean(axis=(0, 1)), colour, atol=2)
    with pytest.raises(VideoError, match="ICtCp"):
        PictureMaker(spec_for())(flat_frame(colour, 14), 1)
