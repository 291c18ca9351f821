"""timm's image models over single keyframes, each with its own preprocessing."""

from dataclasses import replace
from typing import Any, cast

import timm
from torch import Tensor, nn

from extract.backbones.base import POOLED, Backbone, BackboneKind, BackboneRequest
from extract.kernels.fusing import fuse
from extract.weights.checkpoints import UNREADABLE, NoRandomWeights
from extract.weights.downloads import HubFile
from longact_runtime.cores import torch_threads
from stores.errors import SettingsError, WeightsError
from stores.spec import CropMode

# Three for each of the five parts into which the state head divides a clip; training draws one.
KEYFRAMES = 15
_HEADS = ("head.", "fc_norm.")


class _FeatureMap(nn.Module):
    """A model's last features as batch x channels x height x width, however it lays them out."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, keyframes: Tensor) -> Tensor:
        features = self.model.forward_features(keyframes[:, :, 0])
        if not isinstance(features, Tensor):
            raise SettingsError(f"{type(self.model).__name__} ends in several maps instead of one")
        if features.ndim == 3:
            # Class and register tokens come before the patches.
            side = int((features.shape[1] - getattr(self.model, "num_prefix_tokens", 0)) ** 0.5)
            return features[:, -side * side :].unflatten(1, (side, side)).movedim(-1, 1)
        if features.ndim == 2:
            return features[:, :, None, None]
        channels_last = getattr(self.model, "output_fmt", None) == "NHWC"
        return features.movedim(-1, 1) if channels_last else features


class _Pooled(nn.Module):
    """What a model gives its classifier, such as its class token, as a map of one cell."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, keyframes: Tensor) -> Tensor:
        features = self.model.forward_features(keyframes[:, :, 0])
        pooled = self.model.forward_head(features, pre_logits=True)
        if pooled.ndim != 2:
            raise SettingsError(f"{type(self.model).__name__} has no pooled output")
        return pooled[:, :, None, None]


@torch_threads(at_most=1)
def _load(request: BackboneRequest) -> Backbone:
    name = request.name.removeprefix("timm/")
    try:
        config = timm.models.get_pretrained_cfg(name)
    except RuntimeError:  # an unknown tag after the dot
        config = None
    if config is None or not (config.hf_hub_id or request.weights):
        raise SettingsError(f"timm has no pretrained model '{name}'; see huggingface.co/timm")
    weights = HubFile(config.hf_hub_id or "").locate(request.weights)
    size = request.size or config.input_size[-1]
    options: dict[str, Any] = {"img_size": size} if config.fixed_input_size else {}
    try:
        with NoRandomWeights() as creation:
            model: Any = timm.create_model(
                name,
                pretrained=True,
                pretrained_cfg_overlay={"file": str(weights), "custom_load": False},
                **options,
            ).eval()
    except UNREADABLE as error:
        raise WeightsError(f"{weights}: not weights for {name}, or a damaged file") from error
    unfilled = creation.unfilled(model)
    if hasattr(model, "reset_classifier"):  # the encoders of language models have no classifier
        model.reset_classifier(0)
    # Some of timm's families silently load only the part of a checkpoint that fits, even none.
    # Some published checkpoints lack the head's norm, which a grid does not use.
    unused = () if request.layer == POOLED else _HEADS
    if missing := [k for k in model.state_dict() if k in unfilled and not k.startswith(unused)]:
        raise WeightsError(f"{weights}: not weights for {name}: it has no '{missing[0]}'")
    if isinstance(model, timm.models.VGG):
        layers = _vgg_layers(model.features)
        layer = request.choose_layer(list(layers))
        model.features = model.features[: layers[layer] + 1]
        del model.pre_logits  # nine tenths of the weights, and unused
    else:
        layer = request.choose_layer([POOLED, "features"])
    return Backbone(
        network=_Pooled(model) if layer == POOLED else _FeatureMap(model),
        # Other families read their convolutions' attributes in ways that a swap could break.
        tune=fuse if type(model) in _FUSABLE else None,
        layer=layer,
        weights=weights,
        segments=KEYFRAMES,
        burst_frames=1,
        size=size,
        mean=tuple(config.mean),
        std=tuple(config.std),
        crop_share=config.crop_pct,
        crop_mode=cast(CropMode, config.crop_mode),
        interpolation=config.interpolation,
    )


def _vgg_layers(features: nn.Sequential) -> dict[str, int]:
    """Map VGG's usual layer names, such as relu5_2 and pool5, to their indices in `features`."""
    indices, block, conv = {}, 1, 0
    for index, module in enumerate(features):
        if isinstance(module, nn.ReLU):
            conv += 1
            indices[f"relu{block}_{conv}"] = index
        elif isinstance(module, nn.MaxPool2d):
            indices[f"pool{block}"] = index
            block, conv = block + 1, 0
    return indices


_FUSABLE = (timm.models.VGG, timm.models.ResNet)

ANY_MODEL = BackboneKind(
    load=_load,
    shape=f"{KEYFRAMES}xHxWxC",
    weights_source="huggingface.co/timm/NAME",
    licence="see the model's page",
)
VGG16_BN = BackboneKind(
    load=lambda request: _load(replace(request, name="timm/vgg16_bn.tv_in1k")),
    shape=f"{KEYFRAMES}x7x7x512",
    weights_source="huggingface.co/timm/vgg16_bn.tv_in1k (ImageNet)",
    licence="BSD-3-Clause",
)
RESNET152 = BackboneKind(
    load=lambda request: replace(
        _load(replace(request, name="timm/resnet152.tv_in1k")), segments=64
    ),
    shape="64x7x7x2048",
    weights_source="huggingface.co/timm/resnet152.tv_in1k (ImageNet)",
    licence="BSD-3-Clause",
)
