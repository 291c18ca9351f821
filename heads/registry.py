"""Every head, by name."""

from typing import TYPE_CHECKING

from stores.registry import Registry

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
