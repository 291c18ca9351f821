"""EPIC-KITCHENS-55 and -100 (Damen et al.), from the official tables."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import groupby

from pipeline.datasets.source import Source
from stores.classes import ClassList, action_name
from stores.errors import TableError
from stores.manifest import Entry, Manifest
from stores.manifest.times import parse_seconds
from stores.tables import Row

TRAIN_55 = "EPIC_train_action_labels.csv"
# EPIC-55 has no validation split. These participants stand for its unseen kitchens,
# and every tenth video of the others for the seen ones.
UNSEEN_PARTICIPANTS_55 = ("P26", "P27", "P28", "P29", "P30", "P31")
SEEN_EVERY = 10


@dataclass(frozen=True)
class _Edition:
    """The tables of either EPIC-55 or EPIC-100. An "action segment" of theirs is a clip here."""

    source: Source
    id_column: str
    keys: Mapping[str, list[str]]  # the names of the verbs and of the nouns, by class id

    def key(self, kind: str, class_id: str) -> str:
        if not class_id.isdecimal() or int(class_id) >= len(self.keys[kind]):
            raise ValueError(f"'{class_id}' is not a {kind} class")
        return self.keys[kind][int(class_id)]

    def listed(self, table: str, kind: str, column: str) -> list[str]:
        return self.source.table(table, [column], lambda row: self.key(kind, row[column]))

    def clips(self, table: str, split: str) -> list[Entry]:
        """Read clips by timestamp: the frame columns assume 60 fps, which many videos are not."""
        labels = ["verb_class", "noun_class", "all_noun_classes"] if split != "test" else []

        def parse(row: Row) -> Entry:
            start, stop = (parse_seconds(row[f"{end}_timestamp"]) for end in ("start", "stop"))
            if stop <= start:
                raise ValueError("stop is not after start")
            video = row["video_id"]
            clip = self.source.clip(
                row[self.id_column], f"{video}.MP4", _frames_fps(video), start, stop
            )
            entry = Entry(clip, split=split, group=video)
            if not labels:
                return entry
            class_ids = [row["noun_class"], *re.findall(r"\d+", row["all_noun_classes"])]
            nouns = tuple(dict.fromkeys(self.key("noun", class_id) for class_id in class_ids))
            return replace(entry, verb=self.key("verb", row["verb_class"]), nouns=nouns)

        columns = [self.id_column, "video_id", "start_timestamp", "stop_timestamp", *labels]
        return self.source.table(table, columns, parse)

    def class_list(self, tag: str, tagged: Mapping[str, list[str]]) -> ClassList:
        """The classes in the order of the official ids, which submissions rely on."""
        tags = {kind: dict.fromkeys(keys, "") for kind, keys in self.keys.items()}
        for kind, names in tagged.items():
            tags.setdefault(kind, {}).update(dict.fromkeys(names, tag))
        return ClassList(tags)


def actions_55(source: Source) -> Manifest:
    edition = _edition_55(source)
    labelled = edition.clips(TRAIN_55, "train")
    videos = sorted({entry.group for entry in labelled})
    seen = [video for video in videos if _participant(video) not in UNSEEN_PARTICIPANTS_55]
    subsets = dict.fromkeys(set(videos) - set(seen), "unseen")
    subsets |= dict.fromkeys(seen[SEEN_EVERY // 2 :: SEEN_EVERY], "seen")
    entries = [
        replace(entry, split="val", subset=subsets[entry.group])
        if entry.group in subsets
        else entry
        for entry in labelled
    ]
    for table, subset in (("s1", "seen"), ("s2", "unseen")):
        if source.has(name := f"EPIC_test_{table}_timestamps.csv"):
            entries += [replace(e, subset=subset) for e in edition.clips(name, "test")]

    def action(row: Row) -> str:
        return action_name(*(edition.key(kind, row[f"{kind}_class"]) for kind in ("verb", "noun")))

    actions = source.table("EPIC_many_shot_actions.csv", ["verb_class", "noun_class"], action)
    classes = edition.class_list("many-shot", _many_shot(edition) | {"action": actions})
    return Manifest(source.annotations, entries, "verb-noun", classes)


def actions_100(source: Source) -> Manifest:
    keys = {k: _keys(source, f"EPIC_100_{k}_classes.csv", "id", "key") for k in ("verb", "noun")}
    edition = _Edition(source, "narration_id", keys)
    entries = []
    for split, part in {"train": "train", "val": "validation", "test": "test"}.items():
        table = f"EPIC_100_{part}{'_timestamps' * (split == 'test')}.csv"
        if not source.has(table):
            continue
        unseen = []
        if split != "train":
            listing = f"EPIC_100_unseen_participant_ids_{part}.csv"
            unseen = source.table(listing, ["participant_id"], lambda row: row["participant_id"])
        for entry in edition.clips(table, split):
            subset = "unseen" if _participant(entry.group) in unseen else "seen"
            entries.append(entry if split == "train" else replace(entry, subset=subset))
    if not entries:
        raise TableError(f"{source.annotations}: holds no EPIC_100_train.csv, nor another split")
    tail = {kind: edition.listed(f"EPIC_100_tail_{kind}s.csv", kind, kind) for kind in keys}
    return Manifest(source.annotations, entries, "verb-noun", edition.class_list("tail", tail))


def videos_55(source: Source) -> Manifest:
    """The VideoGraph paper's task: which many-shot nouns are acted on, anywhere in a video."""
    edition = _edition_55(source)
    many_shot = _many_shot(edition)
    nouns = [noun for noun in edition.keys["noun"] if noun in many_shot["noun"]]
    present: dict[str, set[str]] = defaultdict(set)
    for entry in edition.clips(TRAIN_55, "train"):
        present[entry.group].update(entry.nouns[:1] if entry.verb in many_shot["verb"] else ())
    entries = []
    for _, grouped in groupby(sorted(present), _participant):
        videos = list(grouped)
        for index, video in enumerate(videos):
            labels = tuple(noun for noun in nouns if noun in present[video])
            split = "train" if index < len(videos) * 4 // 5 else "test"
            entries.append(
                Entry(source.clip(video, f"{video}.MP4", _frames_fps(video)), labels, split=split)
            )
    classes = ClassList({"label": dict.fromkeys(nouns, "")})
    return Manifest(source.annotations, entries, "multi-label", classes)


def _edition_55(source: Source) -> _Edition:
    keys = {
        k: _keys(source, f"EPIC_{k}_classes.csv", f"{k}_id", "class_key") for k in ("verb", "noun")
    }
    return _Edition(source, "uid", keys)


def _many_shot(edition: _Edition) -> dict[str, list[str]]:
    return {k: edition.listed(f"EPIC_many_shot_{k}s.csv", k, f"{k}_class") for k in edition.keys}


def _keys(source: Source, table: str, id_column: str, key_column: str) -> list[str]:
    rows = sorted(
        source.table(table, [id_column, key_column], lambda r: (int(r[id_column]), r[key_column]))
    )
    if [class_id for class_id, _ in rows] != list(range(len(rows))):
        raise TableError(f"{source.file(table)}: its class ids do not run from 0 without a gap")
    return [key for _, key in rows]


def _frames_fps(video: str) -> int:
    """The official frames' rate: 50 for EPIC-100's new videos, numbered from 101, or else 60."""
    return 50 if re.fullmatch(r"P\d+_\d{3}", video) else 60


def _participant(video: str) -> str:
    return video.partition("_")[0]
