"""Figures that every head gets: how it learned, what it gets right, and what it gets wrong."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from pipeline.report.figures import (
    BLUE,
    GREY,
    ORANGE,
    Exhibit,
    filmstrip,
    label,
    panels,
    spread_out,
)
from pipeline.report.reported_run import ORDERS, ReportedRun

MAX_CLASSES = 30
MAX_ANNOTATED = 14
MISTAKES = 5
ORDER_NAMES = {"natural": "natural order", "random": "time shuffled"}


def comparison(reported_runs: Sequence[ReportedRun]) -> Iterator[Exhibit]:
    if not (scored := [reported for reported in reported_runs if len(reported.evaluations) == 2]):
        return
    figure, ((axes,),) = panels(1, 1, 0.9 + 0.5 * len(scored))
    for order, shift, colour in zip(ORDERS, (-0.19, 0.19), (BLUE, GREY), strict=True):
        name = ORDER_NAMES[order]
        values = [s.run.task.main_metric(s.evaluations[order].metrics) for s in scored]
        bars = axes.barh(np.arange(len(scored)) + shift, values, 0.36, color=colour, label=name)
        axes.bar_label(bars, [f"{value:.1%}" for value in values], padding=3)
    names = [f"{label(s.name, 44)}\n{s.run.task.main_metric_name}" for s in scored]
    axes.set_yticks(range(len(scored)), names)
    axes.set(xlim=(0, 1.08), ylim=(len(scored) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper right", ncols=2)
    caption = "A head that relies on the order of events scores lower when time is shuffled."
    yield Exhibit("comparison", "Runs compared", caption, figure)


def learning_curves(reported: ReportedRun) -> Exhibit:
    history = reported.run.history
    figure, ((loss, score),) = panels(1, 2, 2.5)
    loss.plot(history["epoch"], history["train_loss"], label="training")
    if "val_loss" in history:
        loss.plot(history["epoch"], history["val_loss"], label="validation")
        score.plot(history["epoch"], history["val_score"], color=ORANGE)
    loss.set(ylabel="loss", ylim=(0, None))
    loss.legend()
    score.set(ylabel=f"validation {reported.run.task.main_metric_name}", ylim=(0, 1.03))
    score.yaxis.set_major_formatter(PercentFormatter(1))
    for axes in (loss, score):
        axes.axvline(reported.run.metrics["epoch"], color=GREY, linestyle="--", zorder=0)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set_xlabel("epoch")
    return Exhibit(
        "learning", "Learning curves", "The dashed line is the epoch that was kept.", figure
    )


def shown_classes(reported: ReportedRun) -> Iterator[tuple[str, NDArray[np.intp], list[str]]]:
    """For each output to plot, the indices and names of its most frequent classes."""
    evaluation = reported.evaluation()
    task = evaluation.task
    for output in task.outputs_to_plot:
        counts = task.truth(evaluation.entries, output).sum(axis=0)
        most = min(MAX_CLASSES, np.count_nonzero(counts))
        if most:
            shown = np.sort(np.argsort(-counts, kind="stable")[:most])
            yield output, shown, [label(task.classes[output][index]) for index in shown]


def by_class(reported: ReportedRun) -> Iterator[Exhibit]:
    natural = reported.evaluation()
    task = natural.task
    for output, shown, names in shown_classes(reported):
        truth = task.truth(natural.entries, output)
        counts = truth.sum(axis=0)
        present = np.count_nonzero(counts)
        values = [task.class_metric(truth, natural.scores[output], index) for index in shown]
        figure, ((axes,),) = panels(1, 1, 0.7 + 0.24 * len(shown))
        bars = axes.barh(range(len(shown)), values, 0.7, tick_label=names)
        axes.bar_label(
            bars, [f"{v:.0%} of {counts[c]}" for v, c in zip(values, shown, strict=True)], padding=3
        )
        metric = task.class_metric_name
        axes.set(xlim=(0, 1.13), ylim=(len(shown) - 0.4, -0.6), xlabel=metric)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        which = f"the {len(shown)} most frequent classes" if len(shown) < present else "each class"
        caption = f"The {metric} of {which} in the {reported.split} split, and its number of clips."
        yield Exhibit(f"{output}-classes", f"Results by {output}", caption, figure)


def confusions(reported: ReportedRun) -> Iterator[Exhibit]:
    for classes in shown_classes(reported):
        yield from _confusions(reported, *classes)


def _confusions(
    reported: ReportedRun, output: str, shown: NDArray[np.intp], names: list[str]
) -> Iterator[Exhibit]:
    task, matrices = reported.evaluation().task, {}
    for order, found in reported.evaluations.items():
        matrix = task.confusions(task.truth(found.entries, output), found.scores[output])
        if matrix is None:
            return
        matrices[ORDER_NAMES[order]] = matrix
    side, margin = min(3.9, 1.2 + 0.25 * len(shown)), 0.6 + 0.06 * max(map(len, names))
    height, width = side + 0.2 + 0.7 * margin, len(matrices) * side + margin
    figure, (row,) = panels(1, len(matrices), height, width, sharey=True)
    for axes, (title, matrix) in zip(row, matrices.items(), strict=True):
        _confusion(axes, matrix[np.ix_(shown, shown)], matrix.sum(axis=1)[shown], names, title)
    row[0].set_ylabel(f"true {output}")
    caption = "Counts of clips, shaded by their share of each true class."
    yield Exhibit(f"{output}-confusion", f"Confusions by {output}", caption, figure)


def _confusion(
    axes: Axes, matrix: NDArray[np.int64], totals: NDArray[np.int64], names: list[str], title: str
) -> None:
    shares = matrix / totals[:, None]
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    size = 9 if len(names) <= MAX_ANNOTATED else 6.5
    axes.set_xticks(
        range(len(names)), names, rotation=40, ha="right", rotation_mode="anchor", size=size
    )
    axes.set_yticks(range(len(names)), names, size=size)
    axes.set(title=title, xlabel="predicted", frame_on=False)
    if len(names) <= MAX_ANNOTATED:
        for row, column in np.argwhere(matrix):
            colour = "white" if shares[row, column] > 0.55 else "black"
            axes.text(column, row, str(matrix[row, column]), ha="center", va="center", color=colour)


def worst_mistakes(reported: ReportedRun) -> Iterator[Exhibit]:
    evaluation = reported.evaluation()
    task = evaluation.task
    output = task.outputs[-1]
    scores, entries = evaluation.scores[output], evaluation.entries
    truth = task.truth(entries, output)
    decided = [task.decide(output, row) for row in scores]
    wrong = [set(d) != set(task.names_of(e, output)) for d, e in zip(decided, entries, strict=True)]
    distance = np.abs(scores - truth).sum(axis=1)
    worst = sorted(range(len(entries)), key=lambda row: (not wrong[row], -distance[row]))
    worst = worst[: min(MISTAKES, sum(wrong)) or 3]
    segments = spread_out(reported.run.input_length, 8)
    pictures = reported.thumbnails(
        [(entries[row], segment) for row in worst for segment in segments]
    )
    figure, rows = panels(len(worst), 1, 1.42 * len(worst))
    for rank, (row, (axes,)) in enumerate(zip(worst, rows, strict=True)):
        filmstrip(axes, pictures[rank * len(segments) :][: len(segments)])
        true, predicted = (
            label(", ".join(n) or "nothing", 36)
            for n in (task.names_of(entries[row], output), decided[row])
        )
        verdict = f"is {true}, predicted {predicted}" if wrong[row] else f"is correctly {true}"
        axes.set_title(
            f"{label(entries[row].clip.id, 40)} {verdict} ({scores[row].max():.0%})",
            loc="left",
            size=8.5,
        )
    if any(wrong):
        caption = f"The largest of {sum(wrong)} mistakes in {len(entries)} clips."
        yield Exhibit("mistakes", "Worst mistakes", caption, figure)
    else:
        caption = f"None of the {len(entries)} clips is wrong; these are the least certain."
        yield Exhibit("mistakes", "Closest calls", caption, figure)
