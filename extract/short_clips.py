"""Sampling that suits short clips: fewer bursts than a long video gets, and often longer ones."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from extract.backbones.base import Backbone, spread_seconds
from extract.lengths import rough_footage
from stores.clips import Clip, Footage
from stores.spec import FeatureSpec

PROBED_CLIPS = 100
# Clips count as short if most have at most this many frames: 34 seconds at 30 fps.
SHORT_FRAMES = 1024
MAX_SEGMENTS = 16
# An image model sees one frame in about this many.
KEYFRAME_STEP = 16

log = logging.getLogger("longact")


def suit_clips(
    spec: FeatureSpec, backbone: Backbone, clips: Sequence[Clip], stored: FeatureSpec | None = None
) -> FeatureSpec:
    """Return `spec`, which samples as for long videos, with the sampling that suits `clips`.

    `stored` is the spec of a store that would be emptied for another one. It is returned if it
    still suits the clips, so that a few new clips do not cost a whole extraction.
    """
    if backbone.short_burst_frames is None or stored == spec:
        return spec
    if not (lengths := _probe(clips)):
        return spec
    short = _with_short_bursts(spec, backbone.short_burst_frames)
    short = replace(short, segments=min(spec.segments, _segments_for(lengths, short)))
    is_alike = stored and replace(stored, segments=short.segments) == short
    if stored and is_alike and short.segments / 2 <= stored.segments <= short.segments * 2:
        return stored
    frames = np.median([length.frames for length in lengths])
    if frames > SHORT_FRAMES or short == spec:
        return spec
    log.info(
        "The clips are short (about %d frames), so each gets %s. For more, pass --segments",
        frames,
        _describe(short),
    )
    return short


def warn_if_longer(spec: FeatureSpec, backbone: Backbone, added: Sequence[Clip]) -> None:
    """Warn if clips join a store whose sampling was chosen for much shorter ones."""
    if spec.varies_in_length or spec.burst_frames != backbone.short_burst_frames:
        return
    if 2 * spec.segments >= MAX_SEGMENTS or not (lengths := _probe(added)):
        return
    if _segments_for(lengths, spec) > 2 * spec.segments:
        log.warning(
            "The store takes %s from each clip, which misses much of these longer ones. "
            "Extract all the clips into a new store to have its sampling suit them",
            _describe(spec),
        )


def _probe(clips: Sequence[Clip]) -> list[Footage]:
    """The lengths of an even sample of the clips, whatever order they are listed in."""
    by_id = sorted(set(clips), key=lambda clip: clip.id)
    chosen = np.linspace(0, len(by_id) - 1, min(len(by_id), PROBED_CLIPS)).round().astype(int)
    return rough_footage([by_id[index] for index in chosen])


def _with_short_bursts(spec: FeatureSpec, frames: int) -> FeatureSpec:
    seconds = spec.burst_seconds and spread_seconds(frames)
    return replace(spec, burst_frames=frames, burst_seconds=seconds)


def _segments_for(lengths: Sequence[Footage], spec: FeatureSpec) -> int:
    """Enough bursts to overlap by half, in all but the longest tenth of the clips."""
    counts = []
    for length in lengths:
        span = spec.burst_span(length.fps)
        counts.append(1 + (length.frames - span) // (span / 2 if span > 1 else KEYFRAME_STEP))
    wanted = np.quantile(counts, 0.9, method="higher")
    return int(np.clip(wanted, 1, MAX_SEGMENTS))


def _describe(spec: FeatureSpec) -> str:
    plural = "s" * (spec.segments > 1)
    if spec.burst_frames == 1:
        return f"{spec.segments} keyframe{plural}"
    return f"{spec.segments} burst{plural} of {spec.burst_frames} frames"
