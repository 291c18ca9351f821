"""Each clip has a verb and a main noun, which together are its action, as in EPIC-KITCHENS."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from heads.intervals import Statistic
from heads.tasks.base import Answer, Metrics, Scores, Task, Thresholds
from heads.tasks.score_tables import DIGITS
from stores.classes import ClassList, action_name
from stores.manifest import Entry
from stores.tables import Row, write_table

EPIC_100_CLASSES = {"verb": 97, "noun": 300}
PARTS = ("verb", "noun")
TOP = 5


class VerbNoun(Task):
    kind = "verb-noun"
    outputs = (*PARTS, "action")
    main_metric_name = "mean top-1"

    @classmethod
    def _listed_names(cls, listed: ClassList, output: str) -> list[str]:
        """A class list holds only the tagged actions, so the actions come from the train split."""
        return listed.names(output) if output in PARTS else []

    @classmethod
    def names_of(cls, entry: Entry, output: str) -> Sequence[str]:
        if output == "noun" or not entry.verb:
            return entry.nouns
        return [entry.verb if output == "verb" else action_name(entry.verb, entry.nouns[0])]

    @property
    def outputs_to_plot(self) -> Sequence[str]:
        return PARTS

    @property
    def _multiplies_actions(self) -> bool:
        """Whether the classes are EPIC-KITCHENS-100's, whose action score is verb times noun."""
        counts = {part: len(self.listed.names(part)) for part in PARTS}
        return counts == EPIC_100_CLASSES and bool(self.listed.tagged("verb", "tail"))

    def answers(self, scores: Scores, thresholds: Mapping[str, Thresholds]) -> dict[str, Answer]:
        """An action is ruled out if its verb or its noun falls short of a threshold."""
        verbs, nouns = (
            list(compress(self.classes[part], ~(scores[part] < thresholds[part]))) for part in PARTS
        )
        allowed = {action_name(verb, noun) for verb in verbs for noun in nouns}
        is_allowed = [action in allowed for action in self.classes["action"]]
        limits = {**thresholds, "action": np.where(is_allowed, thresholds["action"], np.inf)}
        return super().answers(scores, limits)

    def save_predictions(self, folder: Path, entries: Sequence[Entry], scores: Scores) -> None:
        """Only the best scores, because thousands of actions would not fit a spreadsheet."""
        columns: dict[str, Iterable[object]] = {"id": [entry.clip.id for entry in entries]}
        for output, values in scores.items():
            columns |= self._label_columns(entries, output, values)
            columns[f"{output}_score"] = values.max(axis=1).round(DIGITS)
        if self._multiplies_actions:
            columns["predicted_action"] = [best[0] for best in self._best_names("action", scores)]
            product = scores["verb"].max(axis=1) * scores["noun"].max(axis=1)
            columns["action_score"] = product.round(DIGITS)
        rows = zip(*columns.values(), strict=True)
        write_table(folder / self.predictions_file, list(columns), rows)

    def saved_scores(self, rows: Sequence[Row]) -> Scores:
        """Each clip's best score, and zero for the other classes."""
        return {
            output: np.array(
                [
                    np.equal(names, row[f"predicted_{output}"]) * float(row[f"{output}_score"])
                    for row in rows
                ]
            )
            for output, names in self.classes.items()
        }

    def _measure(self, entries: Sequence[Entry], scores: Scores) -> Metrics:
        return {
            output: self._measure_output(entries, output, self._best_names(output, scores))
            for output in self.outputs
        }

    def headline_statistic(self, entries: Sequence[Entry], scores: Scores) -> Statistic:
        hits = {
            f"{output}.top1": [
                best[0] == self.names_of(entry, output)[0]
                for best, entry in zip(self._best_names(output, scores), entries, strict=True)
            ]
            for output in self.outputs
        }
        return lambda counts: {
            name: (counts @ right).astype(float) / counts.sum(axis=1)
            for name, right in hits.items()
        }

    def main_metric(self, metrics: Metrics) -> float:
        return float(np.mean([metrics[output]["top1"] for output in self.outputs]))

    def _best_names(self, output: str, scores: Scores) -> list[list[str]]:
        """Each clip's five best classes, the best first."""
        if output in PARTS or not self._multiplies_actions:
            return [[self.classes[output][n] for n in row] for row in _best(scores[output])]
        # The five best products lie among those of the five best verbs and the five best nouns.
        verbs, nouns = (self._best_names(part, scores) for part in PARTS)
        verb_scores, noun_scores = (np.sort(scores[part])[:, ::-1][:, :TOP] for part in PARTS)
        products = (verb_scores[:, :, None] * noun_scores[:, None]).reshape(len(verbs), -1)
        return [
            [action_name(own_verbs[pair // TOP], own_nouns[pair % TOP]) for pair in pairs]
            for own_verbs, own_nouns, pairs in zip(verbs, nouns, _best(products), strict=True)
        ]

    def _measure_output(
        self, entries: Sequence[Entry], output: str, best: list[list[str]]
    ) -> Metrics:
        # Compared by name, since an action need not be among those that the head was trained on.
        true_names = [self.names_of(entry, output)[0] for entry in entries]
        hits = np.array(best) == np.array(true_names)[:, None]
        metrics = {"top1": float(hits[:, 0].mean()), "top5": float(hits.any(axis=1).mean())}

        if many_shot := sorted(self.listed.tagged(output, "many-shot").intersection(true_names)):
            from sklearn.metrics import precision_recall_fscore_support  # it takes a second

            predicted = [names[0] for names in best]
            precision, recall, *_ = precision_recall_fscore_support(
                true_names, predicted, labels=many_shot, average="macro", zero_division=0
            )
            metrics |= {"many_shot_precision": precision, "many_shot_recall": recall}

        # An action is in the tail if its verb or its noun is.
        tails = {p: self.listed.tagged(p, "tail") for p in PARTS if output in (p, "action")}
        in_tail = [
            any(self.names_of(e, p)[0] in tail for p, tail in tails.items()) for e in entries
        ]
        if any(in_tail):
            metrics["tail_top1"] = float(hits[in_tail, 0].mean())
        return metrics


def _best(scores: NDArray[np.float64]) -> NDArray[np.intp]:
    return np.argsort(-scores, axis=1, kind="stable")[:, :TOP]
