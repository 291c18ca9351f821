"""Each class's precision against its recall, from which a user chooses `predict --threshold`."""

import math
from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray
from sklearn.metrics import precision_recall_curve

from pipeline.report.figures import BLUE, GREY, ORANGE, Exhibit, label, panels
from pipeline.report.performance import shown_classes
from pipeline.report.reported_run import ReportedRun

COLUMNS = 5
MARKED_THRESHOLDS = (0.9, 0.7, 0.5, 0.3, 0.1)
LEAST_MARK_DISTANCE = 0.12


def precision_against_recall(reported: ReportedRun) -> Iterator[Exhibit]:
    evaluation = reported.evaluation()
    for output, shown, names in shown_classes(reported):
        truth, scores = evaluation.task.truth(evaluation.entries, output), evaluation.scores[output]
        columns = min(COLUMNS, len(shown))
        rows, side = math.ceil(len(shown) / columns), 1.8 if columns > 3 else 2.6
        figure, grid = panels(rows, columns, side * rows + 0.4, side * columns)
        for axes, index, name in zip(grid.flat, shown, names, strict=False):
            _draw_curve(axes, label(name, 22), truth[:, index], scores[:, index])
        for axes in grid.flat[len(shown) :]:
            axes.set_axis_off()
        figure.supxlabel("recall", size=9)
        figure.supylabel("precision", size=9)
        caption = (
            "The dots are thresholds, and the orange one gives the best F1. To use one, pass "
            "--threshold CLASS=SCORE to longact predict. Expect a little less from new clips than "
            "from those that it was chosen on."
        )
        if len(shown) < np.count_nonzero(truth.any(axis=0)):
            caption += f" These are the {len(shown)} most frequent classes."
        yield Exhibit(
            f"{output}-thresholds", f"Precision against recall by {output}", caption, figure
        )


def _draw_curve(
    axes: Axes, name: str, truth: NDArray[np.bool_], scores: NDArray[np.float64]
) -> None:
    precision, recall, thresholds = precision_recall_curve(truth, scores)
    axes.plot(recall, precision, color=GREY, drawstyle="steps-post")
    points = np.stack([recall, precision], axis=1)[:-1]
    best = int(np.argmax(points.prod(axis=1) / points.sum(axis=1).clip(1e-12)))
    marks = [(points[best], _short_threshold(thresholds, best), ORANGE)]
    for threshold in MARKED_THRESHOLDS:
        if threshold <= thresholds[-1]:
            point = points[np.searchsorted(thresholds, threshold)]
            if all(math.dist(point, other) > LEAST_MARK_DISTANCE for other, *_ in marks):
                marks.append((point, threshold, BLUE))
    for point, threshold, colour in marks:
        axes.plot(*point, "o", color=colour, markersize=4)
        axes.annotate(
            str(threshold), point, (-3, -9), textcoords="offset points", ha="right", size=7
        )
    axes.set(title=name, xlim=(-0.05, 1.05), ylim=(-0.05, 1.05))
    axes.set_xticks([0, 0.5, 1], ["0", "50%", "100%"], size=7)
    axes.set_yticks([0, 0.5, 1], ["0", "50%", "100%"], size=7)


def _short_threshold(thresholds: NDArray[np.float64], index: int) -> float:
    """A number of few digits that lets the same clips through as `thresholds[index]`."""
    below, exact = float(thresholds[index - 1]) if index else 0.0, float(thresholds[index])
    rounded = (round((below + exact) / 2, digits) for digits in range(2, 17))
    return next((value for value in rounded if below < value <= exact), exact)
