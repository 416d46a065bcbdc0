from collections import Counter

import pytest

from shardfeed.errors import AccessError, DataError
from tests.formats.making import picture, plain, png, sample, write_images, write_tar
from tests.formats.scanning import scan


def test_torchvisions_sample_folder():
    found = scan(sample("imagefolder-torchvision"))
    assert plain(found["label"]) == [0, 0, 0, 1, 1, 1, 1]
    assert found.fields["label"].classes == ["a", "b"]
    assert found.keys[2:4] == ["a/a3.png", "b/b1.png"]
    assert {picture(image) for image in found["image"]} == {("PNG", "RGB", 400, 640)}


def test_the_odd_images_are_twelve_samples():
    found = scan(sample("images-odd"))
    assert Counter(plain(found["label"])) == {0: 8, 1: 3, 2: 1}
    pictures = dict(zip(found.keys, map(picture, found["image"]), strict=True))
    assert pictures["misnamed/png.jpeg"] == ("PNG", "RGB", 426, 640)
    assert pictures["misnamed/pbm.jpeg"] == ("PPM", "1", 398, 640)
    assert pictures["logos/cmyk_pytorch.jpg"] == ("JPEG", "CMYK", 100, 100)
    assert pictures["spaces/cat gray.jpg"] == ("JPEG", "L", 360, 480)


def test_classes_sort_as_text_and_hidden_things_are_left_out(tmp_path):
    hidden = [".git/a.png", "84/._a.png", "__MACOSX/84/a.png", "84/.cache/a.png", "84/notes.txt"]
    found = scan(write_images(tmp_path, ["814/a.PNG", "84/b.png", "84/deep/a.png", "Z/a.png", "a/a.png", *hidden]))
    assert found.fields["label"].classes == ["814", "84", "Z", "a"]
    assert plain(found["label"]) == [0, 1, 1, 2, 3]
    assert found["image"] == [png(shade) for shade in range(5)]


def test_a_validation_folder_takes_the_training_classes(tmp_path):
    write_images(tmp_path, ["train/a/1.png", "train/b/1.png", "train/c/1.png", "val/a/1.png", "val/c/1.png"])
    classes = list(scan(tmp_path / "train").fields["label"].classes)
    assert plain(scan(tmp_path / "val", classes=classes)["label"]) == [0, 2]
    with pytest.raises(DataError, match=r"\['c'\], which are not among"):
        scan(tmp_path / "val", classes=["a", "b"])
    with pytest.raises(DataError, match="splits"):
        scan(tmp_path)


def test_a_flat_folder_has_no_labels(tmp_path):
    write_images(tmp_path, ["a.png", "b.png", "more/c.png"])
    with pytest.raises(DataError, match="labels=False"):
        scan(tmp_path)
    assert scan(tmp_path, labels=False).keys == ["a.png", "b.png", "more/c.png"]
    assert list(scan(tmp_path / "more").fields) == ["image"]


def test_empty_files_broken_links_and_loops(tmp_path):
    write_images(tmp_path, ["a/1.png"])
    (tmp_path / "a/2.png").touch()
    (tmp_path / "a/3.png").symlink_to("gone.png")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    (tmp_path / "b").mkdir()
    found = scan(tmp_path)
    assert [each.cause for each in found["image"][1:]] == ["the file is empty", "the file is missing"]
    assert found.fields["label"].classes == ["a", "b"]


def test_a_link_may_not_leave_the_roots(tmp_path):
    write_images(tmp_path, ["root/a/1.png", "secret.png"])
    (tmp_path / "root/a/2.png").symlink_to(tmp_path / "secret.png")
    with pytest.raises(AccessError):
        scan(tmp_path / "root", roots=[tmp_path / "root"])


def test_a_preview_does_not_hide_shards(tmp_path):
    write_tar(write_images(tmp_path, ["preview.png"]) / "0.tar", [("a.cls", b"1")])
    assert scan(tmp_path).format == "webdataset"
