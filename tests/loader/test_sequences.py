"""Buckets, budgets, packing and mixes, as a trainer gets them."""

import itertools

import numpy as np
import pytest

import shardfeed
from shardfeed.transforms import Truncate
from tests.support.corpus import digest, padded


@pytest.mark.parametrize(
    "options", [{"batch_size": 8, "bucket_by": "value"}, {"max_tokens": 300}, {"max_tokens": 300, "bucket_by": "value"}]
)
def test_buckets_and_budgets_give_each_sample_once_in_equal_steps(feed, corpus, options):
    path, rows = corpus.sequences(503, longest=90)
    data = feed.register(path, dtype="int32")
    loaders = [
        data.loader(rank=rank, world_size=3, transform={"value": [Truncate(70)]}, **options) for rank in range(3)
    ]
    lengths, epochs = [len(loader) for loader in loaders], [list(loader) for loader in loaders]
    assert lengths == [len(epoch) for epoch in epochs] == [lengths[0]] * 3
    assert sorted(i for epoch in epochs for batch in epoch for i in batch.ids[batch.valid]) == list(range(503))
    for batch in itertools.chain(*epochs):
        np.testing.assert_array_equal(batch["value"], padded([rows[i][:70] for i in batch.ids]))
        assert batch["value"].size <= options.get("max_tokens", 8 * 70)


@pytest.mark.parametrize("transport", ["auto", "grpc"])
def test_concatenated_rows_are_the_samples_end_to_end(feed, corpus, transport):
    path, rows = corpus.sequences(200, longest=150)
    loader = feed.register(path, dtype="int32").loader(4, pack=64, pack_separator=0, shuffle=False, transport=transport)
    tokens = np.concatenate([batch["value"][batch.mask("value")] for batch in loader])
    np.testing.assert_array_equal(tokens, np.concatenate([np.append(row, 0) for row in rows]))


def test_best_fit_keeps_samples_whole_and_resumes(feed, corpus):
    rows = [corpus.random.integers(1, 99, corpus.random.integers(1, 30)) for _ in range(300)]
    data = feed.register(corpus.table(input_ids=rows, labels=rows))
    loader = data.loader(4, pack=64)
    batches, states = zip(*((batch, loader.state_dict()) for batch in loader), strict=True)
    segments = []
    for batch in batches:
        assert (batch["labels"][batch["position_ids"] == 0] == -100).all()
        for tokens, numbers in zip(batch["input_ids"][batch.valid], batch["segment_ids"][batch.valid], strict=True):
            segments += [tokens[numbers == number].tolist() for number in range(1, numbers.max() + 1)]
    assert sorted(segments) == sorted(row.tolist() for row in rows)
    resumed = data.loader(4, pack=64)
    resumed.load_state_dict(states[6])
    assert list(map(digest, resumed)) == list(map(digest, batches[7:]))


@pytest.mark.parametrize("labels", [[1], [1, 2, 3]])
def test_fields_of_unequal_length_are_not_packed(feed, corpus, labels):
    data = feed.register(corpus.table(input_ids=[[1, 2], [3]], labels=[labels, [3, 4]]))
    with pytest.raises(shardfeed.DataError, match="cannot be packed together"):
        list(data.loader(1, pack=8))


def test_a_mix_holds_its_proportions_and_names_each_rows_source(feed, corpus):
    (first, narrow), (second, wide) = corpus.sequences(90, dtype="uint16"), corpus.sequences(7)
    views = [feed.register(first, dtype="uint16"), feed.register(second, dtype="int32")]
    for batch in itertools.islice(shardfeed.mix(views, [3, 1], by="samples").loader(12), 10):
        assert batch.sources.sum() == 3
        rows = [(narrow, wide)[source][i].astype(np.int32) for source, i in zip(batch.sources, batch.ids, strict=True)]
        np.testing.assert_array_equal(batch["value"], padded(rows), strict=True)
