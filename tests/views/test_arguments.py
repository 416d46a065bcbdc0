"""Arguments and fields of the kinds that are easy to misread."""

import numpy as np
import pytest

import shardfeed
from tests.support.corpus import Corpus


@pytest.fixture
def table(feed, tmp_path):
    corpus = Corpus(tmp_path, None)
    return lambda **columns: feed.register(corpus.table(**columns))


def test_small_integer_types_do_not_overflow(table):
    data = table(x=range(200))
    assert [len(side) for side in data.split(np.array([100, 100], np.int8))] == [100, 100]
    assert [len(held_out) for _, held_out in data.folds(np.uint8(3))] == [66, 67, 67]


def test_tensors_mean_the_numbers_that_were_typed(table):
    shares, data = pytest.importorskip("torch").tensor([0.7, 0.3]), table(x=range(700))
    assert [len(side) for side in data.split(shares)] == [490, 210]
    assert len(shardfeed.mix([data, data[:20]], shares)) == 1000


@pytest.mark.parametrize("given", [{1: 5, 2: 7}, {1, 2}])
def test_shares_without_an_order_are_refused(table, given):
    data = table(x=range(3))
    for call in (data.split, lambda weights: shardfeed.mix([data, data], weights)):
        with pytest.raises(ValueError, match="list of numbers, in order"):
            call(given)


@pytest.mark.parametrize("rows", [[[1, 2], [3, 4]], [[1, 2, 3], [4]]])
def test_a_column_of_arrays_is_refused_and_not_flattened(table, rows):
    with pytest.raises(ValueError, match="'x' is an array in each sample"):
        table(x=rows).column("x")


@pytest.mark.parametrize("values", [[1, None, 3], [True, None, False]])
def test_a_column_with_a_missing_value_names_the_sample(table, values):
    with pytest.raises(shardfeed.DataError, match="sample 1 "):
        table(x=values).column("x")


def test_packing_never_drops_labels_unasked(table):
    data = table(input_ids=[[1, 2], [3, 4]], labels=[[1], [3, 4]])
    with pytest.raises(ValueError, match="'labels' is not as long as 'input_ids'"):
        data.loader(1, pack=4)
    assert data.loader(1, pack=4, fields="input_ids", shuffle=False).peek()["input_ids"].tolist() == [[1, 2, 3, 4]]


@pytest.mark.parametrize(("options", "first"), [({}, [5, 6]), ({"pack": 2}, [-100, 6])])
def test_unsigned_labels_are_ignored_in_filler_whatever_pads_them(table, options, first):
    rows = [np.array(row, np.uint16) for row in ([5, 6], [7])]
    data = table(input_ids=rows, labels=rows)
    batch = data.loader(3, last_batch="fill", shuffle=False, pad_value={"labels": 0}, **options).peek()
    assert (batch["labels"][0].tolist(), batch["labels"][2].tolist()) == (first, [-100, -100])


def test_len_after_a_break_is_that_of_the_next_iterator(table):
    data = table(tokens=[[1] * (1 + number % 13) for number in range(60)])
    loader, counts = data.loader(1, pack=13, epoch_size=9), set()
    for _ in range(4):
        next(iter(loader))
        counts.add(count := len(loader))
        assert [len(loader) for _ in loader] == [count] * count
    assert len(counts) > 1
