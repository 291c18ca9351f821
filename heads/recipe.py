"""Training settings, and their parsing from text such as `epochs=20`."""

import math
import types
import typing
from collections.abc import Callable, Mapping
from dataclasses import Field, dataclass, field, fields
from typing import Any, Literal, Self

from stores.errors import SettingsError

Order = Literal["natural", "reversed", "random"]
LARGEST = 2**63 - 1

# What the default heads add to the papers' way of training.
WITH_LINEAR_PATH = {"linear": True, "refit": True}
# How the VideoGraph authors' code trains their model and its baselines.
AUTHORS_RECIPE = {
    "optimizer": "adam",
    "learning_rate": 0.01,
    "adam_epsilon": 1e-4,
    "weight_decay": 0,
    "schedule": "constant",
    "batch_size": 16,
    "epochs": 100,
}


def number(default: Any, least: float, most: float = math.inf) -> Any:
    """A numeric setting with its inclusive bounds."""
    return field(default=default, metadata={"bounds": (least, most)})


def parsed(default: Callable[[], Any], parse: Callable[[str], Any]) -> Any:
    """A setting whose text goes through `parse`, which must give something JSON can hold."""
    return field(default_factory=default, metadata={"parse": parse})


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The training settings of every head. A head's `Settings` adds fields and changes defaults.

    A run that lacks a setting reads it as the field's default, so a released default must stay. A
    head's preset named "default" gives new runs other values.
    """

    segments: int = number(64, 1)  # how many the head sees of a clip; at most all
    # A clip of varying length is resampled to this many. None: 64, or `segments` if that is more.
    clip_length: int | None = number(None, 1, 65536)
    draws: int = number(1, 1, 1000)  # samples of segments whose scores evaluation averages
    order: Order = "natural"  # of the segments in training and validation
    epochs: int | None = number(None, 1)  # None: the head's fewest, or enough for MIN_STEPS
    batch_size: int | None = number(None, 2)  # None: grows with the training set
    optimizer: Literal["adamw", "adam", "sgd"] = "adamw"
    learning_rate: float = number(1e-3, 1e-12)
    schedule: Literal["cosine", "constant"] = "cosine"
    weight_decay: float = number(0.01, 0)
    momentum: float = number(0.9, 0, 1)  # of SGD
    adam_epsilon: float = number(1e-8, 0)
    class_weights: str = "none"  # "balanced", or "name:weight|name:weight"
    split_seed: int = number(0, 0)
    linear: bool = False  # add a linear path, and use the head only where it improves on that
    linear_terms: int = number(1, 1, 64)  # cosine terms over time; 1 is blind to order
    refit: bool = False  # in the end, learn from the validation clips too

    @classmethod
    def parse(cls, given: Mapping[str, object]) -> Self:
        """Check names, types and ranges. Values may be text, as typed on a command line."""
        known, hints = {f.name: f for f in fields(cls)}, typing.get_type_hints(cls)
        if unknown := [name for name in given if name not in known]:
            choices = ", ".join(sorted(known))
            raise SettingsError(f"no setting is named '{unknown[0]}'; choose from: {choices}")
        return cls(**{name: _parse(known[name], hints[name], str(v)) for name, v in given.items()})


def _parse(setting: Field[Any], hint: Any, text: str) -> Any:
    if parse := setting.metadata.get("parse"):
        return parse(text)
    if isinstance(hint, types.UnionType):
        if text.lower() in ("none", "null", "auto"):
            return None
        hint = typing.get_args(hint)[0]
    if hint is str:
        return text
    if hint is bool or typing.get_origin(hint) is Literal:
        choices = {str(choice).lower(): choice for choice in typing.get_args(hint) or (True, False)}
        if text.lower() not in choices:
            raise SettingsError(
                f"{setting.name} cannot be '{text}'; choose from: {', '.join(choices)}"
            )
        return choices[text.lower()]
    least, most = setting.metadata.get("bounds", (-math.inf, math.inf))
    try:
        value = hint(text)
    except ValueError:
        value = math.nan
    if abs(value) > LARGEST:
        raise SettingsError(f"{setting.name} is too large: '{text:.30}'")
    if not least <= value <= most:
        kind = "a whole number" if hint is int else "a number"
        span = f"from {least:g} to {most:g}" if most < math.inf else f"of at least {least:g}"
        raise SettingsError(f"{setting.name} must be {kind} {span}, not '{text:.30}'")
    return value
