"""Nulls, widened shards and lists of images, by every way of reading them."""

import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import shardfeed
from shardfeed import transforms as T
from shardfeed.errors import DataError
from tests.formats.making import png
from tests.formats.test_table_columns import pa, table

TEXTS = [None, "", "null", None, "é", None, None, None]
LISTS = [[png(1), png(2)], [], None, [png(3)]]


@pytest.fixture(scope="module")
def feed(alone):
    with alone.connect() as feed:
        yield feed


@pytest.fixture
def folder(alone):
    return alone.corpus.path("")


def with_nulls(path, start=0):
    numbers = range(start, start + len(TEXTS))
    return table(
        path,
        n=list(numbers),
        text=TEXTS,
        raw=[it if it is None else it.encode() for it in TEXTS],
        tags=[it if it is None else [it] for it in TEXTS],
        score=[None if it is None else 0.5 for it in TEXTS],
    )


def check(batch):
    texts = [TEXTS[n % len(TEXTS)] for n in batch["n"].tolist()]
    assert batch["text"] == texts
    assert batch["raw"] == [it if it is None else it.encode() for it in texts]
    assert batch["tags"] == [it if it is None else f'["{it}"]' for it in texts]
    assert_array_equal(batch["score"], [np.nan if it is None else 0.5 for it in texts])


@pytest.mark.parametrize("transport", ["auto", "grpc"])
def test_nulls_come_through_a_mix_and_a_resume(feed, folder, transport):
    views = [feed.register(with_nulls(folder / "a.parquet")), feed.register(with_nulls(folder / "b.arrow", 8))[1:3]]
    mixed = shardfeed.mix(views, [4, 1])
    with mixed.loader(3, seed=1, transport=transport) as loader:
        batches = [next(iter(loader))]
        state = loader.state_dict()
    with mixed.loader(3, seed=1, transport=transport) as loader:
        loader.load_state_dict(state)
        batches += loader
    for batch in batches:
        check(batch)
    assert sorted(n for batch in batches for n in batch["n"][batch.valid].tolist()) == [*range(8), 9, 10]


def test_nulls_come_through_random_access_and_splits(feed, folder):
    data = feed.register(with_nulls(folder / "a.parquet"))
    for positions in ([0], [5, 6], [1], range(8)):
        check(data.get(list(positions)))
    assert (data.column("text").tolist(), data[0]["text"]) == (TEXTS, None)
    assert data.lengths("text").tolist() == [0, 0, 4, 0, 2, 0, 0, 0]
    assert np.isnan(data.column("score")).sum() == 5
    assert np.isnan(data.get([0], transform={"score": [T.ToDtype("float32")]})["score"]).all()
    sides = [side.column("text").tolist().count(None) for side in data.split([0.5, 0.5], group="text")]
    assert sorted(sides) == [0, 5]


def test_a_function_is_given_none_for_a_null(tmp_path):
    with shardfeed.local() as feed:
        data = feed.register(with_nulls(tmp_path / "a.parquet"))
        stages = [T.Map(lambda it: {"seen": repr(it["text"])}, fields=["text"]), T.On("raw", lambda it: repr(it))]
        batch = data.get(range(8), transform=stages)
    assert batch["seen"] == list(map(repr, TEXTS))
    assert batch["raw"] == [repr(it if it is None else it.encode()) for it in TEXTS]


def test_a_null_has_no_part_in_a_split_by_content(feed, folder):
    numbers = list(range(40))
    plain = feed.register(table(folder / "a.parquet", n=numbers))
    sparse = feed.register(table(folder / "b.parquet", n=numbers, x=[0.5] + [None] * 39, y=["a"] + [None] * 39))
    first, second = (set(it.split([0.5, 0.5], by="content")[0].column("n").tolist()) - {0} for it in (plain, sparse))
    assert first == second


def test_a_null_integer_spoils_only_those_who_read_it(feed, folder):
    data = feed.register(table(folder / "a.parquet", text=["a", None, "c"], year=[1, 2, None]))
    assert data.get([0, 1, 2], fields=["text"])["text"] == ["a", None, "c"]
    with pytest.raises(DataError, match=r"null; .*fields=\[.*fill=\{'year'") as raised:
        data.get([2])
    assert "mask" not in str(raised.value)
    masked = data.get([1, 2], on_error="mask")
    assert (masked["text"], masked.valid.tolist()) == ([None, None], [True, False])


