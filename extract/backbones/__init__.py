"""Frozen networks that turn a burst of frames into a feature map."""

from extract.backbones.base import Backbone, BackboneKind, BackboneRequest
from longact_runtime.registry import Registry

__all__ = ["BACKBONES", "Backbone", "BackboneKind", "BackboneRequest", "load_backbone"]

ANY_TIMM_MODEL = "timm/NAME"

BACKBONES: Registry[BackboneKind] = Registry(
    "backbone",
    {
        "i3d": "extract.backbones.i3d:KINETICS",
        "i3d-charades": "extract.backbones.i3d:CHARADES",
        "i3d-r50-imagenet": "extract.backbones.video_resnets:INFLATED_RESNET",
        "i3d_r50": "extract.backbones.video_resnets:I3D_R50",
        "slow_r50": "extract.backbones.video_resnets:SLOW_R50",
        "x3d_s": "extract.backbones.video_resnets:X3D_S",
        "x3d_m": "extract.backbones.video_resnets:X3D_M",
        "resnet152": "extract.backbones.image_models:RESNET152",
        "vgg16_bn": "extract.backbones.image_models:VGG16_BN",
        ANY_TIMM_MODEL: "extract.backbones.image_models:ANY_MODEL",
    },
)


def load_backbone(request: BackboneRequest) -> Backbone:
    name = ANY_TIMM_MODEL if request.name.startswith("timm/") else request.name
    return BACKBONES[name].load(request)
