"""The paper's F(verb, nouns, position): which state an action leaves, and which it enters."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from heads.states.kitchen_rules import STATES, TRANSITIONS
from stores.manifest import Entry
from stores.tables import read_table, refuse

NO_STATE = "none"


class Rule(NamedTuple):
    verb: str
    noun: str  # empty for the verb's general rule
    before: str
    after: str


class RuleBook:
    """Looks up a clip's rule. Its arguments come from `kitchen_rules` or `read_rules`."""

    def __init__(self, states: Sequence[str], rules: Sequence[Sequence[str]]) -> None:
        self.states = list(states)
        self.rules = {(rule.verb, rule.noun): rule for rule in map(Rule._make, rules)}

    def find(self, entry: Entry) -> Rule | None:
        """A rule for the main noun, else for another of the nouns, else the verb's general one."""
        for noun in (*entry.nouns, ""):
            if rule := self.rules.get((entry.verb.casefold(), noun.casefold())):
                return rule
        return None

    def transitions(self, entries: Sequence[Entry]) -> Tensor:
        """Entries x 2 x states: the pre- and post-state, one-hot, or zeros where none changes."""
        hot = torch.zeros(len(entries), 2, len(self.states))
        for row, rule in enumerate(map(self.find, entries)):
            if rule and (rule.before, rule.after) != (NO_STATE, NO_STATE):
                hot[row, 0, self.states.index(rule.before)] = 1
                hot[row, 1, self.states.index(rule.after)] = 1
        return hot


def state_strengths(positions: Tensor) -> Tensor:
    """The target strengths of the pre- and post-state, as ... x 2, at times from 0 to 1 in a clip.

    The pre-state fades out by the middle of the clip, and the post-state then fades in.
    """
    return torch.stack([1 - 2 * positions, 2 * positions - 1], dim=-1).clamp_min(0)


def kitchen_rules() -> dict[str, Any]:
    rules = [
        [*trigger.partition(":")[::2], *transition]
        for transition, triggers in TRANSITIONS.items()
        for trigger in triggers.split()
    ]
    return {"states": list(STATES), "rules": sorted(rules)}


def read_rules(location: str) -> dict[str, Any]:
    """Read a `verb,noun,before,after` table. Letter case does not matter."""
    path = Path(location)
    rules: dict[tuple[str, str], tuple[Rule, int]] = {}
    problems = []
    for row in read_table(path, ["verb", "before", "after"], ["noun"]).rows:
        rule = Rule._make(row[column].casefold() for column in Rule._fields)
        first, line = rules.setdefault((rule.verb, rule.noun), (rule, row.line))
        if not (rule.verb and rule.before and rule.after):
            problems.append(f"line {row.line}: needs a verb and both states (or '{NO_STATE}')")
        elif first != rule:
            problems.append(
                f"line {row.line}: '{f'{rule.verb} {rule.noun}'.strip()}' goes from {rule.before} "
                f"to {rule.after}, but from {first.before} to {first.after} at line {line}"
            )
    refuse(path, problems if rules else ["holds no rules"])
    states = {state for rule, _ in rules.values() for state in (rule.before, rule.after)}
    return {"states": sorted(states), "rules": sorted(list(rule) for rule, _ in rules.values())}
