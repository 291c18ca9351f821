"""Frozen networks that turn a burst of frames into a feature map."""

from extract.backbones.base import Backbone, BackboneKind, BackboneRequest
from longact_runtime.registry import Registry

__all__ = ["BACKBONES", "Backbone", "BackboneKind", "BackboneRequest", "load_backbone"]

# By the start of a name, the entry that loads every model of that library.
FAMILIES = {"timm/": "timm/NAME", "hf/": "hf/ORG/NAME"}

BACKBONES: Registry[BackboneKind] = Registry(
    "backbone",
    {
        "i3d": "extract.backbones.i3d:KINETICS",
        "xclip": "extract.backbones.hub:XCLIP",
        "siglip2": "extract.backbones.hub:SIGLIP2",
        "vjepa2": "extract.backbones.hub:VJEPA2",
        "i3d-charades": "extract.backbones.i3d:CHARADES",
        "i3d-r50-imagenet": "extract.backbones.video_resnets:INFLATED_RESNET",
        "i3d_r50": "extract.backbones.video_resnets:I3D_R50",
        "slow_r50": "extract.backbones.video_resnets:SLOW_R50",
        "x3d_s": "extract.backbones.video_resnets:X3D_S",
        "x3d_m": "extract.backbones.video_resnets:X3D_M",
        "resnet152": "extract.backbones.image_models:RESNET152",
        "vgg16_bn": "extract.backbones.image_models:VGG16_BN",
        FAMILIES["timm/"]: "extract.backbones.image_models:ANY_MODEL",
        FAMILIES["hf/"]: "extract.backbones.hub:ANY_MODEL",
    },
)


def load_backbone(request: BackboneRequest) -> Backbone:
    library, slash, _ = request.name.partition("/")
    return BACKBONES[FAMILIES.get(library + slash, request.name)].load(request)
