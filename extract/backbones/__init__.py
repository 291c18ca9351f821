"""Frozen networks that turn a burst of frames into a feature map."""

from extract.backbones.base import Backbone, BackboneKind, BackboneRequest
from stores.registry import Registry

__all__ = ["BACKBONES", "Backbone", "BackboneKind", "BackboneRequest", "load_backbone"]

ANY_TIMM_MODEL = "timm/NAME"

BACKBONES: Registry[BackboneKind] = Registry(
    "backbone",
    {
        "i3d": "extract.backbones.i3d:KINETICS",
        "i3d-r50-imagenet": "extract.backbones.video_resnets:INFLATED_RESNET",
        "vgg16_bn": "extract.backbones.image_models:VGG16_BN",
        ANY_TIMM_MODEL: "extract.backbones.image_models:ANY_MODEL",
    },
)


def load_backbone(request: BackboneRequest) -> Backbone:
    name = ANY_TIMM_MODEL if request.name.startswith("timm/") else request.name
    return BACKBONES[name].load(request)
