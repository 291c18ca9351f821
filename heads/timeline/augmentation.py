"""Making training crops as hard as unseen recordings are.

A backbone's features often tell the training recordings' classes apart almost step by step. A
network that saw only those would never learn to overrule a step by its neighbours.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

BLENDED_SHARE = 0.5
LARGEST_BLEND = 0.8
DONOR_CANDIDATES = 4
OFFSET, JITTER, DROPPED_CHANNELS = 0.35, 0.3, 0.2


def augment(features: Tensor, events: Tensor, event_steps: float) -> Tensor:
    """`features` are standardised crops x steps x channels, and `events` their classes' shares."""
    crops, steps, channels = features.shape
    flat = features.flatten(end_dim=1)

    def random_steps(*shape: int) -> Tensor:
        return flat[torch.randint(len(flat), shape, device=flat.device)]

    # The noise is made of other steps, so that it has the correlations of real features.
    offsets = OFFSET * (random_steps(crops, 1) - random_steps(crops, 1))
    blended = _blend(flat, events.flatten(end_dim=1), event_steps).view_as(features)
    noisy = blended + offsets + JITTER * random_steps(crops, steps)
    return noisy * F.dropout(features.new_ones(crops, 1, channels), DROPPED_CHANNELS)


def _blend(features: Tensor, events: Tensor, span_steps: float) -> Tensor:
    """Over short spans of events, mix in the features of a similar event of another class.

    The background is left alone. Mixed with it, faint events could not be told from false ones.
    """
    count, device = len(features), features.device
    is_first = torch.rand(count, device=device) < 1 / span_steps
    is_first[0] = True
    firsts, span_of = is_first.nonzero()[:, 0], is_first.cumsum(0) - 1
    in_event = events.sum(dim=1).clamp(max=1)

    candidates = torch.randint(count, (len(firsts), DONOR_CANDIDATES), device=device)
    similarity = (features[firsts, None] * features[candidates]).sum(dim=2)
    is_same = (events[firsts, None] * events[candidates]).sum(dim=2) > 0
    similarity[is_same | (in_event[candidates] == 0)] = -torch.inf
    shifts = candidates.gather(1, similarity.argmax(dim=1, keepdim=True))[:, 0] - firsts
    donors = (torch.arange(count, device=device) + shifts[span_of]) % count

    chance, strength = torch.rand(2, len(firsts), device=device)
    weights = (LARGEST_BLEND * strength * (chance < BLENDED_SHARE))[span_of]
    return features.lerp(features[donors], (weights * in_event * in_event[donors])[:, None])
