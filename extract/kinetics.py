"""Classifying a video with I3D: a quick check that the weights and preprocessing are right."""

from pathlib import Path

import torch
from torchvision.models.video import R3D_18_Weights

from extract.bursts import ClipFailure, Result
from extract.decoding.faults import FaultWatch
from extract.embedding import Embedder
from extract.engine import embed_clips
from extract.settings import FeatureSettings
from extract.weights.checkpoints import read_weights
from stores.clips import Clip
from stores.errors import VideoError, WeightsError
from stores.files import PathName

# Eight frames are too few for the classifier, which was trained on 64.
BURST_FRAMES = 32


def kinetics_scores(
    video: PathName, weights: PathName | None = None, device: str = "auto"
) -> dict[str, float]:
    """Return each Kinetics-400 class's probability for a video, highest first.

    The features are averaged over three bursts: at the video's start, middle and end.

    Args:
        video: The video.
        weights: I3D's Kinetics weights, instead of a download.
        device: "auto", "cpu", "cuda" or "cuda:N".
    """
    settings = FeatureSettings(
        weights=weights, segments=3, burst=BURST_FRAMES, grid=1, pooling="mean"
    )
    backbone, spec = settings.load()
    # The data set's classes, in the same alphabetical order in every model.
    names, tensors = R3D_18_Weights.DEFAULT.meta["categories"], read_weights(backbone.weights)
    if len(tensors.get("logits.conv3d.bias", ())) != len(names):
        raise WeightsError(f"{backbone.weights}: has no classifier for Kinetics-400")
    results: list[Result] = []
    embed_clips(
        [Clip(Path(video).name, Path(video))], Embedder(backbone, spec, device), results.append
    )
    if isinstance(result := results[0], ClipFailure):
        FaultWatch([result.clip]).record(result.clip, result.cause)
        raise VideoError(result.clip.failure_message(result.cause))
    pooled = torch.from_numpy(result.features).float().mean(dim=(0, 1, 2))
    logits = tensors["logits.conv3d.weight"].flatten(1) @ pooled + tensors["logits.conv3d.bias"]
    return dict(
        sorted(zip(names, logits.softmax(0).tolist(), strict=True), key=lambda item: -item[1])
    )
