import copy
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardfeed
from shardfeed.collate.columns import copy_runs
from shardfeed.transforms import Truncate
from tests.support.corpus import padded

both_transports = pytest.mark.parametrize("transport", ["auto", "grpc"])


@both_transports
@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize(
    ("options", "width"),
    [
        ({}, lambda longest: longest),
        ({"pad_to": 2500}, lambda longest: 2500),
        ({"pad_multiple": 8}, lambda longest: -(-longest // 8) * 8),
    ],
)
def test_sequences_are_padded_as_asked(feed, corpus, transport, side, options, width):
    path, rows = corpus.sequences(101, longest=2000, shortest=0)
    loader = feed.register(path, dtype="int32").loader(7, pad_value=-3, pad_side=side, transport=transport, **options)
    for batch in loader:
        wanted = [rows[i] for i in batch.ids]
        expected = padded(wanted, width(max(map(len, wanted))), -3, side == "left")
        np.testing.assert_array_equal(batch["value"], expected, strict=True)
        np.testing.assert_array_equal(batch.mask("value"), expected != -3)
        assert batch.shapes["value"].tolist() == [[len(row)] for row in wanted]


@both_transports
def test_a_sample_longer_than_pad_to_fails_at_its_own_step_unless_truncated(feed, corpus, transport):
    data = feed.register(corpus.table(x=[corpus.random.integers(9, size=9 if i == 150 else 3) for i in range(200)]))
    steps = []
    with pytest.raises(shardfeed.DataError, match=r"'x' has a sample of size 9, more than pad_to=4"):
        steps.extend(batch.step for batch in data.loader(2, shuffle=False, pad_to=4, transport=transport))
    assert steps == list(range(75))
    batch = data.get([150, 0], pad_to=4, transform={"x": [Truncate(4)]}, transport=transport)
    assert batch.shapes["x"].tolist() == [[4], [3]]
    assert batch["x"][0].tolist() == data[150]["x"][:4].tolist()


@both_transports
def test_one_pad_value_never_reaches_labels_or_masks(feed, corpus, transport):
    rows = [[5], [6, 7], [8]]
    labels = [np.array(row, np.uint16) for row in rows]
    path = corpus.table(input_ids=rows, attention_mask=[[1], [1, 1], [1]], labels=labels, note=["é", "", "c"])
    [batch] = feed.register(path).loader(4, shuffle=False, pad_value=9, last_batch="fill", transport=transport)
    assert batch["input_ids"].tolist() == [[5, 9], [6, 7], [8, 9], [8, 9]]
    assert batch["attention_mask"].tolist() == [[1, 0], [1, 1], [1, 0], [1, 0]]
    assert batch["labels"].tolist() == [[5, -100], [6, 7], [8, -100], [-100, -100]]
    assert batch["note"] == ["é", "", "c", "c"]
    assert batch.mask("input_ids").tolist() == [[True, False], [True, True], [True, False], [False, False]]


def test_a_pad_value_that_the_dtype_cannot_hold_needs_a_cast(feed, corpus):
    path, rows = corpus.sequences(9, dtype="uint16")
    data = feed.register(path, dtype="uint16")
    with pytest.raises(ValueError, match="pad_value is -1, which 'value', a uint16, cannot hold"):
        data.loader(9, pad_value=-1)
    [batch] = data.loader(9, shuffle=False, pad_value=-1, dtype="int64")
    np.testing.assert_array_equal(batch["value"], padded([row.astype(np.int64) for row in rows], value=-1), strict=True)


@both_transports
def test_images_of_different_sizes_have_shapes_and_a_mask(feed, corpus, transport):
    folder, files, pixels = corpus.pictures(23)
    data = feed.register(folder)
    for batch in data.loader(5, pad_value=7, pad_multiple=4, transport=transport):
        sizes = np.array([pixels[i].shape for i in batch.ids])
        assert batch["image"].shape[2:] == tuple(-(-sizes.max(0)[1:] // 4) * 4)
        np.testing.assert_array_equal(batch.shapes["image"], sizes)
        for image, mask, i in zip(batch["image"], batch.mask("image"), batch.ids, strict=True):
            np.testing.assert_array_equal(image[:, mask], pixels[i].reshape(3, -1))
            assert (image[:, ~mask] == 7).all()
    assert data.get([3, 1], decode=False, transport=transport)["image"] == [files[i].read_bytes() for i in (3, 1)]


def test_a_batch_keeps_its_attributes_when_copied_pickled_or_moved(feed, corpus):
    batch = feed.register(corpus.sequences(9)[0], dtype="int32").get([4, 2])
    for twin in (copy.copy(batch), copy.deepcopy(batch), pickle.loads(pickle.dumps(batch)), batch.to("cpu")):
        twin["extra"] = 1
        assert twin.ids.tolist() == [4, 2]
        np.testing.assert_array_equal(twin.mask("value"), batch.mask("value"))
    assert list(batch) == ["value"]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"shufle": True}, TypeError, "did you mean 'shuffle'"),
        ({"drop_last": True}, TypeError, "use last_batch='drop'"),
        ({"fields": ["nope"]}, ValueError, r"expected some of \['value'\]"),
        ({"pad_to": 0}, ValueError, "pad_to is 0"),
        ({"pad_to": {"nope": 3}}, ValueError, r"pad_to names \['nope'\]"),
        ({"pad_side": "top"}, ValueError, "pad_side is 'top'"),
        ({"transport": "udp"}, ValueError, "transport is 'udp'"),
        ({"on_error": "skip"}, ValueError, "on_error is 'skip'"),
        ({"timeout": 0}, ValueError, "timeout is 0"),
        ({"epoch": -1}, ValueError, "epoch is -1"),
        ({"rank": 2, "world_size": 2}, ValueError, "rank is 2"),
        ({"last_batch": "drop", "rank": 0, "world_size": 3}, ValueError, "whole step of 12"),
        ({"pack": 8, "pad_side": "left"}, ValueError, "pack cannot go with pad_side"),
    ],
)
def test_wrong_options_are_refused_when_the_loader_is_made(feed, corpus, options, error, message):
    data = feed.register(corpus.sequences(9)[0], dtype="int32")
    with pytest.raises(error, match=message):
        data.loader(4, **options)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 70), st.integers(0, 3)), min_size=1), st.sampled_from([1, 4000]), st.randoms())
def test_copy_runs_equals_a_plain_loop(runs, scale, random):
    sizes, gaps = np.array(runs).T * [[scale], [1]]
    order = random.sample(range(len(sizes)), len(sizes))
    places = np.empty_like(sizes)
    places[order] = (sizes + gaps)[order].cumsum() - sizes[order]
    source = (np.arange(sizes.sum()) % 251 + 1).astype(np.uint8)
    target, expected = np.zeros((2, (sizes + gaps).sum()), np.uint8)
    for start, place, size in zip(sizes.cumsum() - sizes, places, sizes, strict=True):
        expected[place : place + size] = source[start : start + size]
    copy_runs(source, sizes.cumsum() - sizes, target, places, sizes)
    np.testing.assert_array_equal(target, expected)
