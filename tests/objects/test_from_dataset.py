"""`from_dataset` on plain Python objects, alone and with the other features."""

import collections
import os
import random
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import shardfeed
from shardfeed import transforms as T
from tests.support.cluster import wait_until


@pytest.fixture
def adopt(feed, request):
    """Makes a dataset of a function from an index to an item, under a name that no other test has read."""

    class Made:
        def __init__(self, item, count):
            self.item, self.count = item, count

        def __len__(self):
            return self.count

        def __getitem__(self, index):
            return self.item(index)

    def adopt(item, count=12, name="", **options):
        return feed.from_dataset(Made(item, count), request.node.name + name, **options)

    return adopt


def epoch(data, batch_size=5, **options):
    with data.loader(batch_size, **{"shuffle": False, "epoch": 0} | options) as loader:
        return list(loader)


def items(data, **options):
    return [item for batch in epoch(data, collate_fn=list, **options) for item in batch]


def described(value):
    """Equal only for values of the same types, shapes and contents."""
    if isinstance(value, dict):
        return {key: described(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value).__name__, getattr(value, "_fields", None), [described(each) for each in value]
    if isinstance(value, Image.Image):
        return value.mode, value.size, value.tobytes(), value.getpalette()
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, value.tobytes()
    return type(value), value


def scenes():
    def scene(i):
        target = {"id": i, "boxes": np.full((i % 3, 4), i, np.float32), "labels": list(range(i % 3))}
        target["objects"] = [{"name": f"ü{n}", "outline": [[1.5] * n, [2]]} for n in range(i % 3)]
        if i % 6 == 3:
            del target["boxes"]
        return Image.new("RGB", (4 + i % 2, 3), (i, 1, 2)), target, f"caption {i}" * (i % 2), None if i % 2 else b"\0"

    return scene


@pytest.mark.parametrize("transport", ["auto", "grpc"])
def test_nested_ragged_and_empty_items_become_padded_fields(adopt, transport):
    scene = scenes()
    data = adopt(scene)
    assert list(data.fields) == ["0", "1.id", "1.boxes", "1.labels", "1.objects", "2", "3"]
    batch = epoch(data, 4, transport=transport)[0]
    assert batch["0"].shape == (4, 3, 3, 5)
    assert batch["0"][:, :, 0, 0].tolist() == [[i, 1, 2] for i in range(4)]
    assert batch["1.boxes"][:, :, 0].tolist() == [[0, 0], [1, 0], [2, 2], [0, 0]]
    assert batch.mask("1.labels").sum(1).tolist() == [0, 1, 2, 0]
    assert batch["1.objects"] == [scene(i)[1]["objects"] for i in range(4)]
    assert (batch["2"], batch["3"]) == (["", "caption 1", "", "caption 3"], [b"\0", None] * 2)
    assert epoch(data[::3], 4, transport=transport)[0]["1.boxes"].shape == (4, 0, 4)
    assert data[2]["1.objects"] == scene(2)[1]["objects"]


@pytest.mark.parametrize("options", [{}, {"transport": "grpc"}, {"transform": [T.Map(lambda it: {"2": it["2"]})]}])
def test_collate_fn_gets_items_as_they_were_given(adopt, options):
    scene = scenes()
    assert described(items(adopt(scene), **options)) == described([scene(i) for i in range(12)])


def test_items_for_collate_fn_need_not_be_alike(adopt):
    pair = collections.namedtuple("Pair", "left right")
    palette = Image.new("P", (2, 2), 1)
    palette.putpalette([0, 0, 0, 9, 8, 7])
    odd = [
        pair(1, (2.5, True)),
        {3: [], (1, 2): {}, "big": 2**70},
        [np.float16(2), np.array(["a", "bc"]), np.arange(6).reshape(2, 3).T, np.empty((0, 2), ">i2"), np.array(3)],
        (palette, Image.new("1", (9, 2), 1), Image.new("I;16", (2, 2), 999), Image.new("CMYK", (1, 1), (1, 2, 3, 4))),
        float("inf"),
    ]
    assert described(items(adopt(odd.__getitem__, len(odd)))) == described(odd)


def test_transforms_get_values_as_given_and_collate_fn_gets_their_results(adopt):
    stages = [
        T.On("0", lambda image: image.crop((0, 0, 2, 2))),
        T.On("1.labels", T.Truncate(1)),
        T.Map(lambda sample: {"names": len(sample["1.objects"])}),
    ]
    image, target, *_, names = items(adopt(scenes()), transform=stages)[5]
    assert (image.size, image.getpixel((1, 1)), target["labels"], names) == ((2, 2), (5, 1, 2), [0], 2)


def test_a_dataset_and_a_later_stage_draw_apart(adopt):
    data = adopt(lambda _: {"own": random.random()})
    [batch] = epoch(data, 12, transform=[T.Map(lambda _: {"later": random.random()})])
    assert len({*batch["own"], *batch["later"]}) == 24
    assert batch["own"].tolist() == epoch(data, 12)[0]["own"].tolist()


def test_splits_mixes_and_zips_read_each_object_with_its_own_code(adopt, feed, tmp_path):
    low, high = (adopt(lambda i, n=n: {"x": n + i, "label": i % 2}, name=str(n)) for n in (0, 100))
    train, held_out = low.split([0.5, 0.5], stratify="label")
    assert sorted([*train.column("x"), *held_out.column("x")]) == list(range(12))
    assert train.column("label").sum() == 3
    np.savez(tmp_path / "more.npz", x=np.arange(200, 212), label=np.zeros(12, int))
    [batch] = epoch(shardfeed.mix([low, high, feed.register(tmp_path / "more.npz")], [1, 1, 1]), 36)
    assert (batch["x"] == 100 * batch.sources + batch.ids).all()
    assert len(set(batch["x"])) == 36
    assert {item["x"] for item in items(shardfeed.mix([low, high], [1, 1]))} == {*range(12), *range(100, 112)}
    [batch] = epoch(shardfeed.zip(a=low, b=high).with_columns(more=np.arange(12)), 12)
    assert batch["a"].tolist() == (batch["b"] - 100).tolist() == batch["more"].tolist()
    assert items(low.rename(x="y"))[3] == {"y": 3, "label": 1}


def test_an_exception_is_a_bad_sample_with_the_users_traceback(adopt):
    def inverse(i):
        return {"x": 1 / (i % 5)}

    data = adopt(inverse)
    with pytest.raises(shardfeed.DataError, match=r'(?s)sample 0 .*return {"x": 1 / \(i % 5\)}.*ZeroDivisionError'):
        epoch(data)
    assert np.concatenate([it.valid for it in epoch(data, on_error="mask")]).tolist() == [i % 5 > 0 for i in range(12)]
    assert items(data, on_error="mask") == [inverse(i) for i in range(12) if i % 5]
    with pytest.raises(shardfeed.DataError, match="KeyError"):
        adopt({}.__getitem__, name="all bad")


@pytest.mark.parametrize(
    ("late", "complaint"),
    [({"x": 0.5}, r"item\['x'\] is float"), ({"x": 1, "y": 2}, r"item has \['y'\]"), ({}, r"item\['x'\] is missing")],
)
def test_an_item_unlike_the_first_ones_is_an_error_even_under_mask(adopt, late, complaint):
    data = adopt(lambda i: late if i == 4321 else {"x": i}, 5000)[4300:4340]
    with pytest.raises(ValueError, match=f"(?s)4321.*{complaint}|{complaint}.*4321"):
        epoch(data, 40, on_error="mask")
    assert items(data)[21] == late


def test_a_generator_of_its_own_is_found_when_the_loader_starts(adopt):
    data = adopt(lambda _: {"x": os.urandom(8)})
    with pytest.raises(ValueError, match=r"Made.*deterministic=False"):
        epoch(data)
    assert len(epoch(data, deterministic=False)) == 3


@pytest.mark.parametrize("kind", ["agrees", "differs", "draws"])
def test_getitems_is_used_only_where_it_gives_the_same_values(feed, tmp_path, kind):
    class Bulk:
        def __len__(self):
            return 3000

        def __getitem__(self, index):
            return index + (random.random() / 2 if kind == "draws" else 0.0)

        def __getitems__(self, indices):
            with (tmp_path / "asked").open("a") as file:
                file.write("." * len(indices))
            return [self[index] + (kind == "differs") for index in indices]

    data = feed.from_dataset(Bulk(), kind)
    values = np.concatenate([batch["value"] for batch in epoch(data, 500)])
    assert values.astype(int).tolist() == list(range(3000))
    assert values[:6].tolist() == [batch["value"][0] for batch in epoch(data[:6], 1)]
    assert ((tmp_path / "asked").stat().st_size > 2000) == (kind == "agrees")


def test_the_object_is_built_once_in_each_process_and_a_memory_map_is_not_copied(feed, tmp_path):
    class Mapped:
        def __init__(self):
            self.rows = np.load(tmp_path / "rows.npy", mmap_mode="r")

        def __setstate__(self, state):
            vars(self).update(state)
            with (tmp_path / "built").open("a") as file:
                print(os.getpid(), self.rows.filename, file=file)

        def __len__(self):
            return len(self.rows)

        def __getitem__(self, index):
            return {"row": self.rows[index], "index": index}

    np.save(tmp_path / "rows.npy", rows := np.arange(60).reshape(20, 3))
    data = feed.from_dataset(Mapped())
    assert np.array_equal(epoch(data, 20)[0]["row"], rows)
    assert [item["index"] for item in items(data)] == data.column("index").tolist() == list(range(20))
    built = (tmp_path / "built").read_text().splitlines()
    assert len(set(built)) == len(built) > 0
    assert all(line.endswith("rows.npy") for line in built)


SCRIPT = """
import json, sys, tempfile, numpy, shardfeed
class Noise:
    def __init__(self):
        self.names, self.scratch = set("abcdefgh"), tempfile.mktemp()
    def __len__(self):
        return 9
    def __getitem__(self, index):
        return numpy.random.rand()
with shardfeed.connect() as feed, feed.from_dataset(Noise(), version="1").loader(3) as loader:
    if sys.argv[1:]:
        loader.load_state_dict(json.loads(sys.argv[1]))
    for batch in loader:
        print(json.dumps(loader.state_dict()), batch["value"].tolist(), sep=";")
"""


def test_a_checkpoint_loads_in_the_next_run_of_a_script(feed):
    def run(*state):
        environment = os.environ | {"SHARDFEED_ADDRESS": feed.address, "SHARDFEED_TOKEN": feed.token}
        return subprocess.check_output([sys.executable, "-c", SCRIPT, *state], env=environment, text=True).splitlines()

    first, *rest = run()
    assert run(first.split(";")[0]) == rest != []


def test_another_version_refuses_the_checkpoint(adopt):
    old, new = (adopt(lambda i: i, version=version).loader(3) for version in ("1", "2"))
    with old, new, pytest.raises(shardfeed.ConflictError, match="fingerprint"):
        new.load_state_dict(old.state_dict())


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("bucket_by", lambda data: epoch(data, bucket_by="tokens")),
        ("max_tokens", lambda data: epoch(data, None, max_tokens=64)),
        ("pack", lambda data: epoch(data, pack=8)),
        ("lengths", lambda data: data.lengths("tokens")),
        ("save", lambda data: data[:3].save("object")),
        ("content", lambda data: data.split([0.5, 0.5], by="content")),
    ],
)
def test_what_cannot_work_is_refused_by_name(adopt, name, use):
    with pytest.raises(ValueError, match=f"{name}.*from_dataset"):
        use(adopt(lambda i: {"tokens": [1] * (i + 1)}))


