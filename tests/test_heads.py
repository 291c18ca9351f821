"""What holds for every head in the registry, and for those that the paper compares."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from heads.baselines.actionvlad import ActionVlad, ActionVladSettings
from heads.baselines.timeception import TimeceptionLayer
from heads.evaluation import evaluate
from heads.registry import HEADS
from heads.tasks.single_label import SingleLabel
from heads.training import choose_recipe, train
from stores.classes import ClassList
from tests.support.features import make_actions, make_routines

ORDERLESS = {"pooling", "actionvlad"}
TEN_CLASSES = SingleLabel({"label": list("0123456789")}, ClassList())


def small(name):
    return {"nodes": 36} if name.startswith("videograph") else {}


@pytest.mark.parametrize("name", [name for name in HEADS.names() if name != "states"])
def test_heads_see_order_or_are_blind_to_it(tmp_path, name, device):
    data = make_routines(tmp_path, per_class=20, channels=40)
    train(*data, tmp_path / "run", head=name, settings=small(name), device=device)
    natural, shuffled = (evaluate(tmp_path / "run", order=order) for order in ("natural", "random"))
    assert shuffled.metrics["accuracy"] <= 0.6
    if name in ORDERLESS:
        np.testing.assert_allclose(natural.scores["label"], shuffled.scores["label"], atol=1e-4)
    else:
        assert natural.metrics["accuracy"] >= 0.9


@pytest.mark.parametrize("name", HEADS.names())
def test_every_head_and_preset_trains_on_verbs_and_nouns_at_any_length(tmp_path, name):
    data = make_actions(tmp_path, takes=5)
    for segments, preset in enumerate({"default": {}, **HEADS[name].presets}, start=2):
        settings = small(name) | {"epochs": 2, "segments": segments}
        run = train(*data, tmp_path / preset, head=name, preset=preset, settings=settings)
        assert evaluate(run.folder, split="val").metrics["verb"] == run.metrics["verb"]


@pytest.mark.parametrize(
    ("name", "count"),
    [("videograph", 4_776_970), ("timeception", 1_876_858), ("actionvlad", 4_756_266)],
)
def test_parameter_counts_are_the_authors(name, count):
    name, recipe = choose_recipe(name, "authors", {})
    head = HEADS[name](recipe, TEN_CLASSES, (64, 7, 7, 1024))
    assert sum(p.numel() for p in head.parameters()) == count


def test_a_timeception_layer_equals_its_groups_and_branches_taken_one_by_one():
    layer, x = TimeceptionLayer(64).eval(), torch.randn(2, 9, 3, 64)
    weight, width = layer.narrow.weight.view(8, 5, 2, 8), 2
    parts = []
    for group, inputs in enumerate(x.movedim(-1, 1).chunk(8, dim=1)):
        for branch in range(5):
            y = F.conv2d(inputs, weight[group, branch, :, :, None, None])
            if branch in (1, 2, 3):
                conv, own = layer.temporal[branch - 1], slice(group * width, (group + 1) * width)
                kernel = conv.kernel[own, None, :, None]
                y = F.conv2d(y, kernel, conv.bias[own], 1, (branch, 0), (branch, 1), groups=width)
            elif branch == 4:
                y = F.max_pool2d(F.pad(y, (0, 0, 0, 1), value=-torch.inf), (2, 1), 1)
            parts.append(y / (1 + 1e-3) ** 0.5)
    wanted = F.max_pool2d(F.channel_shuffle(torch.cat(parts, dim=1).relu(), 8), (2, 1))
    torch.testing.assert_close(layer(x), wanted.movedim(1, -1))


def test_actionvlad_sums_each_clusters_residuals():
    head = ActionVlad(ActionVladSettings(channels=4, clusters=3), TEN_CLASSES, (5, 2, 2, 4)).eval()
    x = torch.randn(1, 5, 2, 2, 4)
    vlad = sum(head.assign(v).softmax(0)[:, None] * (v - head.centres) for v in x.view(-1, 4))
    wanted = head.classifier(F.normalize(F.normalize(vlad).view(1, -1)))
    torch.testing.assert_close(head.classify(x), wanted)
