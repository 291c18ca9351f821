"""Public data sets as manifests. An adapter only lists clips, labels and splits."""

import logging
from collections.abc import Callable
from pathlib import Path

from pipeline.datasets import breakfast, charades, epic
from pipeline.datasets.source import Source
from stores.errors import SettingsError
from stores.files import PathName
from stores.manifest import Manifest

DATASETS: dict[str, Callable[[Source], Manifest]] = {
    "breakfast": breakfast.activities,
    "breakfast-actions": breakfast.unit_actions,
    "breakfast-segmentation": breakfast.segmentation,
    "charades": charades.videos,
    "epic55": epic.actions_55,
    "epic100": epic.actions_100,
    "epic55-videos": epic.videos_55,
}

log = logging.getLogger("longact")


def read_dataset(
    name: str,
    annotations: PathName,
    videos: PathName | None = None,
    split: str | None = None,
) -> Manifest:
    """List the clips, labels and splits of a public data set.

    Args:
        name: "breakfast", "breakfast-actions", "breakfast-segmentation", "charades", "epic55",
            "epic100" or "epic55-videos".
        annotations: The folder of its annotations.
        videos: The folder of its videos. By default that of the annotations.
        split: For Breakfast, "paper" or "s1" to "s4". By default "paper", or "s1" for segmentation.
    """
    if name not in DATASETS:
        raise SettingsError(f"no data set is named '{name}'; choose from: {', '.join(DATASETS)}")
    if split is not None and not name.startswith("breakfast"):
        raise SettingsError(f"{name} has one split; only Breakfast offers a choice")
    source = Source(Path(annotations), Path(videos or annotations), split)
    manifest = DATASETS[name](source)
    wanted = {entry.clip.video for entry in manifest.entries}
    if absent := sorted(video for video in wanted if not video.exists()):
        message = "%d of the %d videos are not in %s, such as %s; name their folder with --videos"
        log.warning(message, len(absent), len(wanted), source.videos, absent[0].name)
    return manifest
