"""Loading a transformers model as a backbone, without running anything from the hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModel
from transformers.utils import logging as transformers_logging

from extract.backbones.base import Backbone, BackboneRequest
from extract.backbones.hub.description import describe
from extract.backbones.hub.encoders import Encoder, frames_of
from extract.backbones.hub.preprocessing import read_preprocessing
from extract.kernels.linear import tune_linear_layers
from extract.weights.checkpoints import UNREADABLE
from longact_runtime.cores import torch_threads
from stores.errors import LongactError, SettingsError, WeightsError, first_line


@torch_threads(at_most=1)
def load_model(folder: Path, layer: str, request: BackboneRequest) -> Backbone:
    try:
        with _quietly():
            model = _vision_model(folder, request.name)
            preprocessing = read_preprocessing(folder, request.name)
    except LongactError:
        raise
    except (*UNREADABLE, ValueError, ImportError) as error:
        raise WeightsError(
            f"{folder}: not a model that transformers can load without running its code, "
            f"or a damaged one ({first_line(error)})"
        ) from error
    size, config = preprocessing.pop("size"), model.config
    return describe(
        Encoder(model, layer, request.size not in (None, size)),
        tune_linear_layers,
        folder,
        config.model_type,
        frames_of(config),
        layer=layer,
        size=request.size or size,
        **preprocessing,
    )


def _vision_model(folder: Path, name: str) -> Any:
    """The part of the model that sees pictures, with all its weights from the folder."""
    config = AutoConfig.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
    if hasattr(config, "quantization_config"):
        raise SettingsError(f"{name}: is quantised, and would need kernels from the hub")
    if getattr(config, "mask_ratio", 0):
        raise SettingsError(f"{name}: hides patches at random, so its features cannot be repeated")
    whole, report = AutoModel.from_pretrained(
        folder,
        dtype=torch.float32,
        local_files_only=True,
        output_loading_info=True,
        use_safetensors=True,
        trust_remote_code=False,
        use_kernels=False,
        # A configuration may name a kernel on the hub for either of these.
        attn_implementation=None,
        experts_implementation=None,
    )
    part = next((part for part in ("video_model", "vision_model") if hasattr(whole, part)), "")
    model = whole.get_submodule(part)
    if not model.main_input_name.startswith("pixel_values"):
        raise SettingsError(f"{name}: is a {config.model_type}, not a video or image model")
    missing = sorted(key for key in report["missing_keys"] if key.startswith(part))
    # A classifier's checkpoint has no pooler. Its class token serves instead of a random one.
    if missing and all(key.startswith("pooler.") for key in missing):
        model.pooler = None
    elif missing:
        raise WeightsError(f"{folder}: not weights for {name}: it has no '{missing[0]}'")
    return model


@contextmanager
def _quietly() -> Iterator[None]:
    """transformers would draw a progress bar, and list the tensors of heads that are not used."""
    level = transformers_logging.get_verbosity()
    had_bars = transformers_logging.is_progress_bar_enabled()
    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers_logging.set_verbosity(level)
        if had_bars:
            transformers_logging.enable_progress_bar()
