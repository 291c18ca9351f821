"""What the state head learned: states across keyframes, transitions, and where it looks."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from matplotlib import colormaps
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from heads.draws import evaluation_draws
from heads.states.model import StateHead
from heads.states.rules import state_strengths
from pipeline.report.figures import BLUE, GREY, ORANGE, Exhibit, filmstrip, label, panels
from pipeline.report.reported_run import ReportedRun
from stores.manifest import Entry

MAX_VERBS = 16
DETAILED_VERBS = 4
CLIPS_PER_VERB = 12


def from_features(reported: ReportedRun, head: StateHead) -> Iterator[Exhibit]:
    by_verb: dict[str, list[Entry]] = {}
    for entry in reported.evaluation().entries:
        if head.book.transitions([entry]).any():
            by_verb.setdefault(entry.verb, []).append(entry)
    if not by_verb:
        return
    verbs = sorted(by_verb, key=lambda verb: (-len(by_verb[verb]), verb))[:MAX_VERBS]
    examples = {verb: by_verb[verb][:CLIPS_PER_VERB] for verb in verbs}
    embedded = {
        v: torch.cat([head.embed(x) for x in reported.features(e)]) for v, e in examples.items()
    }
    segments_seen = evaluation_draws(reported.run.input_length, head.segments, 1, "natural", "")[0]
    yield _curves(head, {verb: (examples[verb], embedded[verb]) for verb in verbs[:DETAILED_VERBS]})
    matrices = torch.stack(
        [head.classify(x[:, segments_seen])["transition"].mean(0) for x in embedded.values()]
    )
    changed = head.book.transitions([e for entries in examples.values() for e in entries]).any(
        dim=(0, 1)
    )
    states = [state for state, used in zip(head.book.states, changed, strict=True) if used]
    yield _transitions(verbs, states, matrices[:, :, changed])
    yield _maps(
        reported, head, [examples[verb][0] for verb in verbs[:DETAILED_VERBS]], segments_seen
    )


def _curves(head: StateHead, by_verb: dict[str, tuple[list[Entry], Tensor]]) -> Exhibit:
    figure, (row,) = panels(1, len(by_verb), 2.5, 2.25 * len(by_verb), sharey=True)
    for axes, (verb, (entries, embedded)) in zip(row, by_verb.items(), strict=True):
        transitions = head.book.transitions(entries)
        alike = (transitions == transitions[0]).all(dim=(1, 2))
        curves = embedded[alike][..., len(head.mapped_nouns) :]
        positions = torch.linspace(0, 1, curves.shape[1])
        axes.plot(positions, state_strengths(positions), color=GREY, linestyle="--", linewidth=1)
        for state, colour in zip(transitions[0].argmax(dim=1), (BLUE, ORANGE), strict=True):
            values = curves[..., state]
            axes.plot(
                positions, values.mean(dim=0), color=colour, label=label(head.book.states[state])
            )
            axes.fill_between(
                positions,
                values.amin(dim=0),
                values.amax(dim=0),
                color=colour,
                alpha=0.15,
                linewidth=0,
            )
        axes.set(title=label(verb), xlabel="relative time in the clip", xticks=[0, 0.5, 1])
        axes.legend(loc="upper center", handlelength=1)
    row[0].set_ylabel("state score")
    caption = "Each verb's pre- and post-state: mean and range over clips. Targets are dashed."
    return Exhibit("state-curves", "States across the keyframes", caption, figure)


def _transitions(verbs: Sequence[str], states: Sequence[str], matrices: Tensor) -> Exhibit:
    figure, (pair,) = panels(
        1, 2, 1.5 + 0.3 * len(verbs), min(9, 3 + 0.9 * len(states)), sharey=True
    )
    limit = float(matrices.abs().max())
    for axes, values, title in zip(
        pair, matrices.numpy().swapaxes(0, 1), ("pre-state", "post-state"), strict=True
    ):
        image = axes.imshow(
            values, cmap="RdBu", vmin=-limit, vmax=limit, aspect="auto", interpolation="none"
        )
        axes.set_xticks(
            range(len(states)), map(label, states), rotation=40, ha="right", rotation_mode="anchor"
        )
        axes.set_yticks(range(len(verbs)), map(label, verbs))
        axes.set(title=title, frame_on=False)
    figure.colorbar(image, ax=pair, pad=0.02)
    caption = "The matrix that verbs are read from, averaged over each verb's clips."
    return Exhibit("transitions", "The transition matrix", caption, figure)


def _maps(
    reported: ReportedRun,
    head: StateHead,
    entries: Sequence[Entry],
    segments_seen: NDArray[np.int64],
) -> Exhibit:
    figure, grid = panels(len(entries), 3, 0.95 * len(entries) + 0.1)
    pictures = reported.thumbnails(
        [(entry, int(index)) for entry in entries for index in segments_seen]
    )
    for row_index, (entry, features) in enumerate(
        zip(entries, reported.features(entries), strict=True)
    ):
        frames = np.stack(pictures[row_index * len(segments_seen) :][: len(segments_seen)])
        maps = head.activation_maps(features[:, segments_seen])[0]
        # The unpadded convolution has no output for the features' outer cells.
        maps = F.pad(maps, ((features.shape[2] - maps.shape[-1]) // 2,) * 4)
        noun = int(head.map_of_noun[head.task.class_indices["noun"][entry.nouns[0]]].argmax())
        before, after = head.book.transitions([entry])[0].argmax(dim=1).tolist()
        shown = [
            (f"{entry.verb} {entry.nouns[0]}: noun", noun),
            (f"pre-state {head.book.states[before]}", len(head.mapped_nouns) + before),
            (f"post-state {head.book.states[after]}", len(head.mapped_nouns) + after),
        ]
        for axes, (title, channel) in zip(grid[row_index], shown, strict=True):
            enlarged = F.interpolate(maps[:, channel, None], frames.shape[1:3], mode="bicubic")[
                :, 0
            ]
            heat = (enlarged / enlarged.max().clamp_min(1e-6)).clamp(0, 1).numpy()
            tint, opacity = 255 * colormaps["autumn"](heat)[..., :3], 0.7 * heat[..., None]
            grey = frames.mean(axis=-1, keepdims=True)
            filmstrip(axes, list(((1 - opacity) * grey + opacity * tint).astype(np.uint8)))
            axes.set_title(label(title, 40), loc="left", size=8.5)
    caption = "Class activation maps over one clip's keyframes; yellow is the strongest."
    return Exhibit("activation-maps", "Where it sees the noun and the states", caption, figure)
