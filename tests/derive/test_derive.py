import io
import os
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import shardfeed
from shardfeed import transforms as T
from tests.derive.counting import Counted, write_texts
from tests.support.corpus import digest


def encode(sample):
    return {"input_ids": np.frombuffer(sample["text"].encode(), np.uint8), "upper": sample["text"].upper()}


def texts(data):
    return [bytes(sample["input_ids"]).decode() for sample in data.__getitems__(range(len(data)))]


def test_derived_fields_are_bucketed_packed_split_mixed_saved_and_resumed(feed, corpus):
    words = [f"{number}" + "x" * (number % 9) for number in range(300)]
    parent = feed.register(corpus.table(text=words))
    data = parent.derive([T.Map(encode)], name="encoded-words")
    assert list(data.fields) == ["text", "input_ids", "upper"]
    assert (texts(data), data.column("upper").tolist()) == (words, [word.upper() for word in words])
    assert data.lengths("input_ids").tolist() == list(map(len, words))

    packed = np.concatenate(
        [it["input_ids"][it.mask("input_ids")] for it in data.loader(2, pack=32, fields="input_ids")]
    )
    assert sorted(packed.tobytes()) == sorted("".join(words).encode())
    for by in ("position", "key", "content"):
        assert texts(data.split([0.7, 0.3], by=by)[1]) == parent.split([0.7, 0.3], by=by)[1].column("text").tolist()

    other = feed.register(corpus.table(text=["other"] * 7))
    blend = shardfeed.mix([parent, other], [3, 1], by="samples").derive([T.Map(encode)])
    assert blend.fingerprint == shardfeed.mix([data, other.derive([T.Map(encode)])], [3, 1], by="samples").fingerprint
    loader = blend.loader(8, bucket_by="input_ids", epoch=0)
    next(iter(loader))
    state = loader.state_dict()
    blend.save("encoded-blend")
    resumed = feed.dataset("encoded-blend").loader(8, bucket_by="input_ids", transport="grpc")
    resumed.load_state_dict(state)
    assert list(map(digest, resumed)) == list(map(digest, blend.loader(8, bucket_by="input_ids", epoch=0)))[1:]

    shuffled = shardfeed.concat([parent[:80], other]).split([60, 27])[0]
    assert texts(shuffled.derive([T.Map(encode)])) == shuffled.column("text").tolist()

    again = data.derive([T.On("input_ids", T.Truncate(2), to="start")], name="encoded-words")
    assert feed.dataset("encoded-words").fingerprint == again.fingerprint
    assert again[123]["start"].tobytes() == b"12"
    with pytest.raises(shardfeed.ConflictError, match="another saved view"):
        parent.derive([T.Map(encode)], name="encoded-blend")


def test_only_what_is_new_or_changed_is_computed(feed, tmp_path):
    write_texts(tmp_path / "b.parquet", range(200))
    counted = Counted(tmp_path)
    first = counted.derive(feed.register(tmp_path / "*.parquet"))
    assert counted.calls() == set(range(200))
    assert counted.derive(feed.register(tmp_path / "*.parquet")).fingerprint == first.fingerprint
    assert counted.calls() == set()

    write_texts(tmp_path / "a.parquet", range(200, 270))
    grown = feed.register(tmp_path / "*.parquet")
    assert counted.derive(grown).column("made").tolist() == [2 * n for n in (*range(200, 270), *range(200))]
    assert counted.calls() == set(range(200, 270))
    counted.derive(grown.with_columns(unread=np.ones(270)))
    assert counted.calls() == set()
    assert counted.derive(grown[:9], factor=3).column("made").tolist() == [3 * n for n in range(200, 209)]
    assert counted.calls() == set(range(200, 209))


def test_images_are_stored_as_a_loader_would_make_them_or_as_files(feed, corpus):
    folder, files, _ = corpus.pictures(8)
    files[3].write_bytes(files[3].read_bytes()[:50])
    photos = feed.register(folder)

    def as_png(image):
        image.save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    small = photos.derive([T.On("image", T.Resize(6)), T.On("image", as_png, to="file")])
    assert (small.fields["image"].shape[0], small.fields["file"].kind) == (3, "image")
    expected = photos.get(range(8), transform={"image": [T.Resize(6)]}, on_error="mask")
    found = small.get(range(8), on_error="mask")
    assert found.valid.tolist() == [number != 3 for number in range(8)]
    for name in ("image", "file"):
        np.testing.assert_array_equal(found[name], expected["image"])
    assert small.get([0], transform={"image": [T.RandomCrop(4)]})["image"].shape == (1, 3, 4, 4)
    assert Image.open(io.BytesIO(small.get([0], decode=False)["file"][0])).format == "PNG"
    with pytest.raises(shardfeed.DataError, match=files[3].name):
        small[3]


