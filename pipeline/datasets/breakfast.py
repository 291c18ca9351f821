"""Breakfast Actions (Kuehne, Arslan and Serre), from its coarse XML or text annotations."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pipeline.datasets.source import Source
from stores.classes import ClassList
from stores.clips import Clip
from stores.documents import expecting, read_xml
from stores.errors import SettingsError, TableError
from stores.manifest import Entry, Manifest
from stores.tables import read_text

FPS = 15
# The people tested on: the VideoGraph paper's split, then the four official ones.
TEST_PEOPLE = {
    "paper": range(47, 55),
    "s1": range(3, 16),
    "s2": range(16, 29),
    "s3": range(29, 42),
    "s4": range(42, 55),
}
# P03_cam01_P03_cereals.xml in a folder of its own, or P03/cam01/P03_cereals.txt beside the video.
_NAME = re.compile(
    r"(?:^|/)(?P<person>P\d\d)[_/](?P<camera>(?:web)?cam0\d|stereo)(?:01)?[_/]"
    r"(?P=person)_(?P<activity>[a-z]+)(?:_ch[01])?\.(?:xml|txt|avi\.labels)$"
)


def activities(source: Source) -> Manifest:
    return Manifest(source.annotations, [entry for entry, _ in _videos(source)], "single-label")


def unit_actions(source: Source) -> Manifest:
    entries = [
        replace(entry, labels=tuple(sorted({name for _, _, name in _actions(path)})))
        for entry, path in _videos(source)
    ]
    names = sorted({label for entry in entries for label in entry.labels})
    classes = ClassList({"label": dict.fromkeys(names, "")})
    return Manifest(source.annotations, entries, "multi-label", classes)


def segmentation(source: Source) -> Manifest:
    """A row for each unit action. SIL stays a class, as it does in the published scores."""
    entries = []
    for entry, path in _videos(replace(source, split=source.split or "s1")):
        for first, last, name in _actions(path):
            start, stop = round((first - 1) / FPS, 6), round(last / FPS, 6)
            clip = replace(entry.clip, start_seconds=start, stop_seconds=stop)
            # Before its span, the id is the name that MS-TCN's features of the video have.
            clip = replace(clip, id=clip.id + clip.span, fps=FPS if clip.video.is_dir() else None)
            entries.append(replace(entry, clip=clip, labels=(name,)))
    names = sorted({entry.labels[0] for entry in entries})
    classes = ClassList({"label": dict.fromkeys(names, "")})
    return Manifest(source.annotations, entries, "single-label", classes)


def _videos(source: Source) -> list[tuple[Entry, Path]]:
    split = source.split or "paper"
    if split not in TEST_PEOPLE:
        raise SettingsError(f"no split is named '{split}'; choose from: {', '.join(TEST_PEOPLE)}")
    found: dict[str, tuple[Entry, Path]] = {}
    for path in source.annotation_files:
        if match := _NAME.search(path.absolute().as_posix()):
            person, camera, activity = match.groups()
            stem = f"{person}/{camera}/{person}_{activity}"
            # A video's name repeats across cameras, so the id takes in both.
            if camera == "stereo":
                id_, video = (
                    f"{person}_stereo01",
                    source.video(f"{stem}_ch0.avi", f"{stem}_ch1.avi"),
                )
            else:
                id_, video = f"{person}_{camera}", source.video(f"{stem}.avi")
            clip = Clip(f"{id_}_{person}_{activity}", video)
            own_split = "test" if int(person[1:]) in TEST_PEOPLE[split] else "train"
            found.setdefault(
                clip.id, (Entry(clip, (activity,), split=own_split, group=person), path)
            )
    if not found:
        raise TableError(f"{source.annotations}: holds no file like P03_cam01_P03_cereals.xml")
    return [found[id_] for id_ in sorted(found)]


def _actions(path: Path) -> list[tuple[int, int, str]]:
    """Each action's first and last frame, counted from 1, and its name."""
    with expecting(path, "a Breakfast annotation"):
        spans = [(max(1, int(first)), int(last), name) for first, last, name in _action_spans(path)]
    # Some files have an action that ends before it starts, and so holds no frame.
    if not (actions := [(first, last, name) for first, last, name in spans if last >= first]):
        raise TableError(f"{path}: holds no actions")
    return actions


def _action_spans(path: Path) -> Iterator[tuple[str, str, str]]:
    if path.suffix == ".xml":
        for label in read_xml(path).iter("MotionLabel"):
            yield label.attrib["startPoint"], label.attrib["endPoint"], label.attrib["name"]
        return
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        if match := re.fullmatch(r"\s*(\d+)-(\d+)\s+(\S+)\s*", line):
            yield match[1], match[2], match[3]
        elif line.strip():
            raise ValueError(f"line {number} is not like '1-30 SIL'")
