"""From features to class scores, for validation, evaluation and prediction."""

from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray

from heads.base import Head, Tensors, concatenated
from heads.draws import evaluation_draws
from heads.feed import ClipInput
from heads.recipe import Order

BATCH_CLIPS = 8


@torch.inference_mode()
def score(
    head: Head, clip_ids: Sequence[str], inputs: Iterable[ClipInput], order: Order = "natural"
) -> dict[str, NDArray[np.float64]]:
    """Each output's probabilities, as clips x classes. `inputs` follow the order of `clip_ids`."""
    head.eval()
    device = next(head.parameters()).device
    features = (clip.features for clip in inputs)
    batches: list[Tensors] = []
    for first in range(0, len(clip_ids), BATCH_CLIPS):
        clips = torch.stack(list(islice(features, BATCH_CLIPS)))
        draws = np.stack(
            [
                evaluation_draws(clips.shape[1], head.segments, head.settings.draws, order, clip_id)
                for clip_id in clip_ids[first : first + BATCH_CLIPS]
            ],
            axis=1,
        )
        # Only segments that some draw uses are embedded, and each of them once.
        used, indices = np.unique(draws, return_inverse=True)
        embedded = head.embed(clips[:, torch.from_numpy(used)].to(device).float())
        rows = torch.arange(len(clips), device=device)[:, None]
        drawn = [
            head.task.scores(head.classify(embedded[rows, draw]))
            for draw in torch.from_numpy(indices.reshape(draws.shape)).to(device)
        ]
        batches.append({o: torch.stack([d[o] for d in drawn]).mean(0).cpu() for o in drawn[0]})
    return {output: values.numpy() for output, values in concatenated(batches).items()}
