"""Videos of objects that open, close, fill and empty, with a table of their action clips."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from pipeline.demo.encoding import write_video
from stores.tables import write_table

SIDE, FPS = 160, 15
# For each object, the verb that takes it from state 0 to state 1, and the verb that undoes it.
VERBS = {
    "box": ("open", "close"),
    "door": ("open", "close"),
    "cup": ("fill", "empty"),
    "bottle": ("fill", "empty"),
}
OUTLINES = {
    "cup": [(-0.8, -0.7), (-0.55, 0.9), (0.55, 0.9), (0.8, -0.7)],
    "bottle": [
        *[(-0.15, -1.3), (-0.15, -0.7), (-0.5, -0.3), (-0.5, 1.2)],
        *[(0.5, 1.2), (0.5, -0.3), (0.15, -0.7), (0.15, -1.3)],
    ],
}
INK = (30, 30, 30)

Points = list[tuple[float, float]]


def draw_objects(folder: Path, videos: int, seed: int) -> None:
    """Each video shows every action once, in an order and at a pace of its own."""
    actions = [(verb, noun) for noun, verbs in VERBS.items() for verb in verbs]
    rows = []
    for index in range(videos):
        rng = np.random.default_rng([seed, index])
        name = f"scene{index:02}.mp4"
        pictures: list[NDArray[np.uint8]] = []
        for choice in rng.permutation(len(actions)):
            start = len(pictures)
            verb, noun = actions[choice]
            pictures += _perform(verb, noun, rng)
            rows.append([name, round(start / FPS, 4), round(len(pictures) / FPS, 4), verb, noun])
        write_video(folder / name, pictures, FPS)
    write_table(folder / "segments.csv", ["video", "start", "stop", "verb", "noun"], rows)


def _perform(verb: str, noun: str, rng: np.random.Generator) -> Iterator[NDArray[np.uint8]]:
    background, colour = (
        tuple(rng.integers(*span, 3).tolist()) for span in ((190, 250), (40, 170))
    )
    centre, scale = rng.uniform(0.44, 0.56, 2) * SIDE, rng.uniform(36, 46)

    def placed(points: Points) -> Points:
        return [(centre[0] + x * scale, centre[1] + y * scale) for x, y in points]

    change = np.clip(np.linspace(-0.2, 1.2, round(FPS * rng.uniform(1.5, 3))), 0, 1)
    for state in change if verb == VERBS[noun][0] else 1 - change:
        image = Image.new("RGB", (SIDE, SIDE), background)
        pen = ImageDraw.Draw(image)
        if noun in OUTLINES:
            outline = placed(OUTLINES[noun])
            top, bottom = min(y for _, y in outline), max(y for _, y in outline)
            pen.polygon(outline, colour)
            pen.rectangle((0, 0, SIDE, bottom - 0.9 * state * (bottom - top)), background)
            pen.line(outline, INK, width=3)
        else:
            body, moving = _box(state) if noun == "box" else _door(state)
            pen.polygon(placed(body), colour if noun == "box" else INK, INK, width=3)
            pen.polygon(placed(moving), colour, INK, width=3)
        yield np.asarray(image)


def _box(openness: float) -> tuple[Points, Points]:
    cos, sin = math.cos(1.2 * openness), math.sin(1.2 * openness)
    lid = [(-0.9 + x * cos - y * sin, 0.1 - x * sin - y * cos) for x, y in _corners(0, 0, 1.8, 0.2)]
    return _corners(-0.9, 0.1, 0.9, 1.1), lid


def _door(openness: float) -> tuple[Points, Points]:
    edge, half_height = 0.6 - 1.0 * openness, 1.2 + 0.25 * openness
    return _corners(-0.6, -1.2, 0.6, 1.2), [
        (-0.6, -1.2),
        (edge, -half_height),
        (edge, half_height),
        (-0.6, 1.2),
    ]


def _corners(left: float, top: float, right: float, bottom: float) -> Points:
    return [(left, top), (right, top), (right, bottom), (left, bottom)]
