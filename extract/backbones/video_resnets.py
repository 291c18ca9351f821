"""pytorchvideo's models, cut after their last stage."""

import re
from collections.abc import Mapping
from unittest.mock import patch

import torch
from torch import Tensor, nn

from extract.backbones.base import Backbone, BackboneKind, BackboneRequest
from extract.backbones.mean_over_time import MeanOverTime
from extract.kernels.fusing import fuse
from extract.weights.checkpoints import assign_weights, read_weights
from extract.weights.downloads import Download, HubFile
from longact_runtime.cores import torch_threads

# Its import calls torch.jit.script, which torch 2.16 lacks, on two losses that no model here uses.
with patch.object(torch.jit, "script", lambda function: function, create=True):
    from pytorchvideo.models import hub

RESNET_WEIGHTS = HubFile("timm/resnet50.a1_in1k")

# pytorchvideo's name for each part of a ResNet block, and timm's.
_BLOCK_PARTS = {
    "branch1_conv": "downsample.0",
    "branch1_norm": "downsample.1",
    **{f"branch2.conv_{part}": f"conv{number}" for number, part in enumerate("abc", 1)},
    **{f"branch2.norm_{part}": f"bn{number}" for number, part in enumerate("abc", 1)},
}


def _stages(model: str) -> nn.Sequential:
    with torch.device("meta"):
        return nn.Sequential(*getattr(hub, model)().blocks[:-1])


def _inflate(image_weights: Mapping[str, Tensor], stages: nn.Module) -> dict[str, Tensor]:
    """Spread each 2-D kernel evenly over time, so that a still video gives the image's features."""
    inflated = {}
    for key, expected in stages.state_dict().items():
        module, _, tensor = key.rpartition(".")
        if block := re.fullmatch(r"(\d)\.res_blocks\.(\d+)\.(.+)", module):
            # Stage 2 of the video model is a pool over time, which the image model lacks.
            layer = max(1, int(block[1]) - 1)
            source = f"layer{layer}.{block[2]}.{_BLOCK_PARTS[block[3]]}"
        else:
            source = {"0.conv": "conv1", "0.norm": "bn1"}[module]
        if (weight := image_weights.get(f"{source}.{tensor}")) is not None:
            if expected.ndim == 5:
                frames = expected.shape[2]
                weight = torch.stack([weight / frames] * frames, dim=2)
            inflated[key] = weight
    return inflated


@torch_threads(at_most=1)
def _load_inflated(request: BackboneRequest) -> Backbone:
    layer = request.choose_layer(["res5"])
    weights = RESNET_WEIGHTS.locate(request.weights)
    stages = _stages("i3d_r50")
    assign_weights(stages, _inflate(read_weights(weights), stages), weights, "ResNet-50")
    return Backbone(
        network=MeanOverTime(stages),
        tune=fuse,
        layer=layer,
        weights=weights,
        segments=64,
        burst_frames=8,
        size=request.size or 224,
        mean=(0.485, 0.456, 0.406),
        std=(0.229, 0.224, 0.225),
    )


INFLATED_RESNET = BackboneKind(
    load=_load_inflated,
    shape="64x7x7x2048",
    weights_source=f"huggingface.co/{RESNET_WEIGHTS.repository} (ImageNet), inflated",
    licence="Apache-2.0",
)


def _kinetics_model(
    model: str, file: str, frames: int, stride: int, size: int, shape: str
) -> BackboneKind:
    """`stride` is the step between a burst's frames, at the 30 fps of the model's training."""
    download = Download(f"https://dl.fbaipublicfiles.com/pytorchvideo/model_zoo/kinetics/{file}")

    @torch_threads(at_most=1)
    def load(request: BackboneRequest) -> Backbone:
        layer = request.choose_layer(["res5"])
        weights, stages = download.locate(request.weights), _stages(model)
        content = read_weights(weights)
        state = {
            key.removeprefix("blocks."): t for key, t in content.get("model_state", content).items()
        }
        assign_weights(stages, state, weights, model)
        return Backbone(
            network=MeanOverTime(stages),
            tune=fuse,
            layer=layer,
            weights=weights,
            segments=64,
            burst_frames=frames,
            fps=30 / stride,
            size=request.size or size,
            mean=(0.45, 0.45, 0.45),
            std=(0.225, 0.225, 0.225),
        )

    source = "pytorchvideo's model zoo (Kinetics-400)"
    return BackboneKind(load=load, shape=shape, weights_source=source, licence="Apache-2.0")


I3D_R50 = _kinetics_model("i3d_r50", "I3D_8x8_R50.pyth", 8, 8, 256, "64x8x8x2048")
SLOW_R50 = _kinetics_model("slow_r50", "SLOW_8x8_R50.pyth", 8, 8, 256, "64x8x8x2048")
X3D_S = _kinetics_model("x3d_s", "X3D_S.pyth", 13, 6, 182, "64x6x6x192")
X3D_M = _kinetics_model("x3d_m", "X3D_M.pyth", 16, 5, 256, "64x8x8x192")
