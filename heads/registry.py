"""Every head, by name."""

from typing import TYPE_CHECKING

from longact_runtime.registry import Registry
from stores.errors import SettingsError

if TYPE_CHECKING:
    from heads.base import Head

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
    name = f"{head.__name__} (class)"
    HEADS.add(name, head)
    return name
