"""Stages in order, and what becomes of the values that functions return."""

import io
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import shardfeed
from shardfeed import transforms as T
from tests.support.corpus import padded


def batch_of(data, size=None, **options):
    with data.loader(size or len(data), shuffle=False, seed=0, epoch=0, **options) as loader:
        return loader.peek()


@pytest.fixture
def photos(feed, corpus):
    folder, _, pixels = corpus.pictures(6, sides=(16, 24))
    return feed.register(folder), pixels


@pytest.fixture
def numbers(feed, corpus):
    return feed.register(corpus.table(n=range(6), text=["a" * n for n in range(6)]))


def test_a_list_of_stages_gives_what_the_dict_does(photos):
    operations = [T.RandomResizedCrop(8), T.RandomHorizontalFlip(), T.Normalize(0.5, 0.5)]
    listed = batch_of(photos[0], transform=[T.On("image", *operations)])
    assert_array_equal(listed["image"], batch_of(photos[0], transform={"image": operations})["image"])


def test_a_shared_crop_and_then_an_operation_on_the_image_alone(photos):
    pairs = shardfeed.zip(image=photos[0], twin=photos[0])
    crop = T.On(("image", "twin"), T.RandomCrop(8))
    batch = batch_of(pairs, transform=[crop, T.On("image", lambda image: image.point(lambda level: 255 - level))])
    assert_array_equal(batch["image"], 255 - batch["twin"])
    assert_array_equal(batch["twin"], batch_of(pairs, transform=crop)["twin"])


def test_copies_differ_come_from_one_decode_and_are_normalized(photos):
    data, pixels = photos
    stages = [
        T.On("image", T.RandomCrop(12), to="global", copies=2),
        T.On("image", T.RandomCrop(4), lambda it: it, T.Normalize((0, 0, 0.5), 1), to="local", copies=8),
    ]
    batch = batch_of(data, transform=stages, fields=["global", "local"])
    assert list(batch) == ["global", "local"]
    assert (batch["global"].shape, batch["local"].shape) == ((6, 2, 3, 12, 12), (6, 8, 3, 4, 4))
    levels = np.rint((batch["local"] + np.array([0, 0, 0.5])[:, None, None]) * 255)
    for image, crops in zip(pixels * 2, [*batch["global"], *levels], strict=True):
        windows = np.lib.stride_tricks.sliding_window_view(image, crops.shape[1:]).reshape(-1, *crops.shape[1:])
        assert all((windows == crop).all((1, 2, 3)).any() for crop in crops)
    assert all(len({crop.tobytes() for crop in crops}) > 4 for crops in levels)


def test_copies_of_different_samples_are_padded_in_height_and_width(photos):
    data, pixels = photos
    batch = batch_of(data, transform=T.On("image", T.Normalize(0, 1), copies=2), pad_value={"image": -1})
    for row, image in enumerate(pixels):
        inside = batch.mask("image")[row]
        assert_allclose(batch["image"][row][..., inside], [image.reshape(3, -1) / 255] * 2, rtol=1e-6)
        assert (batch["image"][row][..., ~inside] == -1).all()


def test_two_stages_on_one_field_draw_apart(feed, corpus):
    path, images, _ = corpus.datums(64)
    batch = batch_of(feed.register(path), transform=[T.On("image", T.RandomHorizontalFlip())] * 2)
    assert 10 < (batch["image"] == images).all((1, 2, 3)).sum() < 54


def test_each_call_for_a_sample_has_the_next_seed(numbers):
    stages = [
        T.On("n", lambda _: random.random(), to="drawn", copies=2),
        T.Map(lambda _: {"last": random.random()}, "n"),
    ]
    batch = batch_of(numbers, transform=stages)
    expected = [[random.Random(seed + call).random() for call in range(3)] for seed in batch.seeds.tolist()]
    assert np.column_stack([batch["drawn"], batch["last"]]).tolist() == expected


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda image: image, lambda pixels: pixels),
        (np.asarray, lambda pixels: pixels),
        (lambda image: np.asarray(image).transpose(2, 0, 1), lambda pixels: pixels),
        (lambda image: image.getchannel(1), lambda pixels: pixels[1:2]),
        ([lambda image: image.size, sum], lambda pixels: sum(pixels.shape[1:])),
    ],
)
def test_an_image_may_come_back_in_any_form(photos, function, expected):
    data, pixels = photos
    assert_array_equal(batch_of(data[:1], transform={"image": function})["image"][0], expected(pixels[0]))


def test_a_function_may_decode_the_bytes_itself(photos):
    data, pixels = photos
    batch = batch_of(data[:1], decode=False, transform={"image": lambda file: Image.open(io.BytesIO(file))})
    assert_array_equal(batch["image"][0], pixels[0])


def test_a_function_that_writes_in_place_spoils_nothing(feed, corpus):
    path, images, _ = corpus.datums(4)
    batch = batch_of(feed.register(path), transform=T.On("image", lambda it: np.invert(it, out=it), to="new", copies=2))
    assert_array_equal(batch["image"], images)
    assert_array_equal(batch["new"], np.stack([~images] * 2, 1))