def test_what_is_no_dataset_is_refused_with_the_reason(feed, adopt):
    with pytest.raises(TypeError, match=r"generator is an iterable dataset.*no positions"):
        feed.from_dataset(i for i in range(3))
    with pytest.raises(TypeError, match="use register"):
        feed.from_dataset("photos")
    with pytest.raises(ValueError, match="length of 0"):
        feed.from_dataset([])
    with pytest.raises(ValueError, match=r"item\['tags'\] is a set"):
        adopt(lambda i: {"tags": {i}})


def test_quick_items_that_draw_are_seeded_one_by_one(adopt):
    def item(i):
        return random.random(), np.random.rand() if i % 1000 == 999 else 0.0

    for samples in epoch(adopt(item, 3000), 500, collate_fn=lambda samples: samples):
        for index, seed, found in zip(samples.ids.tolist(), samples.seeds.tolist(), samples, strict=True):
            random.seed(seed)
            np.random.seed(seed)
            assert found == item(index)


def test_the_next_epoch_is_made_before_it_is_asked_for(adopt, tmp_path):
    def noting(name):
        def item(i):
            drawn = random.random()
            with (tmp_path / name).open("a") as file:
                file.write(f"{drawn}\n")
            return i, drawn

        return adopt(item)

    coming = {str(value) for value in epoch(noting("alone"), 4, epoch=1)[0]["1"].tolist()}
    with noting("ahead").loader(4, shuffle=False, epoch=0) as loader:
        assert len(list(loader)) == 3
        wait_until(lambda: coming <= set((tmp_path / "ahead").read_text().split()), "epoch 1 to be read ahead")


def test_a_batch_of_tuples_unpacks_into_its_values_and_is_still_a_mapping(adopt):
    batches = epoch(adopt(lambda i: (i, -i), 4), 2)
    assert [(x.tolist(), y.tolist()) for x, y in batches] == [([0, 1], [0, -1]), ([2, 3], [-2, -3])]
    first, *_ = batch = batches[0]
    assert first is batch["0"]
    assert list(batch) == list(dict(batch)) == [name for name, _ in batch.items()] == ["0", "1"]
    with pytest.raises(TypeError, match=r"'1\.id'.*collate_fn"):
        _image, _target = epoch(adopt(lambda i: (i, {"id": i}), name="nested"))[0]


@pytest.mark.skipif(sys.platform != "linux", reason="shared memory needs Linux")
def test_items_come_through_shared_memory_although_the_workers_first_lacked_the_code(adopt):
    with adopt(lambda index: 41 * index, 64).loader(1) as loader:
        assert len(list(loader)) == 64
        assert (bool(loader.stats().shared_bytes), loader.stats().streamed_bytes) == (True, 0)
