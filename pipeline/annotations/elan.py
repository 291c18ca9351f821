"""ELAN's .eaf files. Each holds the tiers of one recording, with times in milliseconds."""

import math
import mimetypes
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from pipeline.annotations import originals
from pipeline.annotations.reading import Reading
from pipeline.annotations.recordings import Recording, checked_event
from stores.clips import Clip
from stores.documents import expecting, read_xml
from stores.events import Event
from stores.manifest import UNANNOTATED

SUFFIX = ".eaf"
# ELAN has no points in time, so one is written as long as a frame at 25 a second.
POINT_MILLISECONDS = 40
_TYPE = "event"
_VOCABULARY = "classes"
_LANGUAGE = "und"
_SCHEMA = {
    "xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance",
    "xsi:noNamespaceSchemaLocation": "http://www.mpi.nl/tools/elan/EAFv3.0.xsd",
}


def read(path: Path, reading: Reading) -> list[Recording]:
    """Without a choice of tiers, those are read whose annotations have times of their own."""
    document = read_xml(path)
    with expecting(path, "ELAN's annotations"):
        header = document.find("HEADER")
        if header is None or header.get("TIME_UNITS", "milliseconds") != "milliseconds":
            raise ValueError("it has no header that gives times in milliseconds")
        tiers = {tier.attrib["TIER_ID"]: tier for tier in document.iter("TIER")}
        chosen = []
        for name, tier in tiers.items():
            if name in reading.tracks or tier.find("*/REF_ANNOTATION") is None:
                reading.found[name] += len(tier)
                chosen += [name] * reading.wants(name)
        if reading.tracks and not chosen:
            return []
        stated, origin = _medium(header)
        spans = _spans(document, tiers)
        events = []
        for name in chosen:
            for id_, label in _labels(name, tiers[name], reading):
                if id_ not in spans:
                    raise ValueError(f"the annotation {id_} in the tier '{name}' has no time")
                start, stop = ((time + origin) / 1000 for time in spans[id_])
                # With a negative origin, the annotations begin before the video does.
                if stop > 0 or start == 0:
                    events.append(checked_event(max(0, start), stop, label))
        kept = header.findtext(f"*[@NAME='{originals.KEY}']")
        video = reading.videos.at(stated or [f"{path.stem}.mp4"], path, originals.imported_id(kept))
        recording = Recording(Clip("", video), events, origin=str(path), tracks=frozenset(chosen))
        return [originals.restored(recording, kept)]


def _medium(header: Element) -> tuple[list[str], float]:
    """The paths stated for the first video, and the time in it at which the annotations begin."""
    media = header.findall("MEDIA_DESCRIPTOR")
    medium = min(media, key=lambda m: m.get("MIME_TYPE", "").startswith("audio"), default=header)
    urls = filter(None, map(medium.get, ["RELATIVE_MEDIA_URL", "MEDIA_URL", "MEDIA_FILE"]))
    paths = [re.sub(r"^file:(//)?(/(?=\.|\w:))?", "", url) for url in urls]
    # ELAN leaves its URLs unescaped, but other programs that write them do not.
    return [*dict.fromkeys([*paths, *map(unquote, paths)])], float(medium.get("TIME_ORIGIN", 0))


def _labels(name: str, tier: Element, reading: Reading) -> Iterator[tuple[str, str]]:
    """Each annotation's id and label.

    A blank annotation takes the name of a tier that stands for one class. In a tier with other
    values, it marks a stretch that has not been labelled yet.
    """
    values = {
        annotation.attrib["ANNOTATION_ID"]: annotation.findtext("ANNOTATION_VALUE", "").strip()
        for annotation in tier.findall("ANNOTATION/*")
    }
    is_one_class = set(values.values()) <= {"", name}
    for id_, value in values.items():
        if value or is_one_class:
            yield id_, reading.label(name, value or name)
        else:
            yield id_, UNANNOTATED


def _spans(document: Element, tiers: dict[str, Element]) -> dict[str, tuple[float, float]]:
    """The span of each annotation that has one. Parts without times share their parent evenly."""

    def depth(tier: Element) -> int:
        return 1 + depth(tiers[parent]) if (parent := tier.get("PARENT_REF")) else 0

    times = {
        slot.attrib["TIME_SLOT_ID"]: float(slot.attrib["TIME_VALUE"])
        for slot in document.iterfind("TIME_ORDER/TIME_SLOT[@TIME_VALUE]")
    }
    spans: dict[str, tuple[float, float]] = {}
    for tier in sorted(tiers.values(), key=depth):
        slots = {
            a.attrib["ANNOTATION_ID"]: (a.attrib["TIME_SLOT_REF1"], a.attrib["TIME_SLOT_REF2"])
            for a in tier.iter("ALIGNABLE_ANNOTATION")
        }
        _align(dict(slots.values()), times)
        spans |= {
            id_: (times[start], times[stop])
            for id_, (start, stop) in slots.items()
            if start in times and stop in times
        }
        # For each parent, its parts by the id of the part before them.
        parts: dict[str, dict[str | None, str]] = defaultdict(dict)
        for part in (part.attrib for part in tier.iter("REF_ANNOTATION")):
            parts[part["ANNOTATION_REF"]][part.get("PREVIOUS_ANNOTATION")] = part["ANNOTATION_ID"]
        for parent in parts.keys() & spans.keys():
            ordered: list[str] = []
            while part_id := parts[parent].pop(ordered[-1] if ordered else None, None):
                ordered.append(part_id)
            spans |= zip(ordered, pairwise(_evenly(*spans[parent], len(ordered))), strict=True)
    return spans