def test_bad_samples_and_exceptions_shift_no_row(feed, corpus, caplog):
    missing, raising = {0, 5, *range(60, 130)}, {1, 31, 32, 199}
    parent = feed.register(corpus.table(n=[None if number in missing else number for number in range(200)]))

    def fragile(sample):
        return {"pair": [sample["n"], 1 // (int(sample["n"]) not in raising)]}

    data = parent.derive([T.Map(fragile)])
    assert f"{len(missing | raising)} of 200 samples are bad" in caplog.text
    assert data.fields["pair"].shape == (2,)
    batch = data.get(range(200), fields="pair", on_error="mask")
    assert batch["pair"][batch.valid, 0].tolist() == np.flatnonzero(batch.valid).tolist()
    assert set(np.flatnonzero(~batch.valid)) == missing | raising
    with pytest.raises(shardfeed.DataError, match=r"(?s):31.*in fragile.*ZeroDivisionError"):
        data.get([31], fields="pair")
    with pytest.raises(shardfeed.DataError, match="null"):
        data.get([100], fields="pair")


def test_what_cannot_be_stored_once_is_refused(feed, corpus):
    numbers, photos = feed.register(corpus.table(n=range(100))), feed.register(corpus.pictures(2)[0])
    for data, stage, message in [
        (photos, T.On("image", T.RandomHorizontalFlip()), "RandomHorizontalFlip is random"),
        (photos, T.On("image", T.Normalize([0.5], [0.5])), "Normalize"),
        (numbers, T.Map(lambda it: {"m": it["n"] + (random.random() < 0.2)}), "differs between two runs"),
        (numbers, T.Map(lambda _: {"m": np.random.default_rng().random()}), "differs between two runs"),
        (numbers, T.Map(lambda _: {"m": len(os.environ)}), "uses environ.*version="),
        (numbers, T.Map(lambda it: {"m": "text" if it["n"] == 90 else 1}), "for the first sample"),
        (numbers, T.On("n"), "no field"),
        (numbers[:0], T.Map(encode), "empty"),
    ]:
        with pytest.raises(ValueError, match=message):
            data.derive([stage])


def test_a_quick_function_of_text_gives_each_row_its_own_number(feed, corpus):
    words = ["é" * (number % 7) * (number > 3000) + "a" * (number % 5) for number in range(6000)]
    words[4444], words[5555] = "!", None
    reused = {}

    def measure(sample):
        reused["size"] = -1 if sample["text"] is None else len(sample["text"]) // (sample["text"] != "!")
        return reused

    batch = feed.register(corpus.table(text=words)).derive([T.Map(measure)]).get(range(6000), on_error="mask")
    assert np.flatnonzero(~batch.valid).tolist() == [4444]
    assert batch["size"][batch.valid].tolist() == [-1 if it is None else len(it) for it in words if it != "!"]


def test_a_dataset_object_needs_a_version_and_then_has_lengths(feed):
    class Ramps:
        def __len__(self):
            return 100

        def __getitem__(self, number):
            return {"ramp": np.arange(number % 7 + 1), "number": number}

    data, stages = feed.from_dataset(Ramps())[10:], [T.Map(lambda it: {"ramp": it["ramp"] + it["number"]})]
    with pytest.raises(ValueError, match=r"dataset object 'Ramps'.*version="):
        data.derive(stages)
    stored = data.derive(stages, version="1")
    assert stored.lengths("ramp").tolist() == [number % 7 + 1 for number in range(10, 100)]
    batch = next(iter(stored.loader(8, bucket_by="ramp")))
    assert batch["ramp"][:, 0].tolist() == batch["number"].tolist() == (batch.positions + 10).tolist()


def test_ranks_that_derive_at_once_get_one_result(feed, corpus):
    parent = feed.register(corpus.table(text=[f"rank {number}" for number in range(200)]))
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: parent.derive([T.Map(encode)], name="by-all-ranks"), range(3)))
    assert len({tuple(data.view.datasets) for data in (*results, feed.dataset("by-all-ranks"))}) == 1
