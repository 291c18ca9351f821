"""Figures that every head gets: how it learned, what it gets right, and what it gets wrong."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray
from sklearn.metrics import average_precision_score, confusion_matrix

from heads.metrics import headline
from heads.tasks import names_of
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
from pipeline.report.subject import Subject

MOST_CLASSES = 30
MOST_ANNOTATED = 14
MISTAKES = 5
SCORE_NAMES = {"single-label": "balanced accuracy", "multi-label": "mAP", "verb-noun": "mean top-1"}


def comparison(subjects: Sequence[Subject]) -> Iterator[Exhibit]:
    if not (scored := [subject for subject in subjects if len(subject.evaluations) == 2]):
        return
    figure, ((axes,),) = panels(1, 1, 0.9 + 0.5 * len(scored))
    for shift, order, colour, name in (
        (-0.19, "natural", BLUE, "natural order"),
        (0.19, "random", GREY, "time shuffled"),
    ):
        values = [headline(s.run.task, s.evaluations[order].metrics) for s in scored]  # type: ignore[index]
        bars = axes.barh(np.arange(len(scored)) + shift, values, 0.36, color=colour, label=name)
        axes.bar_label(bars, [f"{value:.1%}" for value in values], padding=3)
    names = [f"{label(s.name, 44)}\n{SCORE_NAMES[s.run.task.kind]}" for s in scored]
    axes.set_yticks(range(len(scored)), names)
    axes.set(xlim=(0, 1.08), ylim=(len(scored) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper right", ncols=2)
    caption = "A head that relies on the order of events falls when time is shuffled."
    yield Exhibit("comparison", "Runs compared", caption, figure)


def learning_curves(subject: Subject) -> Exhibit:
    history = subject.run.history
    figure, ((loss, score),) = panels(1, 2, 2.5)
    loss.plot(history["epoch"], history["train_loss"], label="training")
    if "val_loss" in history:
        loss.plot(history["epoch"], history["val_loss"], label="validation")
        score.plot(history["epoch"], history["val_score"], color=ORANGE)
    loss.set(ylabel="loss", ylim=(0, None))
    loss.legend()
    score.set(ylabel=f"validation {SCORE_NAMES[subject.run.task.kind]}", ylim=(0, 1.03))
    score.yaxis.set_major_formatter(PercentFormatter(1))
    for axes in (loss, score):
        axes.axvline(subject.run.metrics["epoch"], color=GREY, linestyle="--", zorder=0)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set_xlabel("epoch")
    return Exhibit(
        "learning", "Learning curves", "The dashed line is the epoch that was kept.", figure
    )


def by_class(subject: Subject) -> Iterator[Exhibit]:
    task = subject.run.task
    natural, shuffled = subject.evaluation(), subject.evaluation("random")
    for output in [output for output in task.classes if output != "action"]:
        truth = task.targets(natural.entries)[output].numpy()
        members = (
            truth.astype(bool)
            if task.is_multi_label
            else truth[:, None] == np.arange(len(task.classes[output]))
        )
        counts = members.sum(axis=0)
        shown = np.sort(
            np.argsort(-counts, kind="stable")[: min(MOST_CLASSES, np.count_nonzero(counts))]
        )
        if not len(shown):
            continue
        names = [label(task.classes[output][c]) for c in shown]
        scores = natural.scores[output]
        if task.is_multi_label:
            values = [average_precision_score(members[:, c], scores[:, c]) for c in shown]
        else:
            values = [(scores.argmax(axis=1)[members[:, c]] == c).mean() for c in shown]
        figure, ((axes,),) = panels(1, 1, 0.7 + 0.24 * len(shown))
        bars = axes.barh(range(len(shown)), values, 0.7, tick_label=names)
        axes.bar_label(
            bars, [f"{v:.0%} of {counts[c]}" for v, c in zip(values, shown, strict=True)], padding=3
        )
        measure = "average precision" if task.is_multi_label else "recall"
        axes.set(xlim=(0, 1.13), ylim=(len(shown) - 0.4, -0.6), xlabel=measure)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        which = (
            f"the {len(shown)} most frequent classes"
            if len(shown) < np.count_nonzero(counts)
            else "each class"
        )
        caption = f"The {measure} of {which} in the {subject.split} split, and its number of clips."
        yield Exhibit(f"{output}-classes", f"Results by {output}", caption, figure)

        if not task.is_multi_label:
            side, margin = min(3.9, 1.2 + 0.25 * len(shown)), 0.6 + 0.06 * max(map(len, names))
            height, width = side + 0.2 + 0.7 * margin, 2 * side + margin
            figure, (pair,) = panels(1, 2, height, width, sharey=True)
            for axes, evaluation, title in zip(
                pair, (natural, shuffled), ("natural order", "time shuffled"), strict=True
            ):
                matrix = confusion_matrix(
                    truth, evaluation.scores[output].argmax(axis=1), labels=range(len(counts))
                )
                _confusion(axes, matrix[np.ix_(shown, shown)], counts[shown], names, title)
            pair[0].set_ylabel(f"true {output}")
            caption = "Counts of clips, shaded by their share of each true class."
            yield Exhibit(f"{output}-confusion", f"Confusions by {output}", caption, figure)


def _confusion(
    axes: Axes, matrix: NDArray[np.int64], totals: NDArray[np.int64], names: list[str], title: str
) -> None:
    shares = matrix / totals[:, None]
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    size = 9 if len(names) <= MOST_ANNOTATED else 6.5
    axes.set_xticks(
        range(len(names)), names, rotation=40, ha="right", rotation_mode="anchor", size=size
    )
    axes.set_yticks(range(len(names)), names, size=size)
    axes.set(title=title, xlabel="predicted", frame_on=False)
    if len(names) <= MOST_ANNOTATED:
        for row, column in np.argwhere(matrix):
            colour = "white" if shares[row, column] > 0.55 else "black"
            axes.text(column, row, str(matrix[row, column]), ha="center", va="center", color=colour)


def worst_mistakes(subject: Subject) -> Iterator[Exhibit]:
    evaluation, task = subject.evaluation(), subject.run.task
    output = list(task.classes)[-1]
    scores, entries = evaluation.scores[output], evaluation.entries
    truth = np.array(
        [
            np.isin(task.classes[output], names_of(e, output)[: None if task.is_multi_label else 1])
            for e in entries
        ]
    )
    decided = [task.decide(output, row) for row in scores]
    wrong = [set(d) != set(names_of(e, output)) for d, e in zip(decided, entries, strict=True)]
    distance = np.abs(scores - truth).sum(axis=1)
    worst = sorted(range(len(entries)), key=lambda row: (not wrong[row], -distance[row]))
    worst = worst[: min(MISTAKES, sum(wrong)) or 3]
    places = spread_out(subject.selection.row_shape[0], 8)
    pictures = subject.thumbnails([(entries[row], place) for row in worst for place in places])
    figure, rows = panels(len(worst), 1, 1.42 * len(worst))
    for number, (row, (axes,)) in enumerate(zip(worst, rows, strict=True)):
        filmstrip(axes, pictures[number * len(places) :][: len(places)])
        true, predicted = (
            label(", ".join(n) or "nothing", 36)
            for n in (names_of(entries[row], output), decided[row])
        )
        verdict = f"is {true}, taken for {predicted}" if wrong[row] else f"is rightly {true}"
        axes.set_title(
            f"{label(entries[row].clip.id, 40)} {verdict} ({scores[row].max():.0%})",
            loc="left",
            size=8.5,
        )
    if any(wrong):
        caption = (
            f"Of {sum(wrong)} mistakes in {len(entries)} clips, those furthest from the truth."
        )
        yield Exhibit("mistakes", "Worst mistakes", caption, figure)
    else:
        caption = f"None of the {len(entries)} clips is wrong; these are the least certain."
        yield Exhibit("mistakes", "Closest calls", caption, figure)
