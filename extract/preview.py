"""A contact sheet of what a backbone sees of a clip."""

import math
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, PngImagePlugin

from extract.decoders import first_pictures
from stores.clips import Clip
from stores.errors import SettingsError, VideoError
from stores.files import replacing, require_ours
from stores.fingerprints import video_files
from stores.spec import FeatureSpec

MOST_TILES = 256
MOST_SHEET_PIXELS = 64_000_000
CAPTION_HEIGHT = 16
MARGIN = 4


def write_preview(clip: Clip, spec: FeatureSpec, out: str | PathLike[str]) -> int:
    """Save the first frame of each burst, with its time, as a PNG. Gives the number of tiles.

    At a fixed stride, or with very many segments, the bursts shown are evenly spread.
    """
    out = Path(out)
    if out.suffix.lower() != ".png":
        raise SettingsError(f"{out}: a contact sheet is a PNG; name a .png file")
    require_ours(out, "a contact sheet", rb"\x89PNG.*Software\0longact")
    if isinstance(error := video_files(clip.video), VideoError):
        raise VideoError(clip.blame(error))
    count = min(spec.segments, MOST_TILES, MOST_SHEET_PIXELS // spec.size**2)
    tiles = first_pictures([clip], replace(spec, segments=count, stride=None))[clip]
    if isinstance(tiles, VideoError):
        raise VideoError(clip.blame(tiles))
    marks = PngImagePlugin.PngInfo()
    marks.add_text("Software", "longact")
    with replacing(out) as partial:
        _sheet(tiles, spec.size).save(partial, "PNG", pnginfo=marks)
    return len(tiles)


def _sheet(tiles: dict[float, NDArray[np.uint8]], size: int) -> Image.Image:
    columns = math.ceil(math.sqrt(len(tiles)))
    width, height = size + MARGIN, size + CAPTION_HEIGHT
    sheet = Image.new("RGB", (columns * width, math.ceil(len(tiles) / columns) * height), "white")
    for number, (seconds, pixels) in enumerate(tiles.items()):
        left, top = number % columns * width, number // columns * height
        sheet.paste(Image.fromarray(pixels), (left, top))
        ImageDraw.Draw(sheet).text((left + 1, top + size + 1), f"{seconds:.2f} s", "black")
    return sheet