@pytest.mark.parametrize("transport", ["auto", "grpc"])
def test_padding_casts_and_label_rules_apply_to_what_a_map_returns(numbers, transport):
    def encode(sample):
        ids = list(sample["text"].encode())
        return {"input_ids": ids, "labels": ids, "text": sample["text"].upper(), "raw": bytes(sample["n"].item())}

    stages = [T.Map(encode), T.On("input_ids", T.Truncate(4))]
    options = {"pad_value": 7, "pad_side": "left", "dtype": {"input_ids": "int16"}, "transport": transport}
    batch = batch_of(numbers, transform=stages, **options)
    rows = [np.full(n, 97) for n in range(6)]
    assert_array_equal(
        batch["input_ids"], padded([row[:4] for row in rows], None, 7, True).astype("int16"), strict=True
    )
    assert_array_equal(batch["labels"], padded(rows, None, -100, True), strict=True)
    assert (batch["text"], batch["raw"]) == (["A" * n for n in range(6)], [bytes(n) for n in range(6)])


def test_no_boxes_and_a_whole_number_fit_the_first_samples_schema(numbers):
    def annotate(sample):
        n = int(sample["n"])
        return {"boxes": [[0.5, 1, 2, 3]] * (n % 3), "score": 0.5 if n < 2 else 1}

    batch = batch_of(numbers, transform=T.Map(annotate))
    assert batch.shapes["boxes"].tolist() == [[n % 3, 4] for n in range(6)]
    assert batch.mask("boxes").sum(1).tolist() == [0, 1, 2] * 2
    assert batch["score"].tolist() == [0.5, 0.5, 1, 1, 1, 1]


@pytest.mark.parametrize("transport", ["auto", "grpc"])
def test_large_outputs_may_share_a_buffer_and_lie_beside_small_ones(feed, corpus, transport):
    buffer = np.empty(20_100, np.uint8)

    def fill(sample):
        buffer[:] = n = int(sample["n"])
        if n % 50 == 7:
            raise KeyError(n)
        return {"half": n / 2, "large": buffer[: 20_001 + n % 99], "larger": buffer.astype("int16"), "text": str(n)}

    data = feed.register(corpus.table(n=range(200)))
    batch = batch_of(data, transform=T.Map(fill), on_error="mask", transport=transport)
    assert np.flatnonzero(~batch.valid).tolist() == [7, 57, 107, 157]
    for row, n in enumerate(batch["n"].tolist()):
        assert_array_equal(batch["large"][row], [n] * (20_001 + n % 99) + [0] * (98 - n % 99))
        assert ((batch["larger"][row] == n).all(), batch["half"][row], batch["text"][row]) == (True, n / 2, str(n))


def test_stages_run_on_every_source_of_a_mix(feed, corpus):
    views = [feed.register(corpus.table(n=range(start, start + 6))) for start in (0, 100)]
    batch = batch_of(shardfeed.mix(views, [1, 1]), transform=T.Map(lambda it: {"twice": 2 * it["n"]}))
    assert_array_equal(batch["twice"], 2 * (batch.ids + 100 * batch.sources))


@pytest.mark.parametrize(
    ("later", "message"),
    [
        ({"x": 0.5}, r"returned float64\[\] as 'x', but int64\[\] for the first sample"),
        ({"x": [1]}, r"returned int64\[1\] as 'x'"),
        ({"x": "1"}, "returned text as 'x'"),
        ({"x": None}, "returned a NoneType as 'x'"),
        ({"y": 1}, r"returned \['y'\], but \['x'\]"),
        ([1], "expected a dict"),
    ],
)
def test_a_later_sample_that_differs_is_an_error_and_no_bad_sample(numbers, later, message):
    with pytest.raises(ValueError, match=f"sample 4 .*{message}"):
        batch_of(numbers, transform=T.Map(lambda it: later if it["n"] == 4 else {"x": 1}), on_error="mask")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transform": [lambda sample: sample]}, "list of stages"),
        ({"transform": T.Map(dict, "picture")}, "expected some of the fields"),
        ({"transform": T.On("image", to=("a", "b"))}, "a different name for each"),
        ({"transform": T.On("image", T.Resize(4)), "fields": "label"}, "expected some of the fields"),
        ({"transform": [T.On("image", T.Normalize(0, 1)), T.On("image", T.Resize(4))]}, "put it last"),
        ({"transform": [T.On("image", copies=2), T.On("image", T.Resize(4))]}, "holds copies"),
        ({"transform": T.On("image", lambda it: np.zeros(random.randrange(99)), copies=9)}, "copies of 'image' have"),
        ({"transform": T.On(("image", "label"), lambda image, _: image)}, "a value for each"),
    ],
)
def test_stages_that_cannot_work_are_refused(photos, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        batch_of(photos[0], **options)


def test_packing_refuses_a_function(feed, corpus):
    data = feed.register(corpus.table(tokens=[[1, 2, 3]] * 4))
    with pytest.raises(ValueError, match="pack cannot go with a function"):
        data.loader(1, pack=4, transform={"tokens": np.flip})


def test_labels_that_a_mix_supplies_are_cut_with_the_tokens(feed, corpus):
    rows = [[1, 2, 3, 4]] * 4
    views = [feed.register(corpus.table(input_ids=rows, **more)) for more in ({}, {"labels": [[-100, 2, 3, 4]] * 4})]
    batch = batch_of(shardfeed.mix(views, [1, 1]), transform=[T.On("input_ids", T.Truncate(2))])
    assert batch["labels"].tolist() == [[-100 if source else 1, 2] for source in batch.sources]