def _align(next_slot: dict[str, str], times: dict[str, float]) -> None:
    """Give a time to each unaligned slot in a chain between two that are aligned."""
    for first in [slot for slot in next_slot if slot in times]:
        chain = [first, next_slot.pop(first)]
        while chain[-1] not in times and chain[-1] in next_slot:
            chain.append(next_slot.pop(chain[-1]))
        if chain[-1] in times:
            times |= zip(
                chain, _evenly(times[first], times[chain[-1]], len(chain) - 1), strict=True
            )


def _evenly(start: float, stop: float, parts: int) -> list[float]:
    return [start + (stop - start) * index / parts for index in range(parts)] + [stop]


def write(
    recording: Recording, length: float, classes: Sequence[str], folder: Path, date: str
) -> bytes:
    """A file for `folder`, with a tier for each class. An open-ended event stops at `length`."""
    spans = []
    for event in recording.events:
        start = round(1000 * event.start)
        stop = round(1000 * (length if math.isinf(event.stop) else event.stop))
        spans.append((start, stop if stop > start else start + POINT_MILLISECONDS, event.label))
    written = [Event(start / 1000, stop / 1000, label) for start, stop, label in spans]
    document = Element(
        "ANNOTATION_DOCUMENT", _SCHEMA, AUTHOR="longact", DATE=date, FORMAT="3.0", VERSION="3.0"
    )
    header = SubElement(document, "HEADER", MEDIA_FILE="", TIME_UNITS="milliseconds")
    video = recording.clip.video
    SubElement(
        header,
        "MEDIA_DESCRIPTOR",
        MEDIA_URL=f"file://{video}",
        MIME_TYPE=mimetypes.guess_type(f"video{video.suffix}")[0] or "video/*",
        RELATIVE_MEDIA_URL=re.sub(r"^(?!\.\./)", "./", os.path.relpath(video, folder.resolve())),
    )
    SubElement(header, "PROPERTY", NAME="lastUsedAnnotationId").text = str(len(spans))
    SubElement(header, "PROPERTY", NAME=originals.KEY).text = originals.as_text(recording, written)
    _add_tiers(document, sorted(spans), [*classes, UNANNOTATED])
    indent(document, "    ")
    return tostring(document, "UTF-8", xml_declaration=True) + b"\n"


def _add_tiers(
    document: Element, spans: Sequence[tuple[int, int, str]], labels: Sequence[str]
) -> None:
    order = SubElement(document, "TIME_ORDER")
    slots = {}
    edges = sorted((span[end], index, end) for index, span in enumerate(spans) for end in (0, 1))
    for number, (time, index, end) in enumerate(edges, start=1):
        slots[index, end] = f"ts{number}"
        SubElement(order, "TIME_SLOT", TIME_SLOT_ID=f"ts{number}", TIME_VALUE=str(time))

    def new_tier(name: str) -> Element:
        return SubElement(document, "TIER", LINGUISTIC_TYPE_REF=_TYPE, TIER_ID=name)

    tiers = {label: new_tier(label) for label in labels}
    entries = {label: f"cveid{index}" for index, label in enumerate(labels)}
    busy_until: dict[str, int] = {}
    for index, (start, stop, label) in enumerate(spans):
        # The annotations of a tier cannot overlap, so a class may need further tiers.
        name, number = label, 1
        while busy_until.get(name, 0) > start or (number > 1 and name in entries):
            name = f"{label} ({(number := number + 1)})"
        busy_until[name] = stop
        if name not in tiers:
            tiers[name] = new_tier(name)
        annotation = SubElement(
            SubElement(tiers[name], "ANNOTATION"),
            "ALIGNABLE_ANNOTATION",
            ANNOTATION_ID=f"a{index + 1}",
            CVE_REF=entries[label],
            TIME_SLOT_REF1=slots[index, 0],
            TIME_SLOT_REF2=slots[index, 1],
        )
        SubElement(annotation, "ANNOTATION_VALUE").text = label
    SubElement(
        document,
        "LINGUISTIC_TYPE",
        CONTROLLED_VOCABULARY_REF=_VOCABULARY,
        GRAPHIC_REFERENCES="false",
        LINGUISTIC_TYPE_ID=_TYPE,
        TIME_ALIGNABLE="true",
    )
    SubElement(document, "LANGUAGE", LANG_ID=_LANGUAGE)
    # With a vocabulary, ELAN offers the classes as a list, so that none is mistyped.
    vocabulary = SubElement(document, "CONTROLLED_VOCABULARY", CV_ID=_VOCABULARY)
    SubElement(vocabulary, "DESCRIPTION", LANG_REF=_LANGUAGE)
    for label, id_ in entries.items():
        entry = SubElement(vocabulary, "CV_ENTRY_ML", CVE_ID=id_)
        SubElement(entry, "CVE_VALUE", LANG_REF=_LANGUAGE).text = label
