"""What is said when a function fails, and nulls, on which it must not."""

import pytest

import shardfeed
from shardfeed import transforms as T
from shardfeed.errors import AccessError, DataError
from shardfeed.v1.transform_pb2 import Function
from shardfeed_services.worker.transforms.plugins.functions import FunctionCall, Functions
from tests.functions.test_stages import batch_of


@pytest.mark.parametrize("first", [None, "first"])
def test_a_map_that_returns_its_whole_sample_keeps_nulls(feed, corpus, first):
    texts = [first, "", *(None if n in (3, 250) else f"é{n}" for n in range(2, 300))]
    data = feed.register(corpus.table(n=range(300), text=texts))
    stage = T.Map(lambda sample: {**sample, "n": sample["n"] + 1})
    assert batch_of(data, transform=stage)["text"] == batch_of(data, transform=[stage] * 2)["text"] == texts
    assert batch_of(data.derive([stage]))["text"] == texts
    picky = T.Map(lambda sample: {**sample, "n": 1 // (int(sample["n"]) - 2)})
    batch = batch_of(data.derive([picky]), on_error="mask")
    assert [text for text, valid in zip(batch["text"], batch.valid, strict=True) if valid] == texts[:2] + texts[3:]


def test_an_exception_blames_no_field_and_names_its_sample_once(feed, corpus):
    data = feed.register(corpus.table(text=["a", ""]))
    stage = T.Map(lambda sample: {"x": 1 / len(sample["text"])})
    for view, transform in ((data, stage), (data.derive([stage]), None)):
        with pytest.raises(DataError, match=r"^sample 1 \(key [^)]*\) is bad: <lambda> raised an exception"):
            batch_of(view, transform=transform)


def test_code_that_cannot_be_rebuilt_blames_no_sample(feed, corpus):
    class Broken:
        def __call__(self, n):
            return n

        def __reduce__(self):
            return int, ("x",)

    with pytest.raises(ValueError, match=r"^Broken cannot be unpickled"):
        feed.register(corpus.table(n=[1])).loader(1, transform={"n": Broken()})


def test_code_on_a_worker_cannot_start_clusters_of_its_own(feed, corpus):
    with pytest.raises(DataError, match=r"local\(\) was called inside a worker"):
        feed.register(corpus.table(n=[1])).loader(1, transform={"n": lambda _: shardfeed.local()})


def test_a_list_of_crops_points_to_copies(feed, corpus):
    photos = feed.register(corpus.pictures(2)[0])
    with pytest.raises(ValueError, match="copies="):
        photos.loader(2, transform={"image": lambda image: [image.resize((n, n)) for n in (4, 2)]})
    with pytest.raises(ValueError, match="copies="):
        photos.loader(2, transform={"image": [lambda image: [image.resize((4, 4))] * 2, T.Normalize([0.5] * 3, 0.5)]})


def test_only_a_function_is_offered_a_plugin_in_place_of_allowing_code():
    for function, way in ((Function(), "with Plugin$"), (Function(items={}), "register the data's files$")):
        with pytest.raises(AccessError, match=f"--allow-code, or .*{way}"):
            FunctionCall(function, [], Functions(allowed=False), is_map=True)
