"""Every head, by name."""

import logging
from typing import TYPE_CHECKING

from heads.code import class_hash
from longact_runtime.registry import Registry
from stores.errors import SettingsError

if TYPE_CHECKING:
    from heads.base import Head

log = logging.getLogger("longact")

HEADS: "Registry[type[Head]]" = Registry(
    "head",
    {
        "videograph": "heads.videograph.model:VideoGraph",
        "videograph-authors": "heads.videograph.authors:AuthorsVideoGraph",
        "pooling": "heads.baselines.pooling:AveragePooling",
        "actionvlad": "heads.baselines.actionvlad:ActionVlad",
        "timeception": "heads.baselines.timeception:Timeception",
        "transformer": "heads.baselines.transformer:TemporalTransformer",
        "states": "heads.states.model:StateHead",
        "timeline": "heads.timeline.head:TimelineHead",
    },
)


def register_head(head: "type[Head]") -> str:
    """Make a head's class known in this process, and give the name by which runs record it.

    `train` does this itself. Call it in a later process before `evaluate` or `predict`.

    Args:
        head: A subclass of `Head`.
    """
    from heads.base import Head

    if not (isinstance(head, type) and issubclass(head, Head)):
        raise SettingsError(f"a head must be a name or a subclass of longact.Head, not {head!r}")
    # The module is left out, as it differs between a notebook and a file that holds the same class.
    name = f"{head.__name__} (class {class_hash(head)})"
    HEADS.add(name, head)
    return name


def head_of_run(name: str) -> "type[Head]":
    """The head that a run recorded. Failing that, the latest version of the same class."""
    class_name, marker, _ = name.partition(" (class ")
    known = HEADS.names()
    versions = [other for other in known if other.startswith(class_name + marker)]
    if marker and versions and name not in known:
        log.warning(
            "The code of %s differs from the code that this run was trained with", class_name
        )
        return HEADS[versions[-1]]
    return HEADS[name]
