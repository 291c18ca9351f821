"""MS-TCN's network and recipe (Abu Farha and Gall, CVPR 2019), in plain eager torch.

It trains on a table of spans and a .npy for each recording, at one row a second, and saves each
test recording's predicted labels as JSON.
"""

import csv
import json
import random
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

STAGES, LAYERS, WIDTH, DROPOUT = 4, 10, 64, 0.5
EPOCHS, LEARNING_RATE, SMOOTHING, LARGEST_CHANGE = 50, 5e-4, 0.15, 4


class Stage(nn.Module):
    def __init__(self, inputs, classes):
        super().__init__()
        self.first, self.last = nn.Conv1d(inputs, WIDTH, 1), nn.Conv1d(WIDTH, classes, 1)
        self.dilated = nn.ModuleList(
            nn.Conv1d(WIDTH, WIDTH, 3, padding=2**n, dilation=2**n) for n in range(LAYERS)
        )
        self.mixing = nn.ModuleList(nn.Conv1d(WIDTH, WIDTH, 1) for _ in range(LAYERS))

    def forward(self, x):
        x = self.first(x)
        for dilated, mixing in zip(self.dilated, self.mixing, strict=True):
            x = x + F.dropout(mixing(dilated(x).relu()), DROPOUT, self.training)
        return self.last(x).log_softmax(1)


def each_stage(stages, x):
    for stage in stages:
        yield (found := stage(x))
        x = found.exp()


def loss_of(found, labels):
    changes = (found[..., 1:] - found[..., :-1].detach()).square().clamp(max=LARGEST_CHANGE**2)
    return F.nll_loss(found, labels) + SMOOTHING * changes.mean()


def main(spans, folder, out):
    rows = list(csv.DictReader(spans.read_text().splitlines()))
    classes = ["", *sorted({row["label"] for row in rows})]
    splits = {row["video"]: row["split"] for row in rows}
    features = {name: torch.tensor(np.load(folder / f"{name}.npy").T)[None] for name in splits}
    features = {name: x.float().contiguous() for name, x in features.items()}
    labels = {name: torch.zeros(1, x.shape[2], dtype=torch.long) for name, x in features.items()}
    for row in rows:
        start, stop = (round(float(row[edge])) for edge in ("start", "stop"))
        labels[row["video"]][0, start:stop] = classes.index(row["label"])
    train, test = ([name for name in splits if splits[name] == s] for s in ("train", "test"))

    random.seed(0), torch.manual_seed(0)
    sizes = [features[train[0]].shape[1], *[len(classes)] * (STAGES - 1)]
    stages = nn.ModuleList(Stage(size, len(classes)) for size in sizes)
    optimizer = torch.optim.Adam(stages.parameters(), LEARNING_RATE)
    for _ in range(EPOCHS):
        for name in random.sample(train, len(train)):
            optimizer.zero_grad()
            sum(loss_of(x, labels[name]) for x in each_stage(stages, features[name])).backward()
            optimizer.step()

    with torch.inference_mode():
        last = {name: [*each_stage(stages.eval(), features[name])][-1][0] for name in test}
    out.write_text(json.dumps({n: [classes[c] for c in x.argmax(0)] for n, x in last.items()}))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
