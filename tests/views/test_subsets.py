import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardfeed.views.subsets import cut, positions_in, select
from tests.views.made_up import ids, whole


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 30), st.lists(st.slices(30), max_size=4))
def test_slices_of_slices_behave_as_a_list_does(size, slices):
    view, expected = whole(size), list(range(size))
    for where in slices:
        view, expected = cut(view, where), expected[where]
    assert ids(view) == expected


def test_positions_count_within_the_view():
    view = cut(whole(100), slice(10, 50, 2))
    assert ids(select(view, positions_in(view, [3, 0, -1, 3]))) == [16, 10, 48, 16]


def test_a_mask_selects_where_it_is_true():
    assert positions_in(whole(4), [True, False, False, True]).tolist() == [0, 3]


def test_a_selection_is_not_changed_through_the_array_that_made_it():
    positions = np.array([1, 2])
    view = select(whole(5), positions)
    positions[0] = 4
    assert ids(view) == [1, 2]


def test_a_long_loop_of_selections_or_slices_stays_under_the_nesting_limit():
    selected = sliced = whole(200)
    for _ in range(100):
        selected, sliced = select(selected, np.arange(1, len(selected))), cut(sliced, slice(1, None))
    assert ids(selected) == ids(sliced) == list(range(100, 200))


@pytest.mark.parametrize(
    ("chosen", "error", "message"),
    [
        ([5], IndexError, "position 5 .* 5 samples"),
        ([-6], ValueError, "position -6"),
        (np.array([2**64 - 1], np.uint64), IndexError, "out of range"),
        ([True], ValueError, "mask has 1 entries"),
        ([0.5], TypeError, "float64"),
        ([[0]], TypeError, r"shape \(1, 1\)"),
    ],
)
def test_wrong_positions_are_refused(chosen, error, message):
    with pytest.raises(error, match=message):
        positions_in(whole(5), chosen)
