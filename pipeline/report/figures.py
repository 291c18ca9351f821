"""The look that all the figures share."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
import matplotlib.rcsetup
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

PAGE_INCHES = 9.0
# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, PINK, SKY, RED = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#d55e00",
)
GREY = "#b8bec6"
STYLE: dict[Any, Any] = {
    "axes.prop_cycle": matplotlib.rcsetup.cycler(color=[BLUE, ORANGE, GREEN, PINK, SKY, RED]),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 9.5,
    "font.size": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",  # text stays text, in any script
    "svg.hashsalt": "longact",
    "text.parse_math": False,  # a class may have dollars in its name
}


@dataclass(frozen=True)
class Exhibit:
    """A figure with its title and caption. `name` goes into its file's name."""

    name: str
    title: str
    caption: str
    figure: Figure


@contextmanager
def paper_style() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the viewer's fonts draw them
        yield


def panels(
    rows: int, columns: int, height: float, width: float = PAGE_INCHES, **options: Any
) -> tuple[Figure, NDArray[Any]]:
    figure = Figure((width, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def to_svg(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(
        buffer,
        format="svg",
        bbox_inches="tight",
        metadata=dict.fromkeys(["Date", "Format", "Type"]) | {"Creator": "longact"},
    )
    return buffer.getvalue()


def label(name: str, most: int = 28) -> str:
    """A user's name for something, made short and printable."""
    name = "".join(c if c.isprintable() else " " for c in name).replace("|", " ")
    return name if len(name) <= most else f"{name[: most // 2 - 1]}…{name[-(most // 2) :]}"


def filmstrip(axes: Axes, pictures: Sequence[NDArray[np.uint8]]) -> None:
    gap = np.full((len(pictures[0]), 3, 3), 255, np.uint8)
    axes.imshow(
        np.hstack([part for picture in pictures for part in (picture, gap)][:-1]),
        interpolation="none",
    )
    axes.set(xticks=[], yticks=[], frame_on=False)


def spread_out(total: int, count: int) -> list[int]:
    """Up to `count` evenly spaced indices below `total`."""
    return np.linspace(0, total - 1, min(total, count)).round().astype(int).tolist()
