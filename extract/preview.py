"""A contact sheet of what a backbone sees of a clip."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, PngImagePlugin

from extract.decoding.pool import first_pictures
from extract.settings import FeatureSettings
from extract.short_clips import suit_clips
from stores.clips import Clip
from stores.errors import SettingsError, StoreError, VideoError
from stores.files import PathName, refuse_foreign_file, replacing
from stores.fingerprints import video_files
from stores.location import Where
from stores.manifest import clips_at
from stores.spec import FeatureSpec
from stores.store import FeatureStore

MAX_TILES = 256
MAX_SHEET_PIXELS = 64_000_000
CAPTION_HEIGHT = 16
MARGIN = 4


def preview(
    source: PathName,
    out: PathName,
    settings: FeatureSettings | None = None,
    *,
    clip_id: str | None = None,
    store: Where | None = None,
) -> Clip:
    """Save a contact sheet of each burst's first frame and time, and return the clip shown.

    At a fixed stride, or with very many segments, the bursts shown are evenly spread.

    Args:
        source: A video, a manifest or a folder of videos.
        out: The .png file to write.
        settings: The settings to try.
        clip_id: Which of the source's clips to show. By default the first.
        store: A store that supplies the settings that are not given.
    """
    out = Path(out)
    if out.suffix.lower() != ".png":
        raise SettingsError(f"{out}: a contact sheet is a PNG; name a .png file")
    refuse_foreign_file(out, "a contact sheet", rb"\x89PNG.*Software\0longact")
    clips = clips_at(Path(source))
    clip = next((c for c in clips if clip_id in (None, c.id)), None)
    if clip is None:
        raise SettingsError(f"{source} has no clip with the id '{clip_id}'")
    spec = _spec(settings or FeatureSettings(), store, clips)
    if isinstance(error := video_files(clip.video), VideoError):
        raise VideoError(clip.failure_message(error))
    count = min(spec.segments, MAX_TILES, MAX_SHEET_PIXELS // spec.size**2)
    tiles = first_pictures([clip], replace(spec, segments=count, stride=None))[clip]
    if isinstance(tiles, VideoError):
        raise VideoError(clip.failure_message(tiles))
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("Software", "longact")
    with replacing(out) as partial:
        _sheet(tiles, spec.size).save(partial, "PNG", pnginfo=metadata)
    return clip


def _spec(settings: FeatureSettings, store: Where | None, clips: list[Clip]) -> FeatureSpec:
    stored = None if store is None else FeatureStore(store).spec
    if stored and stored.is_imported:
        raise StoreError(f"{store}: holds imported features, whose pictures are unknown")
    if stored and settings == FeatureSettings():  # this avoids loading the weights
        return stored
    settings = settings.completed_by(stored)
    backbone, spec = settings.load()
    return spec if settings.says_how_to_sample else suit_clips(spec, backbone, clips)


def _sheet(tiles: dict[float, NDArray[np.uint8]], size: int) -> Image.Image:
    columns = math.ceil(math.sqrt(len(tiles)))
    width, height = size + MARGIN, size + CAPTION_HEIGHT
    sheet = Image.new("RGB", (columns * width, math.ceil(len(tiles) / columns) * height), "white")
    for index, (seconds, pixels) in enumerate(tiles.items()):
        left, top = index % columns * width, index // columns * height
        sheet.paste(Image.fromarray(pixels), (left, top))
        ImageDraw.Draw(sheet).text((left + 1, top + size + 1), f"{seconds:.2f} s", "black")
    return sheet
