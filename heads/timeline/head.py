"""The timeline head: dilated convolutions, an LSTM and a linear path, whose scores are averaged."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from heads.base import Head, Tensors
from heads.linear import standardisation
from heads.linear_tuning import PENALTY, PENALTY_PER_CHANNEL
from heads.recipe import Recipe, number
from heads.tasks import Batch
from heads.tasks.timeline import TimelineTask
from heads.timeline import second_core
from heads.timeline.augmentation import augment
from heads.timeline.decoding import EventPrior
from heads.timeline.networks import DilatedStage, Recurrent
from stores.errors import SettingsError

# Segments are pooled until a typical event has this many steps, or the briefest class this few.
TYPICAL_EVENT_STEPS, BRIEFEST_EVENT_STEPS = 8, 3
# MS-TCN's smoothing loss stops growing at this change of a log-probability.
LARGEST_SMOOTHED_CHANGE = 4.0
FOR_CLIPS_ONLY = ("clip_length", "draws", "order", "linear_terms")
# The networks need about an event for this many channels before they do as well as the linear path.
CHANNELS_AN_EVENT = 4


@dataclass(frozen=True, kw_only=True)
class TimelineSettings(Recipe):
    segments: int = number(128, 8, 65536)  # the steps in a training crop
    epochs: int | None = number(24, 1)
    batch_size: int | None = number(6, 1, 1024)
    learning_rate: float = number(4e-3, 1e-12)
    linear: bool = True
    linear_share: float = number(1 / 3, 0, 1)  # the least that the linear path counts for
    stages: int = number(2, 1, 16)
    layers: int = number(6, 1, 12)  # in a stage
    channels: int = number(64, 1)
    dropout: float = number(0.0, 0, 0.99)
    residual: bool = True  # a stage adds to the logits of the one before it
    recurrent: bool = True  # average the stages' scores with an LSTM's
    smoothing: float = number(0.15, 0)  # the weight of MS-TCN's smoothing loss
    augment: bool = True
    adapt: bool = True  # pool and smooth to suit the length of events, and seek them out in crops
    stretch: float = number(1.0, 1, 2)  # also score a recording this much faster, and slower
    decoding: Literal["viterbi", "steps"] = "viterbi"  # "steps" takes each step's best class
    brief_cost: float = number(1.0, 0, 1000)  # see `decode`
    unfamiliar_margin: float = number(2.0, 1)  # see `Familiarity.relaxed`

    def __post_init__(self) -> None:
        for name in FOR_CLIPS_ONLY:
            if getattr(self, name) != getattr(Recipe(), name):
                raise SettingsError(f"the setting {name} is for clips, not for a timeline")


class TimelineHead(Head):
    Settings = TimelineSettings
    summary = "finds when events happen in whole recordings, from a store at a fixed stride"
    task_kind = "timeline"
    presets = {
        "default": {
            "segments": 256,
            "batch_size": 3,
            "epochs": 36,
            "layers": 7,
            "smoothing": 0,
            "linear_share": 0.15,
            "stretch": 1.25,
            "brief_cost": 2,
        },
        "ms-tcn": {
            "segments": 16384,
            "batch_size": 1,
            "epochs": 50,
            "optimizer": "adam",
            "learning_rate": 5e-4,
            "weight_decay": 0,
            "schedule": "constant",
            "stages": 4,
            "layers": 10,
            "dropout": 0.5,
            "decoding": "steps",
            **dict.fromkeys(("linear", "residual", "recurrent", "augment", "adapt"), False),
        },
    }
    task: TimelineTask
    centre: Tensor
    scale: Tensor
    lengths: Tensor
    successions: Tensor
    step_seconds: Tensor

    def __init__(
        self, settings: TimelineSettings, task: TimelineTask, row_shape: Sequence[int]
    ) -> None:
        super().__init__(settings, task, row_shape)
        inputs, outputs, width = row_shape[-1], task.output_count, settings.channels
        self.stages = nn.ModuleList(
            DilatedStage(size, outputs, width, settings.layers, settings.dropout)
            for size in [inputs, *[outputs] * (settings.stages - 1)]
        )
        self.recurrent = Recurrent(inputs, outputs, width) if settings.recurrent else None
        self.linear = nn.Linear(inputs, outputs) if settings.linear else None
        self._penalty = 0.0
        classes = len(task.names)
        self.register_buffer("centre", torch.zeros(inputs))
        self.register_buffer("scale", torch.ones(inputs))
        self.register_buffer("lengths", torch.ones(2, classes + 1))
        self.register_buffer("successions", torch.zeros(classes + 1, classes))
        self.register_buffer("step_seconds", torch.ones(()))

    @property
    def prior(self) -> EventPrior:
        seconds, spreads = self.lengths.double().cpu().numpy()
        return EventPrior(seconds, spreads, self.successions.double().cpu().numpy())

    def adopt(self, prior: EventPrior) -> None:
        """Keep what is usual for the training events, among the weights."""
        self.lengths.copy_(torch.from_numpy(np.stack([prior.seconds, prior.spreads])))
        self.successions.copy_(torch.from_numpy(prior.successions))

    @property
    def pool_seconds(self) -> float:
        seconds = self.prior.seconds[:-1]
        longest = min(
            np.median(seconds) / TYPICAL_EVENT_STEPS, seconds.min() / BRIEFEST_EVENT_STEPS
        )
        return float(longest) if self.settings.adapt else 0.0

    def look_at(self, sample: Tensor, step_seconds: float, steps: int) -> None:
        """Take in a sample of the training steps, how long each lasts, and how many there are."""
        centre, scale = standardisation(sample)
        self.centre.copy_(centre), self.scale.copy_(scale), self.step_seconds.fill_(step_seconds)
        self._penalty = min(PENALTY, PENALTY_PER_CHANNEL * len(centre)) / (2 * steps)

    def embed(self, features: Tensor) -> Tensor:
        """Standardise. Padding and steps that were lost to damage become zeros."""
        return ((features - self.centre) * self.scale).nan_to_num()

    def classify(self, embedded: Tensor) -> Tensors:
        return self._classify(embedded, embedded)

    def forward_batch(self, batch: Batch) -> Tensors:
        noisy = plain = self.embed(batch.features)
        if self.settings.augment:
            events = batch.targets["label"][..., : len(self.task.names)]
            is_present = ~batch.features[..., :1].isnan()
            noisy = augment(plain, events, self._event_steps) * is_present
        return self._classify(noisy, plain)

    def _classify(self, for_networks: Tensor, for_linear: Tensor) -> Tensors:
        """The log-probabilities of each part, which learns alone, and their mean as the answer."""
        found, x, logits = [], for_networks, torch.zeros(())
        recurrent = second_core.start(self.recurrent, for_networks) if self.recurrent else None
        for stage in self.stages:
            logits = stage(x.transpose(1, 2)).transpose(1, 2) + self.settings.residual * logits
            found.append(self.task.log_probabilities(logits))
            x = found[-1].exp()
        if recurrent:
            found.append(self.task.log_probabilities(recurrent()))
            x = (x + found[-1].exp()) / 2
        if self.linear:
            found.append(self.task.log_probabilities(self._smoothed(self.linear(for_linear))))
            channels = len(self.centre)
            share = channels / (channels + CHANNELS_AN_EVENT * float(self.successions.sum()))
            x = x.lerp(found[-1].exp(), max(share, self.settings.linear_share))
        return {"log_probabilities": torch.stack(found), "label": x[..., : len(self.task.names)]}

    def _smoothed(self, logits: Tensor) -> Tensor:
        """The mean over a window of about half the length of the briefest class's events."""
        reach = int(self.lengths[0, :-1].min() / self.step_seconds / 4)
        padded = F.pad(logits.transpose(1, 2), (reach, reach), "replicate")
        return F.avg_pool1d(padded, 2 * reach + 1, stride=1).transpose(1, 2)

    def loss(self, outputs: Tensors, batch: Batch, class_weights: Tensors) -> Tensor:
        found = outputs["log_probabilities"]
        loss = self.task.loss({"label": found}, batch.targets, class_weights)
        if self.settings.smoothing:
            loss = loss + self._smoothing_loss(found, batch)
        return loss + self._penalty * self.linear.weight.square().sum() if self.linear else loss

    def _smoothing_loss(self, found: Tensor, batch: Batch) -> Tensor:
        weight = self.settings.smoothing
        if self.settings.adapt:  # smoothing would wipe out events of a step or two
            weight *= min(1, (self._event_steps - 1) / (TYPICAL_EVENT_STEPS - 1))
        changes = (found[:, :, 1:] - found[:, :, :-1].detach()).square()
        changes = changes.clamp(max=LARGEST_SMOOTHED_CHANGE**2).mean(dim=-1).sum(dim=0)
        assert batch.mask is not None
        return weight * (changes * batch.mask[:, 1:]).sum() / batch.mask.sum().clamp_min(1)

    @property
    def _event_steps(self) -> float:
        """The length of a typical event."""
        return max(1.0, float(self.lengths[0, :-1].median() / self.step_seconds))
