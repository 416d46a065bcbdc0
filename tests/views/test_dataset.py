"""`Dataset`, `mix` and `zip`, through a real cluster."""

from collections import Counter

import numpy as np
import pytest
from PIL import Image

import shardfeed
from shardfeed.errors import ConflictError
from tests.support.lmdbs import write_datums, write_lmdb, write_plain

IMAGES = np.random.default_rng(0).integers(256, size=(40, 3, 2, 4), dtype=np.uint8)
LABELS = np.arange(40) % 4


def read(view, field, **options):
    with view.loader(8, **options) as loader:
        return [row for batch in loader for row in batch[field].tolist()]


def ids(view):
    return [int(key) for key in view.sample_keys()]


@pytest.fixture(scope="module")
def data(feed, tmp_path_factory):
    return feed.register(write_datums(tmp_path_factory.mktemp("views") / "pictures", IMAGES, LABELS))


def test_a_dataset_describes_itself_and_gives_single_samples(data):
    assert (len(data), data.fields["image"].dtype, data.fields["image"].shape) == (40, "uint8", (3, 2, 4))
    assert (data[-1]["image"].tolist(), data[-1]["label"]) == (IMAGES[39].tolist(), 3)
    assert data.column("label").tolist() == LABELS.tolist()
    with pytest.raises(IndexError):
        data[40]
    with pytest.raises(ValueError, match=r"no field 'labels'.*'label'"):
        data.column("labels")


def test_a_view_of_a_view_reads_its_own_samples(data):
    view = data.select(data.column("label") < 2)[1::3]
    expected = np.flatnonzero(LABELS < 2)[1::3]
    assert read(view, "image", shuffle=False) == IMAGES[expected].tolist()
    batch = view.get([2, 0])
    assert (batch.positions.tolist(), batch.ids.tolist()) == ([2, 0], expected[[2, 0]].tolist())


def test_a_split_is_the_same_under_any_loader_seed(data):
    train, val = data.split([0.8, 0.2], stratify="label")
    assert Counter(val.column("label").tolist()) == dict.fromkeys(range(4), 2)
    assert sorted(ids(train) + ids(val)) == list(range(40))
    assert sorted(read(val, "image", seed=1)) == sorted(read(val, "image", seed=2)) == sorted(IMAGES[ids(val)].tolist())


def test_folds_keep_a_fields_groups_whole(data):
    assert sorted(tuple(set(held_out.column("label"))) for _, held_out in data.folds(4, group="label")) == [
        (label,) for label in range(4)
    ]


def test_a_saved_view_is_found_by_its_name(feed, data):
    view = data.split([30, 10])[1].select([3, 1])
    view.save("two pictures")
    found = feed.dataset("two pictures")
    assert (ids(found), found.fingerprint) == (ids(view), view.fingerprint)


def test_once_a_split_dataset_has_grown_a_split_must_say_by_what(feed, tmp_path):
    path = write_lmdb(tmp_path / "growing", dict.fromkeys(range(60), b"x"))
    before = [set(ids(side)) for side in feed.register(path).split([0.5, 0.5], by="key")]
    grown = feed.register(write_lmdb(path, dict.fromkeys(range(60, 100), b"y")))
    assert [set(ids(side)) - set(range(60, 100)) for side in grown.split([0.5, 0.5], by="key")] == before
    assert [len(side) for side in grown.split([0.5, 0.5], by="position")] == [50, 50]
    with pytest.raises(ConflictError, match="by="):
        grown.split([0.5, 0.5])


def test_images_and_masks_pair_by_file_name(feed, tmp_path):
    for folder, extension, shift in (("photos", "bmp", 0), ("masks", "png", 100)):
        (tmp_path / folder).mkdir()
        for n in range(5):
            Image.new("L", (2, 2), n + shift).save(tmp_path / folder / f"{n}.{extension}")
    photos, masks = feed.register(tmp_path / "photos"), feed.register(tmp_path / "masks")
    batch = shardfeed.zip(image=photos, mask=masks[::-1]).get([4, 1])
    assert (batch["image"][:, 0, 0, 0].tolist(), batch["mask"][:, 0, 0, 0].tolist()) == ([4, 1], [104, 101])
    with pytest.raises(ValueError, match="1 keys of image are not in mask"):
        shardfeed.zip(image=photos, mask=masks[1:])


def test_a_mix_by_tokens_gives_each_source_its_share_of_every_batch(feed, tmp_path):
    long = feed.register(write_plain(tmp_path / "long rows", np.full((10, 6), 70_000, np.int32)), dtype="int32")
    short = feed.register(write_plain(tmp_path / "short rows", np.full((7, 2), 5, np.uint16)), dtype="uint16")
    mixed = shardfeed.mix([long, short], [1, 1], by="tokens")
    assert len(mixed) == 40
    assert Counter(mixed.lengths("value").tolist()) == {6: 10, 2: 30}
    with mixed.loader(8) as loader:
        batches = list(loader)
    for batch in batches:
        assert Counter(batch["value"][batch.mask("value")].tolist()) == {70_000: 12, 5: 12}
    assert sorted(id for batch in batches for id in batch.ids[batch.sources == 0].tolist()) == list(range(10))
