import numpy as np
import pytest

from extract.decoding.clock import steady_times

NO = np.nan


@pytest.mark.parametrize(
    ("stamps", "may_jump", "expected"),
    [
        ([50, 52, 57, 99], False, [0, 2, 7, 49]),
        ([50, 52, 57, 99], True, [0, 2, 7, 9]),
        ([0, 5, 5, 11], False, [0, 5, 7, 11]),
        ([0, 5, 5, 6], False, [0, 5, 5.5, 6]),
        ([0, 3, 900, 7, 8], False, [0, 3, 5, 7, 8]),
        ([20, 23, 27, 0, 3, 7], False, [0, 3, 7, 9, 12, 16]),
        ([NO, 9, NO, NO, 20, NO], False, [0, 2, 4, 6, 13, 15]),
        ([NO, NO, NO], False, [0, 2, 4]),
        ([7, 7, 7], False, [0, 2, 4]),
    ],
)
def test_broken_stamps_cost_only_their_own_frames(stamps, may_jump, expected):
    assert steady_times(np.array(stamps, float), 1, may_jump, step=2).tolist() == expected
