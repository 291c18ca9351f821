"""Making a manifest of events from another tool's annotations."""

import logging
from collections.abc import Callable, Iterable
from pathlib import Path

from pipeline.annotations import activitynet, boris, elan, label_studio, ms_tcn
from pipeline.annotations.reading import Reading
from pipeline.annotations.recordings import Recording, as_manifest
from pipeline.annotations.videos import VideoFinder
from stores.classes import ClassList
from stores.documents import read_json
from stores.errors import SettingsError, TableError, listing, require_within
from stores.files import PathName
from stores.manifest import TABLE_SUFFIXES, write_manifest
from stores.manifest.folder import find_videos, visible_files
from stores.manifest.table import MAX_FPS

# Each tool's reader, the suffixes of its files, and the options that mean something for it.
TOOLS: dict[str, tuple[Callable[[Path, Reading], list[Recording]], tuple[str, ...], set[str]]] = {
    "boris": (boris.read, TABLE_SUFFIXES, {"tracks", "prefix"}),
    "elan": (elan.read, (elan.SUFFIX,), {"tracks", "prefix"}),
    "label-studio": (label_studio.read, (".json", ""), {"tracks", "fps"}),
    "activitynet": (activitynet.read, (".json",), set()),
    "ms-tcn": (ms_tcn.read, (), {"fps", "split"}),
}
_OPTION_NAMES = {"tracks": "--tier, --subject or --annotator"}

log = logging.getLogger("longact")


def import_annotations(
    source: PathName,
    out: PathName,
    tool: str | None = None,
    *,
    videos: PathName | None = None,
    tracks: str | Iterable[str] = (),
    prefix: bool = False,
    fps: float | None = None,
    split: str | int | None = None,
    replace: bool = False,
) -> int:
    """Write a manifest with a row for each annotated event, and return the number of events.

    Args:
        source: A file of annotations, or a folder of them.
        out: The manifest to write.
        tool: "boris", "elan", "label-studio", "activitynet" or "ms-tcn". By default it is detected.
        videos: A folder in which to look for the videos by name.
        tracks: The tiers (ELAN), subjects (BORIS) or annotators (Label Studio) to read.
        prefix: Put the tier's or subject's name before each label.
        fps: The rate at which Label Studio counted frames, or MS-TCN's lines a second.
        split: The number of MS-TCN's bundles. By default the first.
        replace: Overwrite a manifest that has other content.
    """
    source, out = Path(source), Path(out)
    require_within("fps", fps, 1 / MAX_FPS, MAX_FPS)
    if (tool := tool or detect_tool(source)) not in TOOLS:
        raise SettingsError(f"{source}: name the tool that wrote it: {', '.join(TOOLS)}")
    read, _, options = TOOLS[tool]
    reading = Reading(
        VideoFinder(None if videos is None else Path(videos), out.parent),
        (tracks,) if isinstance(tracks, str) else tuple(tracks),
        prefix,
        fps,
        None if split is None else str(split),
    )
    for option in {"tracks", "prefix", "fps", "split"} - options:
        if getattr(reading, option):
            raise SettingsError(f"{_OPTION_NAMES.get(option, f'--{option}')} is not for {tool}")
    paths = _files(source, tool, out)
    recordings = [recording for path in paths for recording in read(path, reading)]
    _report_tracks(source, reading)
    if not recordings:
        raise TableError(f"{source}: holds no annotated recording")
    classes = ms_tcn.read_classes(paths[0]) if tool == "ms-tcn" else ClassList()
    manifest = as_manifest(source, recordings, classes)
    write_manifest(manifest, out, replace)
    if empty := [entry.clip.video.name for entry in manifest.entries if not entry.labels]:
        log.info(listing("These recordings have no event, and so count as background:", empty))
    wanted = {recording.clip.video for recording in recordings}
    if absent := sorted(video.name for video in wanted if not video.exists()):
        message = (
            "%d of the %d videos were not found, such as %s. Unless their features are imported, "
            "name their folder with --videos"
        )
        log.warning(message, len(absent), len(wanted), absent[0])
    return len(manifest.entries) - len(empty)


def detect_tool(source: Path) -> str | None:
    """The tool that wrote these annotations. None for a manifest or a folder of videos."""
    if not source.is_dir():
        return _tool_of(source)
    if ms_tcn.root_of(source):
        return "ms-tcn"
    videos, others = find_videos(source)
    if videos:
        if any(path.suffix.lower() == elan.SUFFIX for path in others):
            log.info("%s: to read its .eaf files instead of its videos, pass --from elan", source)
        return None
    tools = set(filter(None, map(_tool_of, others)))
    return tools.pop() if len(tools) == 1 else None


def _tool_of(path: Path) -> str | None:
    suffix = path.suffix.lower()
    if suffix == ".json":
        return "activitynet" if activitynet.is_export(read_json(path)) else "label-studio"
    if suffix in TABLE_SUFFIXES:
        return "boris" if boris.is_export(path) else None
    return "elan" if suffix == elan.SUFFIX else None


def _files(source: Path, tool: str, out: Path) -> list[Path]:
    if tool == "ms-tcn":
        if (root := ms_tcn.root_of(source)) is None:
            raise TableError(f"{source}: holds no folder {ms_tcn.GROUND_TRUTH}")
        return [root]
    if out.resolve() == source.resolve():
        raise SettingsError(f"{out}: the manifest would replace the annotations")
    if not source.is_dir():
        return [source]
    paths = [path for path in visible_files(source) if path.suffix.lower() in TOOLS[tool][1]]
    if tool == "boris" and (others := [path for path in paths if not boris.is_export(path)]):
        log.info(listing("Skipping tables that are not BORIS's events:", list(map(str, others))))
        paths = [path for path in paths if path not in others]
    if out.resolve() in map(Path.resolve, paths):
        raise SettingsError(f"{out}: the manifest would replace one of the annotations' files")
    return paths


def _report_tracks(source: Path, reading: Reading) -> None:
    found = [f"{name} ({count})" for name, count in reading.found.items()]
    if unknown := [name for name in reading.tracks if name not in reading.found]:
        raise SettingsError(listing(f"{source} has nothing by '{unknown[0]}', but by:", found))
    if not reading.tracks and sum(map(bool, reading.found.values())) > 1:
        heading = f"{source}: reading all of these; {_OPTION_NAMES['tracks']} chooses among them:"
        log.info(listing(heading, found))
