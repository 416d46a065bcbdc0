import math
import zlib
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardfeed.v1.dataset_pb2 import Field
from shardfeed.views.interleaving import places_of, sources_at
from shardfeed.views.mixing import blend
from tests.views.made_up import IMAGE, LABEL, TOKENS, ids, samples, whole


def mix(views, weights, by=None, field=None):
    """Samples of dataset "long" have 100 tokens, and all others 10."""

    def lengths(view, name, positions):
        return np.full(len(positions), 100 if "long" in view.datasets else 10)

    return blend(views, weights, by, field, lengths)


def shuffler(size, stream, tag):
    passes = {n: np.random.default_rng([zlib.crc32(tag.encode()), n]).permutation(size) for n in set(stream // size)}
    return np.array([passes[place // size][place % size] for place in stream])


def test_the_interleaving_stays_the_same_across_releases():
    view = mix([whole(5, "a"), whole(2, "b"), whole(1, "c")], [5, 3, 2])
    assert " ".join(f"{name}{sample}" for name, sample in samples(view)) == "a0 b0 a1 c0 a2 b1 a3 c0 a4 b0"


def test_a_mix_is_just_long_enough_to_hold_every_sample():
    view = mix([whole(700, "web"), whole(20, "code")], [0.7, 0.3])
    assert len(view) == 1000
    assert Counter(samples(view)) == {("web", i): 1 for i in range(700)} | {("code", i): 15 for i in range(20)}


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.tuples(st.integers(1, 20), st.integers(1, 9)), min_size=2, max_size=5))
def test_under_a_shuffle_proportions_hold_in_every_stretch_and_each_source_makes_whole_passes(sources):
    view = mix([whole(size, str(n)) for n, (size, _) in enumerate(sources)], [weight for _, weight in sources])
    drawn = samples(view, view.draw(np.arange(2 * len(view)), shuffler))
    for number, (size, weight) in enumerate(sources):
        own = np.array([name == str(number) for name, _ in drawn])
        assert abs(own.mean() - weight / sum(w for _, w in sources)) <= len(sources) / len(view)
        ahead = np.cumsum(own - own.mean())
        assert np.ptp(ahead) <= math.ceil(math.log2(len(sources)))
        taken = [sample for name, sample in drawn if name == str(number)]
        for start in range(0, len(taken) - size + 1, size):
            assert sorted(taken[start : start + size]) == list(range(size))


def test_sources_of_one_size_are_shuffled_independently():
    view = mix([whole(30, "a"), whole(30, "b")], [1, 1])
    drawn = ids(view, view.draw(np.arange(60), shuffler))
    assert drawn[::2] != drawn[1::2]


def test_a_mix_of_mixes_multiplies_the_weights():
    view = mix([mix([whole(10, "a"), whole(10, "b")], [3, 1]), whole(5, "c")], [1, 1])
    drawn = samples(view, view.draw(np.arange(len(view)), shuffler))
    assert Counter(name for name, _ in drawn) == {"a": 30, "b": 10, "c": 40}
    assert [branch.datasets[0].id for branch in view.branches] == ["a", "b", "c"]


def test_interleaving_is_exact_where_products_overflow_64_bits():
    counts = [3 * 10**14 + 7, 10**15 + 1]
    total, places = sum(counts), np.arange(5 * 10**15, 5 * 10**15 + 200)
    found = list(sources_at(counts, places))
    assert found[0][2].tolist() == [(int(place) * counts[0] + total // 2) // total for place in places[found[0][1]]]
    for source, rows, turns in found:
        assert places_of(counts, source, turns).tolist() == places[rows].tolist()


def test_by_tokens_long_samples_come_less_often():
    views = [whole(50, "long", (TOKENS,)), whole(50, "short", (TOKENS,))]
    assert Counter(name for name, _ in samples(mix(views, [1, 1], "tokens"))) == {"long": 50, "short": 500}
    assert len(mix(views, [1, 1], "samples")) == 100


def test_a_mix_has_the_shared_fields_in_a_form_that_holds_all_sources():
    narrow, wide = Field(name="tokens", dtype="uint16", shape=[8]), Field(name="tokens", dtype="int32", shape=[9])
    view = mix([whole(3, "a", (narrow, LABEL)), whole(3, "b", (wide,))], [1, 1], "samples")
    assert view.fields == {"tokens": Field(name="tokens", dtype="int32", shape=[-1])}


def test_labels_that_mean_different_classes_are_not_mixed():
    pets, birds = (Field(name="label", dtype="int64", classes=names) for names in (["cat", "dog"], ["owl"]))
    assert mix([whole(3, "a", (pets,)), whole(3, "b", (pets,))], [1, 1]).fields["label"].classes == ["cat", "dog"]
    with pytest.raises(ValueError, match="different classes"):
        mix([whole(3, "a", (pets,)), whole(3, "b", (birds,))], [1, 1])


@pytest.mark.parametrize(
    ("other", "weights", "options", "message"),
    [
        (whole(3, "b", (TOKENS,)), [1, 1], {}, "varies in length"),
        (whole(3, "b", (TOKENS,)), [1], {}, "2 views and 1 weights"),
        (whole(3, "b", (TOKENS,)), [1, 0], {}, "positive"),
        (whole(3, "b", (TOKENS,)), [1, 1], {"by": "bytes"}, "by is 'bytes'"),
        (whole(3, "b", (TOKENS,)), [1, 1], {"by": "tokens", "field": "x"}, "needs field="),
        (whole(3, "b", (TOKENS,)), [1, 1e-18], {"by": "samples"}, "over the limit"),
        (whole(0, "b", (TOKENS,)), [1, 1], {}, "view 1 of the mix is empty"),
        (whole(3, "b", (IMAGE,)), [1, 1], {}, "must share a field"),
        (whole(3, "b", (Field(name="tokens", kind=Field.TEXT),)), [1, 1], {}, r"array \[-1\] and as text"),
    ],
)
def test_wrong_mixes_are_refused(other, weights, options, message):
    with pytest.raises(ValueError, match=message):
        mix([whole(3, "a", (TOKENS,)), other], weights, **options)
