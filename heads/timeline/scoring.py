"""From a recording's features to its timeline, for validation, evaluation and prediction."""

import logging
import math
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from heads.familiarity import Familiarity
from heads.model import Model
from heads.timeline.decoding import decode
from heads.timeline.head import TimelineHead
from heads.timeline.steps import Rows, Scratch, Steps, StepSource, read_steps
from stores.clips import Clip
from stores.events import Timeline
from stores.spec import FeatureSpec

STEPS_AT_ONCE = 1024
# Windows start this many times in a window's length, so that each step is seen in several.
WINDOWS_OVER_A_STEP = 4

log = logging.getLogger("longact")


def find_timeline(model: Model, source: StepSource, spec: FeatureSpec, clip: Clip) -> Timeline:
    """`spec` is that of the store whose times `source` gives."""
    assert isinstance(model.head, TimelineHead)
    steps = read_steps(source, spec, clip, model.head.pool_seconds, Scratch())
    return timeline_of(model.head, steps, model.familiarity)


def timeline_of(head: TimelineHead, steps: Steps, familiarity: Familiarity | None) -> Timeline:
    speeds = sorted({1 / head.settings.stretch, 1, head.settings.stretch})
    pooled = np.mean([_step_scores(head, steps.vectors, speed) for speed in speeds], axis=0)
    if familiarity and (unfamiliar := _unfamiliar_steps(familiarity, steps.vectors)).any():
        pooled[unfamiliar] = 0
        log.warning(
            "%s: %.1f s are unlike anything in training, and count as background. If that is "
            "wrong, train on such footage too, or with a larger unfamiliar_margin",
            steps.clip.id,
            np.diff(steps.pooled_edges)[unfamiliar].sum(),
        )
    scores, task, clip = steps.unpool(pooled), head.task, steps.clip
    prior = head.prior if head.settings.decoding == "viterbi" else None
    events = decode(scores, steps.edges, task.names, task.tracks, prior, head.settings.brief_cost)
    video = Path(clip.id.removesuffix(clip.extent)) if steps.is_imported else clip.video
    return Timeline(video, task.names, steps.edges, scores, events, clip.region, clip.fps)


@torch.inference_mode()
def _step_scores(head: TimelineHead, vectors: Rows, speed: float) -> NDArray[np.float32]:
    """The head sees windows as long as its training crops. A window's middle counts most."""
    head.eval()
    length = min(round(speed * head.settings.segments), vectors.count)
    last = vectors.count - length
    starts = [*range(0, last, max(1, length // WINDOWS_OVER_A_STEP)), last]
    weights = torch.bartlett_window(length + 2, periodic=False)[1:-1, None]
    totals = torch.zeros(vectors.count, len(head.task.names))
    total_weights, at_once = torch.zeros(vectors.count, 1), max(1, STEPS_AT_ONCE // length)
    for batch in batched(starts, at_once):
        windows = torch.stack([vectors.read(start, start + length) for start in batch])
        played = _resampled(windows, math.ceil(length / speed))
        found = _resampled(head(played.to(head.centre.device))["label"].cpu(), length)
        for start, scores in zip(batch, found, strict=True):
            totals[start : start + length] += weights * scores
            total_weights[start : start + length] += weights
    return (totals / total_weights).numpy()


def _resampled(windows: Tensor, length: int) -> Tensor:
    """Windows x steps x channels, with steps dropped or repeated to make them this long."""
    return F.interpolate(windows.mT, length, mode="nearest-exact").mT.contiguous()


def _unfamiliar_steps(familiarity: Familiarity, vectors: Rows) -> NDArray[np.bool_]:
    firsts = range(0, vectors.count, STEPS_AT_ONCE)
    return np.concatenate(
        [familiarity.is_unfamiliar(vectors.read(first, first + STEPS_AT_ONCE)) for first in firsts]
    )
