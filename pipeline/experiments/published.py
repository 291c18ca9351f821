"""The papers' figures, in percent, by what longact calls each experiment."""

_HEADS = ("pooling", "actionvlad", "timeception", "videograph")
# VideoGraph, Tables 1 and 2: by data set, metric and backbone, a figure for each of the heads.
_COMPARISONS = {
    ("charades", "map_charades", "resnet152"): (22.8, None, 31.6, None),
    ("charades", "map_charades", "i3d-charades"): (32.9, 35.4, 37.2, 37.8),
    ("breakfast", "accuracy", "resnet152"): (41.13, 55.49, 57.75, 59.12),
    ("breakfast", "accuracy", "i3d"): (58.61, 65.48, 67.07, 69.45),
    ("breakfast-actions", "map_all_classes", "resnet152"): (32.65, 47.12, 48.47, 49.38),
    ("breakfast-actions", "map_all_classes", "i3d"): (47.05, 60.20, 61.82, 63.14),
    ("epic55-videos", "map_all_classes", "i3d"): (48.86, 51.45, 55.46, 55.32),
}
# Table 3.
_NODE_INITS = {
    ("breakfast", "accuracy"): {"random": 69.45, "sobol": 65.61},
    ("epic55-videos", "map_all_classes"): {"random": 54.12, "sobol": 55.46, "kmeans": 52.47},
}
# Table 4: the fall in Breakfast accuracy.
_DROPS = {"reversed": (0.0, 0.0, 44.1, 22.5), "random": (0.0, 0.0, 56.2, 55.9)}
# The state paper's Table 1, which is on the private test labels.
_MEASURES = ("top1", "top5", "many_shot_precision", "many_shot_recall")
_STATES = {
    "seen.action": (19.76, 36.98, 9.83, 10.23),
    "seen.verb": (47.41, 81.33, 31.20, 20.43),
    "seen.noun": (28.31, 53.77, 21.21, 22.48),
    "unseen.action": (9.08, 19.46, 3.68, 4.77),
    "unseen.verb": (34.35, 69.24, 15.09, 11.00),
    "unseen.noun": (17.48, 37.56, 10.71, 12.55),
}

# (data set, backbone, variant, order, metric)
PUBLISHED: dict[tuple[str, str, str, str, str], float | None] = {
    **{
        (dataset, backbone, head, "natural", metric): figure
        for (dataset, metric, backbone), figures in _COMPARISONS.items()
        for head, figure in zip(_HEADS, figures, strict=True)
    },
    **{
        (dataset, "i3d", f"videograph node_init={init}", "natural", metric): figure
        for (dataset, metric), figures in _NODE_INITS.items()
        for init, figure in figures.items()
    },
    **{
        ("breakfast", "i3d", head, order, "accuracy_drop"): figure
        for order, figures in _DROPS.items()
        for head, figure in zip(_HEADS, figures, strict=True)
    },
    **{
        ("epic55", "vgg16_bn", "states", "natural", f"subsets.{part}.{measure}"): figure
        for part, figures in _STATES.items()
        for measure, figure in zip(_MEASURES, figures, strict=True)
    },
}


def published(dataset: str, backbone: str, variant: str, order: str, metric: str) -> float | None:
    """The paper's result as a fraction, or None. All the presets of a head share one result."""
    head, space, settings = variant.partition(" ")
    figure = PUBLISHED.get(
        (dataset, backbone, head.partition(":")[0] + space + settings, order, metric)
    )
    return None if figure is None else round(figure / 100, 4)
