"""Charades (Sigurdsson et al.), as video-level multi-label classification."""

import re
from dataclasses import replace

from pipeline.datasets.source import Source
from stores.classes import ClassList
from stores.manifest import Entry, Manifest
from stores.tables import Row, read_text, refuse

FRAMES_FPS = 24
_SPREADSHEET_HINT = "was the table saved from a spreadsheet? Use the original"


def videos(source: Source) -> Manifest:
    names = _class_names(source)

    def parse(row: Row) -> Entry:
        if not re.fullmatch(r"[0-9A-Z]{5}", row["id"]):
            raise ValueError(f"'{row['id']}' is not a video id; {_SPREADSHEET_HINT}")
        codes = set()
        for action in filter(None, row["actions"].split(";")):
            match = re.fullmatch(r"\s*(c\d{3}) [\d.]+ [\d.]+\s*", action)
            if not match or match[1] not in names:
                raise ValueError(f"'{action}' is not an action; {_SPREADSHEET_HINT}")
            codes.add(match[1])
        clip = source.clip(row["id"], f"{row['id']}.mp4", FRAMES_FPS)
        return Entry(clip, tuple(names[code] for code in sorted(codes)))

    entries = [
        replace(entry, split=split)
        for split in ("train", "test")
        for entry in source.table(f"Charades_v1_{split}.csv", ["id", "actions"], parse)
    ]
    # The tag asks for the official mAP beside scikit-learn's.
    classes = ClassList({"label": dict.fromkeys(names.values(), "charades")})
    return Manifest(source.annotations, entries, "multi-label", classes)


def _class_names(source: Source) -> dict[str, str]:
    path = source.file("Charades_v1_classes.txt")
    lines = [line.strip() for line in read_text(path).splitlines() if line.strip()]
    refuse(
        path,
        [f"'{line}' is not like 'c008 NAME'" for line in lines if not re.match(r"c\d{3} ", line)],
    )
    return {line[:4]: line for line in sorted(lines)}
