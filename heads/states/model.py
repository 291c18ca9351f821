"""The state head, which finds nouns and states in each keyframe and verbs in how states change.

It predicts actions from both. A keyframe is the paper's word for a segment of one frame.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from heads.base import Head, Tensors
from heads.layers import Standardiser
from heads.recipe import Recipe, number, parsed
from heads.states.rules import RuleBook, kitchen_rules, read_rules, state_strengths
from heads.tasks import Batch, Task
from stores.errors import SettingsError, listing
from stores.manifest import Entry

VERB_HIDDEN = 27

log = logging.getLogger("longact")


@dataclass(frozen=True, kw_only=True)
class StateSettings(Recipe):
    segments: int = number(5, 2)
    draws: int = number(10, 1, 1000)
    learning_rate: float = number(1e-4, 1e-12)  # of the convolutions
    small_layer_rate: float = number(2e-2, 1e-12)  # of the layers after the pooling
    channels: int = number(820, 1, 16384)
    rules: dict[str, Any] = parsed(kitchen_rules, read_rules)
    # The authors use raw features, and ReLUs after the activation maps, many of which die.
    standardise: bool = True
    late_relus: bool = False


class StateHead(Head):
    Settings = StateSettings
    summary = "verbs, nouns and actions from state transitions across keyframes"
    presets = {
        "paper": {
            "optimizer": "adam",
            "learning_rate": 1e-3,
            "small_layer_rate": 1e-3,
            "weight_decay": 0,
            "batch_size": 32,
            "epochs": 100,
            "standardise": False,
            "late_relus": True,
        }
    }

    def __init__(self, settings: StateSettings, task: Task, row_shape: Sequence[int]) -> None:
        super().__init__(settings, task, row_shape)
        if not {"verb", "noun", "action"} <= task.classes.keys():
            raise SettingsError("the states head needs a manifest with 'verb' and 'noun' columns")
        if self.segments < 2:
            raise SettingsError(
                "the states head needs at least two segments a clip; extract with --segments"
            )
        self.book = RuleBook(**settings.rules)
        verbs, nouns, actions = (len(task.classes[o]) for o in ("verb", "noun", "action"))
        states, features = len(self.book.states), row_shape[-1]
        self.mapped_nouns, map_of_noun = _noun_maps(task)
        self.map_of_noun = nn.Buffer(map_of_noun, persistent=False)
        self.standardise = Standardiser(features)
        self.late_activation = nn.ReLU() if settings.late_relus else nn.Identity()

        self.shared = nn.Conv2d(features, settings.channels, 3, padding=int(row_shape[1] < 3))
        self.noun_maps = nn.Conv2d(settings.channels, len(self.mapped_nouns), 1)
        self.state_maps = nn.Conv2d(settings.channels, states, 1)
        self.all_nouns = nn.Linear(len(self.mapped_nouns), nouns)
        # A pointwise convolution across keyframes is a linear layer over that axis.
        self.noun_vector = nn.Linear(self.segments, 1)
        self.transition = nn.Linear(self.segments, 2)
        self.verb = nn.Sequential(
            self.late_activation,
            nn.Linear(2 * states, VERB_HIDDEN),
            self.late_activation,
            nn.Linear(VERB_HIDDEN, verbs),
        )
        self.action = nn.Linear(verbs + nouns, actions)
        self._init_temporal_layers()

    @torch.no_grad()
    def _init_temporal_layers(self) -> None:
        """Start from fixed weights, or the seed decides the "before" row and the nouns' sign."""
        strengths = state_strengths((torch.arange(self.segments) + 0.5) / self.segments).T
        self.transition.weight.copy_(strengths / strengths.square().sum(dim=1, keepdim=True))
        self.noun_vector.weight.fill_(1 / self.segments)
        for layer in (self.transition, self.noun_vector):
            layer.bias.zero_()

    def prepare(self, entries: Sequence[Entry], sample: Callable[[], Tensor]) -> None:
        self._report_coverage(entries)
        if self.settings.standardise:
            self.standardise.fit(sample())

    def activation_maps(self, features: Tensor) -> Tensor:
        """Clips x keyframes x (mapped nouns, then states) x height x width."""
        standard = self.standardise(features.flatten(end_dim=1))
        shared = self.shared(standard.movedim(-1, 1)).relu()
        maps = torch.cat([self.noun_maps(shared), self.state_maps(shared)], dim=1)
        return self.late_activation(maps).unflatten(0, features.shape[:2])

    def embed(self, features: Tensor) -> Tensor:
        return self.activation_maps(features).mean(dim=(-2, -1))

    def classify(self, embedded: Tensor) -> Tensors:
        mapped, states = embedded.tensor_split([len(self.mapped_nouns)], dim=-1)
        nouns = self.all_nouns(mapped)
        noun = self.noun_vector(nouns.mT)[..., 0]
        transition = self.transition(states.mT).mT
        verb = self.verb(transition.flatten(1))
        return {
            "verb": verb,
            "noun": noun,
            "action": self.action(torch.cat([verb, noun], dim=1)),
            "transition": transition,
            "keyframe_states": states,
            "keyframe_nouns": nouns,
            "keyframe_mapped_nouns": mapped,
        }

    def targets(self, entries: Sequence[Entry]) -> Tensors:
        extra = {"nouns": self.task.multi_hot(entries, "noun")}
        return super().targets(entries) | extra | {"transition": self.book.transitions(entries)}

    def loss(self, outputs: Tensors, batch: Batch, class_weights: Tensors) -> Tensor:
        nouns = batch.targets["nouns"][:, None]
        wanted = {
            "keyframe_states": state_strengths(batch.positions) @ batch.targets["transition"],
            "keyframe_nouns": nouns,
            "keyframe_mapped_nouns": (nouns @ self.map_of_noun).clamp_max(1),
        }
        errors = [F.mse_loss(outputs[n], w.expand_as(outputs[n])) for n, w in wanted.items()]
        # Summed over the keyframes, as in the authors' code.
        return super().loss(outputs, batch, class_weights) + self.segments * sum(errors)

    def parameter_groups(self) -> list[dict[str, Any]]:
        convolutions = [*self.shared.parameters(), *self.noun_maps.parameters()]
        convolutions += self.state_maps.parameters()
        small = [p for p in self.parameters() if all(p is not c for c in convolutions)]
        return [{"params": convolutions}, {"params": small, "lr": self.settings.small_layer_rate}]

    def _report_coverage(self, entries: Sequence[Entry]) -> None:
        found = [self.book.find(entry) for entry in entries]
        covered = sum(rule is not None for rule in found)
        if not covered:
            verbs = ", ".join(sorted({entry.verb for entry in entries})[:10])
            raise SettingsError(
                f"the rules cover none of the {len(entries)} training clips (verbs: {verbs}); "
                "pass --rules with a verb,noun,before,after table for them"
            )
        log.info("The rules cover %d of %d training clips", covered, len(entries))
        unused = set(self.book.rules.values()).difference(found)
        if unused and self.settings.rules != kitchen_rules():
            rules = sorted(",".join(rule) for rule in unused)
            log.warning(listing("These rules match no training clip:", rules))


def _noun_maps(task: Task) -> tuple[list[str], Tensor]:
    """The activation maps' names, and a one-hot matrix of nouns x maps.

    Each noun has its own map. But if some nouns are tagged many-shot, all the others share one.
    """
    nouns = task.classes["noun"]
    many_shot = task.listed.tagged("noun", "many-shot")
    own = [noun for noun in nouns if noun in many_shot or not many_shot]
    names = own + ["(other)"] * (len(own) < len(nouns))
    maps = torch.tensor([own.index(noun) if noun in own else len(own) for noun in nouns])
    return names, F.one_hot(maps, len(names)).float()
