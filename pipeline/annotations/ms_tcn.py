"""MS-TCN's folder: groundTruth/ with a label for each frame, mapping.txt and bundles of splits."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from extract.decoding.timeline import duration_of
from heads.timeline.spans import step_targets
from heads.timeline.tracks import find_tracks
from pipeline.annotations.reading import Reading
from pipeline.annotations.recordings import Recording, checked_event
from pipeline.annotations.videos import read_frame_times
from stores.classes import ClassList
from stores.clips import STOP_OVERSHOOT_SECONDS, Clip
from stores.documents import expecting
from stores.errors import SettingsError, TableError, VideoError
from stores.exchange.index import FEATURES, ExportedClip, read_exported_clips
from stores.manifest import SPLITS
from stores.manifest.folder import visible_files
from stores.manifest.model import split_named
from stores.tables import read_text

GROUND_TRUTH = "groundTruth"
MAPPING = "mapping.txt"
# MS-TCN leaves this label out of its edit and F1 scores.
BACKGROUND = "background"

log = logging.getLogger("longact")


def root_of(folder: Path) -> Path | None:
    """The folder that holds groundTruth/, given either of the two."""
    root = folder.absolute().parent if folder.absolute().name == GROUND_TRUTH else folder
    return root if (root / GROUND_TRUTH).is_dir() else None


def read(root: Path, reading: Reading) -> list[Recording]:
    files = {p.stem: p for p in visible_files(root / GROUND_TRUTH) if p.suffix.lower() == ".txt"}
    splits = _splits(root, reading.split) or dict.fromkeys(files, "")
    if absent := sorted(splits.keys() - files.keys()):
        raise TableError(f"{root}: a bundle lists '{absent[0]}', which is not in {GROUND_TRUTH}")
    if left_out := len(files) - len(splits):
        log.info("%s: leaving out %d recordings that are in no bundle", root, left_out)
    exported = read_exported_clips(root / FEATURES)
    clips = {
        name: Clip(
            "", reading.videos.named([exported[name].id if name in exported else name], path)
        )
        for name, path in files.items()
        if name in splits
    }
    unknown = [] if reading.fps else [clip for name, clip in clips.items() if name not in exported]
    frame_times = read_frame_times(clip for clip in unknown if clip.video.exists())
    if unknown and not frame_times:
        log.warning(
            "%s: taking each line for one second, as `import` takes each feature. "
            "For other times, pass --fps or --videos",
            root,
        )
    recordings = []
    for name, clip in clips.items():
        labels = [line.strip() for line in read_text(files[name]).rstrip().splitlines()]
        with expecting(files[name], "a label for each frame"):
            if not labels or "" in labels:
                raise ValueError(f"line {[*labels, ''].index('') + 1} is empty")
            if name in exported and not reading.fps:
                edges = _edges(exported[name].frame_edges()[:-1], len(labels))
            elif frame_times:
                edges = _edges(frame_times.get(clip, VideoError("is not there")), len(labels))
            else:
                edges = np.arange(len(labels) + 1) / (reading.fps or 1.0)
            events, end = [], 0
            for label, run in groupby(labels):
                first, end = end, end + len(list(run))
                if label != BACKGROUND and edges[end] > edges[first]:
                    events.append(checked_event(float(edges[first]), float(edges[end]), label))
        recordings.append(Recording(clip, events, splits[name], origin=files[name].name))
    return recordings


def read_classes(root: Path) -> ClassList:
    if not (path := root / MAPPING).exists():
        return ClassList()
    with expecting(path, "lines such as '0 stir'"):
        lines = [line.split(maxsplit=1) for line in read_text(path).splitlines() if line.strip()]
        names = [name.strip() for _, name in sorted((int(id_), name) for id_, name in lines)]
    return ClassList({"label": {name: "" for name in names if name != BACKGROUND}})


def _splits(root: Path, number: str | None) -> dict[str, str]:
    """The split of each recording in the bundles with this number, or else in the first ones."""
    bundles: dict[int, dict[str, Path]] = {}
    for path in sorted(root.glob("splits/*.bundle")):
        match = re.fullmatch(r"(\w+)\.split(\d+)\.bundle", path.name)
        if match and (split := split_named(match[1])):
            bundles.setdefault(int(match[2]), {})[split] = path
    if number is None and not bundles:
        return {}
    choices = {str(key): bundles[key] for key in sorted(bundles)}
    chosen = re.sub("^s(plit)?", "", number or next(iter(choices)))
    if chosen not in choices:
        raise SettingsError(
            f"{root} has no split '{number}'; it has: {', '.join(choices) or 'none'}"
        )
    if number is None and len(choices) > 1:
        log.info("%s: taking split %s of %d; --split chooses another", root, chosen, len(choices))
    splits: dict[str, str] = {}
    for split, path in choices[chosen].items():
        for line in filter(None, map(str.strip, read_text(path).splitlines())):
            name = line.rpartition("/")[2].removesuffix(".txt")
            if splits.setdefault(name, split) != split:
                raise TableError(f"{path}: '{name}' is in {splits[name]} too")
    return splits


def _edges(times: NDArray[np.float64] | VideoError, lines: int) -> NDArray[np.float64]:
    """The times between which the lines lie. Published labels are often a few frames off."""
    if isinstance(times, VideoError):
        raise ValueError(f"its video {times}; without it, give the lines' rate as --fps")
    duration = duration_of(times)
    if abs(lines - len(times)) > len(times) * min(0.1, STOP_OVERSHOOT_SECONDS / duration):
        raise ValueError(
            f"it has {lines} lines, and its video {len(times)} frames; give their rate as --fps"
        )
    return np.append(times, duration)[np.arange(lines + 1).clip(max=len(times))]


def write(
    recordings: Mapping[str, tuple[Recording, ExportedClip]], classes: Sequence[str]
) -> Iterator[tuple[str, bytes]]:
    """The names and contents of the files for recordings given by the names of their features."""
    # MS-TCN cuts a label at its first space.
    words = {label: "_".join(label.split()) for label in [*classes, BACKGROUND]}
    if len(set(words.values())) < len(words):
        raise ValueError("two classes differ only in spaces, which MS-TCN's labels cannot have")
    tracks = find_tracks((recording.events for recording, _ in recordings.values()), classes)
    if len(tracks) > 1:
        raise ValueError(
            f"'{classes[tracks[1][0]]}' overlaps other classes, and MS-TCN has one label a frame. "
            "ActionFormer, with --layout TxC, allows that"
        )
    has_background, by_column = False, [*(words[label] for label in classes), BACKGROUND]
    for name, (recording, exported) in recordings.items():
        shares = step_targets(recording.events, classes, exported.frame_edges())
        shares = np.column_stack([shares, 1 - shares.sum(axis=1)])
        labels = [by_column[column] for column in shares.argmax(axis=1)]
        has_background |= BACKGROUND in labels
        yield f"{GROUND_TRUTH}/{name}.txt", _lines(labels)
    names = dict.fromkeys([BACKGROUND] * has_background + [words[label] for label in classes])
    yield MAPPING, _lines([f"{index} {name}" for index, name in enumerate(names)])
    for split in SPLITS:
        if files := [f"{name}.txt" for name, (r, _) in recordings.items() if r.split == split]:
            yield f"splits/{split}.split1.bundle", _lines(files)


def _lines(lines: Sequence[str]) -> bytes:
    """MS-TCN drops what follows the last line break, so the last line needs one."""
    return "".join(f"{line}\n" for line in lines).encode()
