"""What VideoGraph learned: its nodes, and each class's graph (the paper's Figures 5 to 7)."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import batched

import networkx
import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from sklearn.manifold import TSNE

from heads.draws import evaluation_draws
from heads.scoring import BATCH_CLIPS
from heads.videograph.nodes import NodeHead
from pipeline.report.figures import GREY, Exhibit, filmstrip, label, panels
from pipeline.report.reported_run import ReportedRun
from stores.manifest import Entry

MAX_CLASSES = 12
CLIPS_PER_CLASS = 8
TRACED_NODES = 48
SHOWN_NODES = 6
STRIP_FRAMES = 8


def node_drift(reported: ReportedRun) -> Exhibit:
    snapshots, history = reported.run.snapshots, reported.run.history
    epochs = sorted(snapshots)
    nodes = np.stack([snapshots[epoch][:TRACED_NODES].float().numpy() for epoch in epochs])
    points = nodes.reshape(-1, nodes.shape[-1])
    # One embedding for both panels, so that their coordinates can be compared.
    tsne = TSNE(perplexity=min(30, len(points) - 1), max_iter=500, random_state=0, init="random")
    coords = tsne.fit_transform(points).reshape(*nodes.shape[:2], 2)
    figure, ((early, late, distance),) = panels(1, 3, 3.0)
    half = math.ceil(len(epochs) / 2)
    for axes, part in ((early, slice(half)), (late, slice(-half, None))):
        trails = coords[part].swapaxes(0, 1)
        colours = colormaps["turbo"](np.linspace(0.05, 0.95, len(trails)))
        axes.add_collection(LineCollection(list(trails), colors=colours, linewidths=0.9, alpha=0.6))
        axes.scatter(*trails[:, -1].T, s=16, c=colours, zorder=3)
        axes.update_datalim(coords.reshape(-1, 2))
        axes.autoscale_view()
        axes.set(title=f"epochs {epochs[part][0]} to {epochs[part][-1]}", xticks=[], yticks=[])
        axes.spines[:].set(visible=True, color=GREY)
    distance.plot(history["epoch"], history["node_distance"])
    distance.set(xlabel="epoch", title="mean distance between nodes", ylim=(0, 2))
    distance.xaxis.set_major_locator(MaxNLocator(integer=True))
    caption = (
        f"The paths of {nodes.shape[1]} nodes in t-SNE, early and late in training, each ending "
        "in a dot; and the mean Euclidean distance between all the nodes at unit length. "
        "Unrelated directions lie 1.41 apart, which is where standardised nodes start."
    )
    return Exhibit("nodes", "The nodes during training", caption, figure)


def from_features(reported: ReportedRun, head: NodeHead) -> Iterator[Exhibit]:
    by_class: dict[str, list[Entry]] = {}
    for entry in reported.evaluation().entries:
        for name in entry.labels or [entry.verb or "no label"]:
            by_class.setdefault(name, []).append(entry)
    largest = sorted(sorted(by_class, key=lambda name: -len(by_class[name]))[:MAX_CLASSES])
    entries = list(dict.fromkeys(e for name in largest for e in by_class[name][:CLIPS_PER_CLASS]))
    segments_seen = evaluation_draws(reported.run.input_length, head.segments, 1, "natural", "")[0]
    attention: list[NDArray[np.float32]] = []
    activations: list[torch.Tensor] = []
    with torch.inference_mode():
        for batch in batched(reported.features(entries), BATCH_CLIPS):
            embedded = head.embed(torch.cat(batch)[:, segments_seen])
            attention.extend(head.attention(embedded).amax(dim=(2, 3)).numpy())
            activations.extend(head.activations(embedded).mean(dim=(1, 2)))
    summaries = dict(zip(entries, activations, strict=True))
    means = {
        n: torch.stack([summaries[e] for e in by_class[n][:CLIPS_PER_CLASS]]).mean(0)
        for n in largest
    }
    yield _class_graphs(means)
    yield _top_frames(reported, entries, segments_seen, np.stack(attention))
    yield _timeline(reported, entries[0], segments_seen, attention[0])


def _class_graphs(means: Mapping[str, torch.Tensor]) -> Exhibit:
    columns = min(4, len(means))
    rows = math.ceil(len(means) / columns)
    figure, grid = panels(rows, columns, 2.45 * rows, 2.25 * columns)
    for axes in grid.flat:
        axes.set_axis_off()
    for axes, (name, nodes) in zip(grid.flat, means.items(), strict=False):
        _draw_graph(axes, torch.cdist(nodes, nodes).numpy(), nodes.sum(dim=1).numpy())
        axes.set_title(label(name))
    caption = (
        "The last graph layer's activations, averaged over time and a class's clips, in a "
        "Fruchterman-Reingold layout. A node's size is its importance, its colour is the same in "
        "every class, and its edges go to the three nodes nearest to it."
    )
    return Exhibit("graphs", "Each class's graph", caption, figure)


def _draw_graph(
    axes: Axes, distances: NDArray[np.float32], importance: NDArray[np.float32]
) -> None:
    closeness = np.exp(-((distances / (np.median(distances) + 1e-9)) ** 2)) * (
        1 - np.eye(len(distances))
    )
    layout = networkx.spring_layout(networkx.from_numpy_array(closeness), seed=0, method="force")
    coords = np.array(list(layout.values()))
    edges = {
        (min(a, b), max(a, b)) for a, row in enumerate(closeness) for b in np.argsort(-row)[:3]
    }
    widths = [0.3 + 2 * closeness[edge] for edge in edges]
    axes.add_collection(
        LineCollection([coords[list(edge)] for edge in edges], colors=GREY, linewidths=widths)
    )
    sizes = 0.12 + (importance - importance.min()) / (np.ptp(importance) + 1e-9)
    colours = colormaps["turbo"](np.linspace(0.05, 0.95, len(coords)))
    axes.scatter(
        coords[:, 0],
        coords[:, 1],
        s=sizes * 900 / len(coords) ** 0.5,
        c=colours,
        edgecolors="white",
        zorder=3,
    )
    axes.set(xlim=(-1.2, 1.2), ylim=(-1.2, 1.2), aspect="equal")


def _top_frames(
    reported: ReportedRun,
    entries: Sequence[Entry],
    segments_seen: NDArray[np.int64],
    attention: NDArray[np.float32],
) -> Exhibit:
    nodes = _distinct_nodes(attention.reshape(-1, attention.shape[-1]))
    count = min(STRIP_FRAMES, len(entries))
    wanted = [
        (entries[clip], int(segments_seen[attention[clip, :, node].argmax()]))
        for node in nodes
        for clip in np.argsort(-attention[:, :, node].max(axis=1))[:count]
    ]
    pictures = reported.thumbnails(wanted)
    figure, rows = panels(len(nodes), 1, 1.16 * len(nodes))
    for row, (node, (axes,)) in enumerate(zip(nodes, rows, strict=True)):
        filmstrip(axes, pictures[row * count :][:count])
        axes.set_ylabel(f"node {node}")
    caption = f"For {len(nodes)} dissimilar nodes, the peak frame in each of their top clips."
    return Exhibit("node-frames", "The frames that most activate a node", caption, figure)


def _distinct_nodes(responses: NDArray[np.float32]) -> list[int]:
    """Greedily choose nodes that respond strongly where the nodes chosen so far do not."""
    peaks = (responses - np.median(responses, axis=0)).clip(0)
    chosen: list[int] = []
    covered = np.zeros((len(peaks), 1))
    for _ in range(min(SHOWN_NODES, peaks.shape[1])):
        gains = ((peaks - covered).clip(0) ** 2).sum(axis=0)
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        covered = np.maximum(covered, peaks[:, chosen[-1:]])
    return chosen


def _timeline(
    reported: ReportedRun,
    entry: Entry,
    segments_seen: NDArray[np.int64],
    attention: NDArray[np.float32],
) -> Exhibit:
    figure, ((strip,), (heat,)) = panels(2, 1, 3.7, height_ratios=[1, 2])
    count = min(STRIP_FRAMES, len(segments_seen))
    middles = ((np.arange(count) + 0.5) * len(segments_seen) / count).astype(int)
    filmstrip(strip, reported.thumbnails([(entry, int(index)) for index in segments_seen[middles]]))
    strip.set_title(label(entry.clip.id, 80), loc="left")
    rises = (attention - attention.mean(axis=0)).clip(0) ** 2 + 1e-12
    by_moment = np.argsort(np.arange(len(segments_seen)) @ rises / rises.sum(axis=0))
    image = heat.imshow(
        attention[:, by_moment].T, cmap="magma", aspect="auto", interpolation="none"
    )
    heat.set_xticks(
        middles, [f"{seconds:.1f}" for seconds in reported.times(entry)[segments_seen[middles]]]
    )
    heat.set(xlabel="seconds", ylabel="nodes", yticks=[], frame_on=False)
    figure.colorbar(image, ax=heat, label="attention", pad=0.01)
    caption = "Each node's attention along one clip, with the nodes ordered by when they respond."
    return Exhibit("timeline", "A timeline of nodes", caption, figure)
