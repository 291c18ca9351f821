"""The least scores at which a user wants classes to be predicted."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from heads.tasks import Thresholds
from stores.errors import SettingsError

ThresholdChoice = float | Mapping[str, float] | Iterable[str] | None
"""One number for all classes, a number for each of some, or texts such as "0.8" and "fall=0.3"."""


def parse_thresholds(
    given: ThresholdChoice, classes: Mapping[str, Sequence[str]]
) -> dict[str, Thresholds]:
    """For each output, the threshold of each of its classes."""
    pairs: Iterable[tuple[str, object]]
    if isinstance(given, Mapping):
        pairs = given.items()
    elif isinstance(given, Iterable) and not isinstance(given, str):
        pairs = (text.rpartition("=")[::2] for text in given)
    else:
        pairs = [] if given is None else [str(given).rpartition("=")[::2]]
    chosen = {name.strip(): _probability(value) for name, value in pairs}
    require_classes(chosen.keys() - {""}, [name for names in classes.values() for name in names])
    return {
        output: np.array([chosen.get(name, chosen.get("", math.nan)) for name in names])
        for output, names in classes.items()
    }


def require_classes(wanted: Iterable[str], known: Sequence[str]) -> None:
    if unknown := set(wanted) - set(known):
        raise SettingsError(
            f"the run has no class '{min(unknown)}'; choose from: {', '.join(known):.300}"
        )


def _probability(given: object) -> float:
    try:
        value = float(str(given))
    except ValueError:
        value = math.nan
    if not 0 <= value <= 1:
        raise SettingsError(f"a threshold must be a number from 0 to 1, not '{given}'")
    return value
