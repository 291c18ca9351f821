import csv
import re
from pathlib import Path

import pytest
import torch

from heads.evaluation import evaluate
from heads.states.model import StateHead, StateSettings
from heads.states.rules import RuleBook, kitchen_rules, read_rules, state_strengths
from heads.tasks import Batch
from heads.tasks.verb_noun import VerbNoun
from heads.training import train
from stores.classes import ClassList
from stores.clips import Clip
from stores.errors import RunError, SettingsError, TableError
from stores.manifest import Entry
from tests.support.features import make_actions

SMALL = {"channels": 64}


def segment(verb, *nouns):
    return Entry(Clip("", Path()), verb=verb, nouns=nouns)


def test_the_default_rules_are_the_authors(shared):
    with (shared / "reference/state_rules.csv").open() as file:
        assert kitchen_rules()["rules"] == sorted(list(csv.reader(file))[1:])
    assert len(set(kitchen_rules()["states"])) == 31


@pytest.mark.parametrize(
    ("action", "change"),
    [
        (("put", "cup"), ["held", "non-held"]),
        (("Put", "Lid"), ["opened", "closed"]),
        (("put", "cup", "bin"), ["held", "thrown"]),
        (("put", "lid", "bin"), ["opened", "closed"]),
        (("wash", "cup"), ["none", "wet"]),
        (("remove", "cup"), []),
        (("check", "cup"), []),
        (("juggle", "cup"), []),
    ],
)
def test_a_nouns_rule_beats_the_verbs_and_no_rule_changes_nothing(action, change):
    book = RuleBook(**kitchen_rules())
    assert [book.states[s] for _, s in book.transitions([segment(*action)])[0].nonzero()] == change


def test_the_pre_state_fades_out_by_the_middle_and_then_the_post_state_rises():
    assert state_strengths(torch.linspace(0, 1, 5)).T.tolist() == [
        [1, 0.5, 0, 0, 0],
        [0, 0, 0, 0.5, 1],
    ]


def test_the_loss_by_hand():
    classes = {"verb": ["open", "close"], "noun": ["jar", "lid"], "action": ["open|jar", "x", "y"]}
    head = StateHead(StateSettings(segments=2), VerbNoun(classes, ClassList()), (2, 3, 3, 4))
    features = torch.zeros(1, 2, 3, 3, 4)
    silent = {name: torch.zeros_like(output) for name, output in head(features).items()}
    assert silent["transition"].shape == (1, 2, 31)
    batch = Batch(
        features, torch.tensor([[0.25, 1]]), head.targets([segment("open", "jar", "lid")])
    )
    cross_entropies = torch.tensor(2 * 2 * 3).log()
    states, nouns = (0.5**2 + 1) / 31, 2 * (1 + 1)
    assert head.loss(silent, batch, {}).item() == pytest.approx(cross_entropies + states + nouns)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("lift,,down,up\nLift,,up,down", "line 3: 'lift' goes from up to down, but .* at line 2"),
        ("lift,box,,up", "line 2: needs a verb and both states"),
        ("", "holds no rules"),
    ],
)
def test_wrong_rules_are_refused(tmp_path, table, message):
    (tmp_path / "rules.csv").write_text(f"verb,noun,before,after\n{table}")
    with pytest.raises(TableError, match=message):
        read_rules(tmp_path / "rules.csv")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("nouns", "side", "seed"), [(("jar", "door"), 3, 0), (("jar",), 3, 1), (("jar", "door"), 1, 2)]
)
def test_it_learns_and_opening_backwards_is_closing(tmp_path, nouns, side, seed, device):
    data = make_actions(tmp_path, nouns=nouns, takes=20, side=side)
    train(*data, tmp_path / "run", head="states", settings=SMALL, seed=seed, device=device)
    forwards, backwards = (
        evaluate(tmp_path / "run", order=o).metrics for o in ("natural", "reversed")
    )
    assert [forwards[output]["top1"] for output in ("verb", "noun", "action")] == [1, 1, 1]
    assert (backwards["verb"]["top1"], backwards["noun"]["top1"]) == (0, 1)


def test_a_users_rules_travel_with_the_run(tmp_path, longact):
    data, run, rules = (
        make_actions(tmp_path, verbs=("lift", "lower")),
        tmp_path / "run",
        tmp_path / "r.csv",
    )
    options = {"head": "states", "settings": SMALL | {"epochs": 2}}
    with pytest.raises(SettingsError, match=r"cover none of the 25 .*lift, lower"):
        train(*data, run, **options)
    rules.write_text("Verb;Noun;Before;After\nlift;;down;up\nlift;;down;up\nlower;jra;up;down")
    errors = longact(
        "train", *data, run, "--head=states", "--rules", rules, "--set=epochs=2"
    ).stderr
    assert re.search("cover 1[23] of 25 training clips", errors) and "lower,jra,up,down" in errors
    rules.write_text("verb,before,after\nlift,low,high")
    with pytest.raises(RunError, match="rules: "):
        train(*data, run, head="states", settings={"epochs": 2, "rules": rules})
    rules.unlink()
    assert evaluate(run).metrics["clips"] == 8