@pytest.mark.parametrize("transport", ["auto", "grpc"])
def test_widened_shards_are_padded_cut_and_packed(feed, folder, transport):
    rows = [[1, 2, 3], [4], [5, 6, 7, 8, 9], [2**40, 11], [], [12, 13, 14]]
    table(folder / "k=1/0.arrow", ids=pa.array(rows[:3], pa.list_(pa.int32())))
    table(folder / "k=1/1.arrow", ids=rows[3:4])
    table(folder / "k=2/2.arrow", ids=rows[4:5])
    table(folder / "k=2/3.arrow", ids=pa.array(rows[5:], pa.list_(pa.uint8())))
    data = feed.register(folder)
    batch = data.get([5, 0, 3, 4, 2], transport=transport, transform={"ids": [T.Truncate(2)]})
    assert (batch["ids"].tolist(), batch["k"].tolist()) == (
        [[12, 13], [1, 2], [2**40, 11], [0, 0], [5, 6]],
        [2, 1, 1, 2, 1],
    )
    assert data.get([0], transform={"ids": [T.ToDtype("float32")]})["ids"].tolist() == [[1, 2, 3]]
    with data.loader(1, pack=2, shuffle=False, fields=["ids"], transport=transport) as loader:
        tokens = [token for batch in loader for token in batch["ids"][batch.mask("ids")].tolist()]
    assert sorted(tokens) == sorted(token for row in rows for token in row)


def test_one_shard_can_be_registered_with_and_without_its_partition(feed, folder):
    path = table(folder / "k=1" / "a.parquet", x=["a"])
    assert feed.register(path, "without")[0] == {"x": "a"}
    assert feed.register(folder, "with")[0] == {"x": "a", "k": 1}


@pytest.mark.parametrize("transport", ["auto", "grpc"])
def test_lists_of_images_are_decoded_and_transformed(feed, folder, transport):
    data = feed.register(table(folder / "a.parquet", images=LISTS))
    assert data.get(range(4), decode=False, transport=transport)["images"] == LISTS
    mixed = shardfeed.mix([data, feed.register(table(folder / "b.arrow", images=LISTS))], [1, 1])
    with mixed.loader(8, shuffle=False, transport=transport) as loader:
        [batch] = loader
    for sample, images in zip(batch.ids.tolist(), batch["images"], strict=True):
        files = LISTS[sample]
        pixels = files and [np.array(Image.open(io.BytesIO(it)).convert("RGB")).transpose(2, 0, 1) for it in files]
        assert (images and [it.tolist() for it in images]) == (pixels and [it.tolist() for it in pixels])
    steps = [T.Resize((4, 4)), T.RandomHorizontalFlip(), T.ToDtype("float32", scale=True)]
    images = data.get([0, 1], transform={"images": steps}, transport=transport)["images"]
    assert [[(it.shape, it.dtype, it.flags.writeable) for it in row] for row in images] == [
        [((3, 4, 4), "float32", True)] * 2,
        [],
    ]
    assert data.get([1, 2], transform={"images": steps})["images"] == [[], None]
    assert sum(map(len, data.split([0.5, 0.5], by="content"))) == 4


def test_what_cannot_be_done_with_lists_of_images_is_refused(feed, folder):
    data = feed.register(table(folder / "a.parquet", images=[[png(1)], [png(1), png(2)[:30]]], one=[png(1)] * 2))
    with pytest.raises(DataError, match="image 1 of its list"):
        data.get([0, 1])
    assert data.get([0, 1], on_error="mask").valid.tolist() == [True, False]
    with pytest.raises(ValueError, match="'images' is not an image"):
        data.get([0], transform={"images": [T.Normalize([0.5], [0.5])]})
    with pytest.raises(ValueError, match="lists of images"):
        data.get([0], transform={("one", "images"): [T.Resize(2)]})
    with pytest.raises(ValueError, match="lists of images"):
        data.get([0], transform=[T.Map(lambda sample: {"n": 1})])
    with pytest.raises(ValueError, match="expected a scalar or text"):
        data.column("images")


def test_a_stream_gives_nulls_and_lists_of_images(feed, folder, caller):
    data = feed.register(table(folder / "a.parquet", text=TEXTS[:4], images=LISTS))
    with data.loader(4, shuffle=False) as loader:
        [decoded] = caller.stream(job=loader.job)
        [encoded] = caller.stream(job=loader.job, spec={"columns": [{"name": "images", "form": "ENCODED"}]})
    text, images = decoded.fields["text"], decoded.fields["images"]
    assert (text.dtype, text.items, text.nulls) == ("text", [b"", b"", b"null", b""], [0, 3])
    assert (images.dtype, images.nulls, [len(row.tensors) for row in images.tensors]) == ("list", [2], [2, 0, 0, 1])
    assert (images.tensors[0].tensors[1].shape, images.tensors[0].tensors[1].data) == ([3, 3, 2], b"\2" * 18)
    assert [row.items for row in encoded.fields["images"].tensors] == [it or [] for it in LISTS]
