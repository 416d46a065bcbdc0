"""Which rows stand in for bad samples."""

import numpy as np
import pytest

import shardfeed
from shardfeed.transforms import RandomCrop
from tests.support.corpus import padded


def table(feed, corpus, count, bad, first=0):
    """Samples of several lengths, and the dataset of them in which some are null."""
    rows = [[first + i] * (1 + i % 5) for i in range(count)]
    x = [None if i in bad else row for i, row in enumerate(rows)]
    return rows, feed.register(corpus.table(x=x, name=[f"n{first + i}" for i in range(count)], n=np.arange(count)))


def filled(planned, bad, count):
    good = [position for position in planned if position not in bad]
    following = ((planned[-1] + distance) % count for distance in range(1, count))
    filler = good[-1] if good else next(position for position in following if position not in bad)
    return [filler if position in bad else position for position in planned]


@pytest.mark.parametrize("transport", ["auto", "grpc"])
@pytest.mark.parametrize("batch_size", [2, 16])
@pytest.mark.parametrize("mixed", [False, True])
def test_filler_is_the_last_good_row_of_its_step_or_else_the_next_good_sample(
    feed, corpus, mixed, batch_size, transport
):
    lost = {*range(20, 30), *range(0, 90, 3), 88, 89}
    rows, view = table(feed, corpus, 90, lost)
    samples = [(0, i) for i in range(90)]
    if mixed:
        more, other = table(feed, corpus, 30, {4, 5}, first=90)
        view, rows = shardfeed.mix([view, other], [3, 1], by="samples"), rows + more
        plain = view.get(np.arange(len(view)), fields="n")
        samples = list(zip(plain.sources.tolist(), plain.ids.tolist(), strict=True))
    bad = {position for position, (source, i) in enumerate(samples) if i in ({4, 5} if source else lost)}
    options = {"seed": 3, "epoch": 0, "transport": transport}
    plan = [batch.positions.tolist() for batch in view.loader(batch_size, fields="n", **options)]
    for planned, batch in zip(plan, view.loader(batch_size, on_error="mask", **options), strict=True):
        positions = filled(planned, bad, len(view))
        assert batch.positions.tolist() == positions
        assert batch.valid.tolist() == [position not in bad for position in planned]
        sources, ids = map(list, zip(*(samples[position] for position in positions), strict=True))
        assert batch.ids.tolist() == batch["n"].tolist() == ids and (not mixed or batch.sources.tolist() == sources)
        numbers = [90 * source + i for source, i in zip(sources, ids, strict=True)]
        assert batch["name"] == [f"n{number}" for number in numbers]
        np.testing.assert_array_equal(batch["x"], padded([rows[number] for number in numbers]))


def test_filler_has_the_random_draws_of_the_row_that_it_repeats(feed, corpus):
    folder, files, _ = corpus.pictures(8)
    data, options = (
        feed.register(folder),
        {"shuffle": False, "seed": 1, "epoch": 0, "transform": {"image": [RandomCrop(3)]}},
    )
    [whole] = data.loader(8, **options)
    for number in (2, 7):
        files[number].unlink()
    [batch] = data.loader(8, on_error="mask", **options)
    np.testing.assert_array_equal(batch["image"], whole["image"][[0, 1, 6, 3, 4, 5, 6, 6]])


def test_bad_neighbours_that_a_shuffle_keeps_apart_are_all_masked(feed, corpus):
    bad = set(range(100, 250))
    rows, data = table(feed, corpus, 400, bad)
    batches = list(data.loader(1, seed=1, epoch=0, on_error="mask"))
    assert sorted(batch.ids[0] for batch in batches if batch.valid[0]) == sorted(set(range(400)) - bad)
    assert len(batches) == 400 and all(batch["x"].tolist() == [rows[batch.ids[0]]] for batch in batches)
    assert not bad & {batch.ids[0] for batch in batches}


def test_the_search_for_filler_finds_the_one_good_sample_of_a_small_view_and_ends_in_a_large_one(feed, corpus):
    _, data = table(feed, corpus, 1001, set(range(1000)))
    assert data[-199:].get([0], on_error="mask").ids.tolist() == [1000]
    with pytest.raises(shardfeed.DataError, match="199 samples from all over the data are bad"):
        data[:1000].get([0], on_error="mask")


def test_a_step_of_nothing_but_filler_keeps_to_the_budget(feed, corpus):
    data = feed.register(corpus.table(input_ids=[None] * 8 + [[5] * 30] * 8, name=list("abcdefghijklmnop")))
    with data.loader(max_tokens=32, bucket_by="input_ids", on_error="mask", epoch=0) as loader:
        batches = list(loader)
        assert loader.stats().bad_samples == 8
    assert {(batch["input_ids"].shape, len(batch["name"]), len(batch.ids)) for batch in batches} == {((1, 30), 1, 1)}
    assert sorted(batch.ids[0] for batch in batches if batch.valid[0]) == list(range(8, 16))
