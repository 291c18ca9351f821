from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from extract.decoding.sampling import sample_bursts
from heads.draws import evaluation_draws, training_draw
from stores.clips import Clip
from stores.errors import VideoError
from tests.support.videos import spec_for

WHOLE = Clip("", Path())


def sample(times, clip, segments, burst_frames, key_frames=(), **fields):
    spec = spec_for(segments=segments, burst_frames=burst_frames, **fields)
    return sample_bursts(times, clip, spec, np.array(key_frames, int))


def span(start, stop):
    return Clip("", Path(), start, stop)


@given(st.integers(8, 100_000), st.integers(2, 256), st.sampled_from([15, 25, 30000 / 1001]))
def test_bursts_are_even_and_reach_both_ends(frames, segments, fps):
    times = np.arange(frames) / fps
    bursts = sample(times, WHOLE, segments, 8)
    assert (bursts[0, 0], bursts[-1, -1]) == (0, frames - 1)
    assert (np.diff(bursts, axis=1) == 1).all()
    assert np.ptp(np.diff(bursts[:, 0])) <= 1
    np.testing.assert_array_equal(bursts, sample(times.round(3), WHOLE, segments, 8))


@given(
    st.lists(st.floats(0.01, 2), min_size=2, max_size=200), st.floats(0, 0.99), st.floats(0.01, 1)
)
def test_bursts_stay_inside_their_span_at_any_frame_rate(gaps, start_share, length_share):
    times = np.cumsum([0, *gaps])
    start = start_share * times[-1]
    stop = start + length_share * (times[-1] - start)
    inside = np.flatnonzero((times >= start - 0.0006) & (times < stop - 0.0006))
    bursts = sample(times, span(start, stop), 16, 8)
    assert (np.diff(bursts[:, 0]) >= 0).all()
    if len(inside):
        assert (bursts.min(), bursts.max()) == (inside[0], inside[-1])
    else:
        assert (bursts == np.flatnonzero(times <= start)[-1]).all()


def test_a_clip_shorter_than_a_burst_is_slowed_down():
    assert sample(np.arange(3) / 25, WHOLE, 2, 8).tolist() == [[0, 0, 0, 1, 1, 1, 2, 2]] * 2
    assert sample(np.zeros(1), WHOLE, 1, 8).tolist() == [[0] * 8]


@pytest.mark.parametrize("fps", [12, 25, 30000 / 1001, 60])
def test_a_spread_burst_lasts_as_long_at_any_frame_rate(fps):
    times = np.arange(int(20 * fps)) / fps
    bursts = sample(times, WHOLE, 5, 8, burst_seconds=2)
    assert (bursts[0, 0], bursts[-1, -1]) == (0, len(times) - 1)
    np.testing.assert_allclose(np.ptp(times[bursts], axis=1) + 1 / fps, 2, atol=0.01)
    assert np.ptp(np.diff(bursts, axis=1)) <= 1
    np.testing.assert_array_equal(bursts, sample(times.round(3), WHOLE, 5, 8, burst_seconds=2))
    assert sample(times, WHOLE, 5, 8, burst_seconds=2, stride=5)[:3, 0].tolist() == [0, 5, 10]


def test_a_spread_burst_covers_all_of_a_shorter_clip():
    def burst(frames):
        return sample(np.arange(frames) / 30, WHOLE, 1, 8, burst_seconds=2)[0].tolist()

    assert burst(36) == list(range(0, 36, 5))
    assert burst(3) == [0, 0, 0, 1, 1, 1, 2, 2]
    assert burst(1) == [0] * 8


def test_a_stop_just_past_the_end_is_clipped_and_a_span_outside_is_refused():
    times = np.arange(250) / 25
    assert sample(times, span(8, 11.5), 2, 1).tolist() == [[200], [249]]
    for outside in (span(8, 13), span(10.5, 11), span(20, None)):
        with pytest.raises(VideoError, match=r"outside its 10\.00 seconds"):
            sample(times, outside, 2, 1)


def test_a_fixed_stride_at_a_chosen_frame_rate():
    times = np.arange(20) / 30
    assert sample(times, WHOLE, 64, 4, stride=7)[:, 0].tolist() == [0, 7, 14]
    assert sample(times.round(3), WHOLE, 64, 3, stride=2, fps=10).tolist() == [
        [0, 3, 6],
        [6, 9, 12],
        [12, 15, 18],
    ]
    assert sample(times[:2], WHOLE, 64, 4, stride=1, fps=60).tolist() == [[0, 0, 1, 1]]


@given(st.integers(8, 20_000), st.integers(1, 300))
def test_fast_bursts_move_to_keyframes_but_never_onto_each_other(frames, gop):
    times, keys = np.arange(frames) / 30, np.arange(0, frames, gop)
    exact, fast = (sample(times, WHOLE, 64, 8, keys, fast=fast)[:, 0] for fast in (False, True))
    assert (np.sign(np.diff(fast)) == np.sign(np.diff(exact))).all()
    assert np.isin(fast[fast != exact], keys).all()
    if frames > 66 * (2 * gop + 1):
        assert np.isin(fast, keys).all()


def test_training_draws_one_of_each_group_and_in_time_reaches_all():
    rng = np.random.default_rng(0)
    draws = np.stack([training_draw(15, 5, "natural", rng) for _ in range(50)])
    assert (draws // 3 == np.arange(5)).all()
    assert set(draws.ravel()) == set(range(15))


def test_evaluation_draws_are_reproducible_and_reordered_as_asked():
    natural = evaluation_draws(15, 5, 10, "natural", "a")
    assert (natural // 3 == np.arange(5)).all() and len(np.unique(natural, axis=0)) > 5
    np.testing.assert_array_equal(natural, evaluation_draws(15, 5, 10, "natural", "b"))
    np.testing.assert_array_equal(natural[:, ::-1], evaluation_draws(15, 5, 10, "reversed", "a"))
    first, again, other = (evaluation_draws(64, 64, 1, "random", id_)[0].tolist() for id_ in "aab")
    assert first == again != other
    assert sorted(first) == list(range(64))
