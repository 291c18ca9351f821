"""Every head, by name."""

from typing import TYPE_CHECKING

from stores.registry import Registry

if TYPE_CHECKING:
    from heads.base import Head

HEADS: "Registry[type[Head]]" = Registry(
    "head",
    {
        "videograph": "heads.videograph.model:VideoGraph",
        "states": "heads.states.model:StateHead",
    },
)
