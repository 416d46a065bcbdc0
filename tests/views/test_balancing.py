"""A mix by tokens under `Truncate`."""

import itertools
from collections import Counter

import numpy as np
import pytest

import shardfeed
import shardfeed.transforms as T
from tests.support.corpus import Corpus

CUT = {"transform": {"tokens": [T.Truncate(10)]}, "epoch": 0}


@pytest.fixture(scope="module")
def sources(feed, tmp_path_factory):
    """Rows of 100, 10 and 5 tokens. A token's thousands give its source, and the rest its sample."""
    corpus = Corpus(tmp_path_factory.mktemp("balancing"), None)
    return [
        feed.register(corpus.table(tokens=[[1000 * source + n] * length for n in range(count)]))
        for source, (count, length) in enumerate([(30, 100), (40, 10), (20, 5)], 1)
    ]


@pytest.fixture(scope="module")
def halves(sources):
    return shardfeed.mix(sources[:2], [0.5, 0.5], by="tokens")


def read(view, size=4, **options):
    with view.loader(size, **CUT | options) as loader:
        return list(loader)


def tokens(batches):
    return Counter(token // 1000 for batch in batches for token in batch["tokens"][batch.mask("tokens")].tolist())


@pytest.mark.parametrize(
    "options", [{}, {"shuffle": False}, {"transport": "grpc"}, {"pack": 25}, {"bucket_by": "tokens"}, {"seed": None}]
)
def test_the_tokens_that_are_delivered_are_in_the_stated_proportion(halves, options):
    assert tokens(read(halves, **options)) == {1: 400, 2: 400}


def test_ranks_share_an_epoch_that_holds_every_sample_at_its_position_in_the_mix(halves):
    batches = [batch for rank in (0, 1) for batch in read(halves, rank=rank, world_size=2)]
    assert {int(row[0]) for batch in batches for row in batch["tokens"]} == {*range(1000, 1030), *range(2000, 2040)}
    for batch in batches:
        assert tokens([batch]) == {1: 20, 2: 20}
        assert np.array_equal(halves.get(batch.positions)["tokens"][:, :10], batch["tokens"])


def test_nested_and_saved_mixes_keep_their_proportions(feed, sources, halves):
    shardfeed.mix([halves, sources[2]], [2, 1], by="tokens").save("nested by tokens")
    nested = feed.dataset("nested by tokens")
    batches = read(nested)
    assert tokens(batches) == {1: 400, 2: 400, 3: 400}
    assert all(nested.get(batch.positions).ids.tolist() == batch.ids.tolist() for batch in batches)
    assert tokens(read(shardfeed.mix([halves, sources[2]], [1, 1], by="samples"))) == {1: 400, 2: 400, 3: 400}


def test_a_cut_that_shortens_nothing_changes_nothing(halves):
    cut, whole = (read(halves, 64, transform=transform) for transform in ({"tokens": [T.Truncate(100)]}, None))
    assert [batch.positions.tolist() for batch in cut] == [batch.positions.tolist() for batch in whole]


def test_a_part_of_a_mix_cannot_make_up_for_the_cut(halves):
    with pytest.raises(ValueError, match=r"Truncate would change the proportions.*epoch_size"):
        halves[:100].loader(4, **CUT)
    assert len(read(halves[:100], transform={"tokens": [T.Truncate(100)]})) == 25


@pytest.mark.parametrize("saved_with", [CUT, {"epoch": 0}])
def test_a_state_goes_on_in_its_own_order(halves, saved_with, caplog):
    with halves.loader(4, **saved_with) as loader:
        batches = loader.stream()
        next(batches)
        state = loader.state_dict()
        rest = [batch.positions.tolist() for batch in itertools.islice(batches, 90)]
    with halves.loader(4, **CUT) as loader:
        assert len(loader) == 20
        loader.load_state_dict(state)
        assert [batch.positions.tolist() for batch in itertools.islice(loader.stream(), 90)] == rest
        assert loader.state_dict()["view"] == state["view"]
    assert ("counts tokens before Truncate" in caplog.text) == (saved_with is not CUT)
