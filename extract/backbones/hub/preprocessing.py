"""Reading how a model's pictures are scaled, cropped and normalised from its own processor."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from transformers import AutoImageProcessor, AutoVideoProcessor

from stores.errors import SettingsError
from stores.spec import PILLOW

BLACK_WHITE_RED = np.array([[0, 0, 0], [255, 255, 255], [255, 0, 0]], np.uint8)
# ConvNeXt's processor crops only pictures smaller than this, and squashes larger ones.
CONVNEXT_CROPS_BELOW = 384


def read_preprocessing(folder: Path, name: str) -> dict[str, Any]:
    """Return the fields of a `Backbone` that describe its input."""
    is_for_video = (folder / "video_preprocessor_config.json").exists()
    processor: Any = (AutoVideoProcessor if is_for_video else AutoImageProcessor).from_pretrained(
        folder, trust_remote_code=False, local_files_only=True
    )
    # Processors rescale and shift in many ways. What they make of plain colours shows the sum.
    pictures = [np.full((48, 64, 3), colour) for colour in BLACK_WHITE_RED]
    made = processor(pictures, return_tensors="pt")
    pixels = made[processor.model_input_names[0]].squeeze(0).double().numpy()
    if not _are_plain_squares(pixels) or not (framing := _framing(processor, pixels.shape[-1])):
        raise SettingsError(
            f"{name}: longact gives a model scaled and cropped RGB squares, "
            f"which is not what its {type(processor).__name__} makes"
        )
    black, white, _ = pixels[:, :, 0, 0]
    return framing | {
        "mean": tuple((black / (black - white) + 0).round(5).tolist()),
        "std": tuple((1 / (white - black)).round(5).tolist()),
        "interpolation": PILLOW + Image.Resampling(processor.resample).name.lower(),
    }


def _are_plain_squares(pixels: NDArray[np.float64]) -> bool:
    """Whether the three pictures came out whole and square, unpadded and in RGB order."""
    if pixels.shape != (3, 3, pixels.shape[-1], pixels.shape[-1]):
        return False
    black, white, red = pixels[:, :, 0, 0]
    is_plain = np.allclose(pixels, pixels[:, :, :1, :1], atol=1e-4)
    return is_plain and np.allclose((red - black) / (white - black), [1, 0, 0], atol=1e-4)


def _framing(processor: Any, size: int) -> dict[str, Any] | None:
    sides = {key: side for key, side in dict(processor.size).items() if side}
    if not processor.do_resize or len(set(sides.values())) != 1:
        return None
    side, crop_mode = max(sides.values()), "center" if "shortest_edge" in sides else "squash"
    if share := getattr(processor, "crop_pct", None):
        if side >= CONVNEXT_CROPS_BELOW:
            return {"size": size, "crop_mode": "squash"}
        side = int(side / share)
    # The half keeps `size / crop_share` from being rounded down to one less than `side`.
    return {"size": size, "crop_share": size / (side + 0.5), "crop_mode": crop_mode}
