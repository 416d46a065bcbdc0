"""torchvision and HDF5 datasets, on one cluster whose workers can be killed."""

import itertools
import random

import numpy as np
import pytest
from PIL import Image

from shardfeed import transforms as T
from tests.support.cluster import ProcessCluster

torch = pytest.importorskip("torch")
torchvision = pytest.importorskip("torchvision")
h5py = pytest.importorskip("h5py")
tv_tensors = pytest.importorskip("torchvision.tv_tensors")
v2 = pytest.importorskip("torchvision.transforms.v2")

COUNT = 12
KINDS = ["classification", "detection", "hdf5"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("objects")
    with ProcessCluster(folder, roots=[folder]) as cluster:
        cluster.start(workers=0)
        for _ in range(2):
            cluster.add_worker("--allow-code", "--threads", 1)
        with cluster.connect() as cluster.feed:
            yield cluster


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    for i in range(COUNT):
        (path := folder / "photos" / "ab"[i % 2] / f"{i}.png").parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (24 + i, 32, 3), np.uint8)).save(path)
    with h5py.File(folder / "signals.h5", "w") as file:
        file["signals"], file["names"] = rng.normal(size=(COUNT, 40)), [f"n{i}" for i in range(COUNT)]
    to_float = v2.ToDtype(torch.float32, scale=True)

    class Detection(torch.utils.data.Dataset):
        paths = sorted(folder.glob("photos/*/*"))
        transforms = v2.Compose(
            [v2.RandomZoomOut(side_range=(1, 2)), v2.RandomHorizontalFlip(), v2.ColorJitter(0.4), to_float]
        )

        def __len__(self):
            return len(self.paths)

        def __getitem__(self, index):
            with Image.open(self.paths[index]) as file:
                image, count = tv_tensors.Image(file), index % 3
            boxes = torch.tensor([[2.0 + n, 3, 9, 7] for n in range(count)]).reshape(-1, 4)
            target = {
                "boxes": tv_tensors.BoundingBoxes(boxes, format="XYWH", canvas_size=image.shape[1:]),
                "masks": tv_tensors.Mask((image[:count] > 127).to(torch.uint8)),
                "labels": torch.arange(count),
                "image_id": index,
                "notes": [{"crowd": bool(n)} for n in range(count)],
            }
            return self.transforms(image, target)

    class Signals(torch.utils.data.Dataset):
        def __init__(self):
            self.file = h5py.File(folder / "signals.h5")
            self.signals = self.file["signals"]

        def __len__(self):
            return len(self.signals)

        def __getitem__(self, index):
            start = random.randrange(20)
            signal = self.signals[index, start : start + 20] + np.random.rand(20)
            return {"signal": signal, "name": self.file["names"][index].decode()}

    recipe = v2.Compose([v2.RandomResizedCrop(16), v2.RandAugment(), v2.ToImage(), to_float, v2.RandomErasing()])
    made = [torchvision.datasets.ImageFolder(folder / "photos", recipe), Detection(), signals := Signals()]
    with signals.file:
        yield dict(zip(KINDS, made, strict=True))


@pytest.fixture(scope="module")
def views(cluster, objects):
    return {kind: cluster.feed.from_dataset(each) for kind, each in objects.items()}


def exact(value):
    """Equal only for the same types and bits."""
    if isinstance(value, dict):
        return {key: exact(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value), [exact(each) for each in value]
    if isinstance(value, torch.Tensor | np.ndarray):
        details = [getattr(value, name, None) for name in ("format", "canvas_size", "clamping_mode")]
        return type(value), value.dtype, tuple(value.shape), np.asarray(value).tobytes(), details
    return type(value), value


def collate(samples):
    return [(sample_id, exact(sample)) for sample_id, sample in zip(samples.ids.tolist(), samples, strict=True)]


def read(view, epoch=0, **options):
    with view.loader(4, epoch=epoch, seed=5, **options) as loader:
        return list(loader)


@pytest.mark.parametrize("kind", KINDS)
def test_items_equal_the_users_code_by_hand_and_differ_between_epochs(views, objects, kind):
    epochs = [{}, {}]
    for epoch, items in enumerate(epochs):
        for samples in read(views[kind], epoch, collate_fn=lambda samples: samples):
            for index, seed, item in zip(samples.ids.tolist(), samples.seeds.tolist(), samples, strict=True):
                for set_seed in (random.seed, np.random.seed, torch.manual_seed):
                    set_seed(seed)
                items[index] = exact(item)
                assert items[index] == exact(objects[kind][index])
    assert sum(epochs[0][index] != epochs[1][index] for index in range(COUNT)) >= COUNT - 3


@pytest.mark.parametrize("kind", KINDS)
def test_shared_memory_and_grpc_give_the_same_bits(views, kind):
    shared, streamed = (read(views[kind], transport=transport) for transport in ("auto", "grpc"))
    assert exact(list(map(dict, shared))) == exact(list(map(dict, streamed)))
    assert read(views[kind], collate_fn=collate) == read(views[kind], collate_fn=collate, transport="grpc")


@pytest.mark.parametrize("kind", KINDS)
def test_a_resume_on_another_world_size_gives_the_same_bits(cluster, views, objects, kind):
    with views[kind].loader(4, epoch=1, collate_fn=collate) as loader:
        batches = iter(loader)
        next(batches)
        state, expected = loader.state_dict(), list(batches)
    again, ranks = cluster.feed.from_dataset(objects[kind]), []
    for rank in range(2):
        with again.loader(2, rank=rank, world_size=2, collate_fn=collate) as loader:
            loader.load_state_dict(state)
            ranks.append(list(loader))
    assert [first + second for first, second in zip(*ranks, strict=True)] == expected != []


def test_batches_hold_what_the_default_collate_would(views):
    view = views["classification"]
    collated = read(view, collate_fn=torch.utils.data.default_collate)
    for batch, (images, labels) in zip(read(view, framework="torch"), collated, strict=True):
        assert torch.equal(batch["0"], images)
        assert torch.equal(batch["1"], labels)
    assert view.classes == ["a", "b"]


def test_a_further_stage_gets_tensors_and_boxes_keep_their_format(views):
    [plain, *_], [shifted, *_] = (
        read(views["detection"], collate_fn=list, transform=transform)
        for transform in (None, [T.On("0", v2.Normalize([1.0] * 3, [1.0] * 3))])
    )
    assert exact([(tv_tensors.Image(image - 1), target) for image, target in plain]) == exact(shifted)
    with pytest.raises(ValueError, match=r"'1\.boxes'.*canvas size"):
        read(views["detection"], transform=[T.On(("0", "1.boxes"), v2.RandomHorizontalFlip())])


def test_killed_workers_change_no_bit(cluster, views):
    """The only worker that is left has been restarted, and so has lost the code."""
    expected = {kind: [read(views[kind], epoch, collate_fn=collate) for epoch in range(6)] for kind in KINDS}
    loaders = {kind: views[kind].loader(4, epoch=0, seed=5, collate_fn=collate) for kind in KINDS}
    streams = {kind: loader.stream() for kind, loader in loaders.items()}
    found = {kind: [next(stream)] for kind, stream in streams.items()}
    cluster.workers[0].restart()
    cluster.workers[1].kill()
    for kind, stream in streams.items():
        found[kind] += itertools.islice(stream, 17)
        assert found[kind] == list(itertools.chain(*expected[kind]))
    assert sum(loader.stats().failovers for loader in loaders.values()) > 0
