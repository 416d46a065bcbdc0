import json
import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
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
    write_images(tmp_path, ["root/a/1.png", "root/b/1.png", "secret.png"])
    (tmp_path / "root/a/2.png").symlink_to(tmp_path / "secret.png")
    with pytest.raises(AccessError):
        scan(tmp_path / "root", roots=[tmp_path / "root"])


def test_a_preview_does_not_hide_shards(tmp_path):
    write_tar(write_images(tmp_path, ["preview.png"]) / "0.tar", [("a.cls", b"1")])
    assert scan(tmp_path).format == "webdataset"


def test_images_are_known_by_their_bytes_and_the_rest_is_counted(tmp_path):
    write_images(tmp_path, ["a/1.jpe", "a/2.png", "b/3", "a/2.png.bak", "b/4.CR2"])
    (tmp_path / "b/5.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    found = scan(tmp_path)
    assert (found.keys, found["image"]) == (["a/1.jpe", "a/2.png", "b/3"], [png(0), png(1), png(2)])
    assert re.fullmatch(r"3 files .* left out: 1 \.bak, 1 \.cr2, 1 \.heic; convert HEIC.*", found.notes[0])
    assert scan(tmp_path / "b").keys == ["3"]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["photos/cat/0.png", "photos/dog/0.png"], "Register .*/photos"),
        (["images/0.png", "masks/0.png"], "Register .*/images"),
        (["train2017/0.png", "val2017/0.png"], "splits"),
        (["seg_pred/0.png", "seg_test/0.png", "seg_train/0.png"], "splits"),
        (["testA/0.png", "trainA/0.png"], "splits"),
        (["00000/00000.png", "01000/01000.png"], "shards"),
        (["part_0/a.png", "part_1/a.png"], "shards"),
    ],
)
def test_folders_that_are_no_classes_give_no_labels(tmp_path, names, cause):
    with pytest.raises(DataError, match=cause):
        scan(write_images(tmp_path, names))
    assert scan(tmp_path, labels=False).keys == names
    assert scan(tmp_path, classes=sorted({name.split("/")[0] for name in names})).keys == names


@pytest.mark.parametrize(
    "classes",
    [["car", "train"], ["invalid", "valid"], ["00000", "00001"], ["a", "b", "bullet_train", "c", "test_tube"]],
)
def test_classes_that_only_look_odd_are_classes(tmp_path, classes):
    assert (
        scan(write_images(tmp_path, [f"{name}/00000_00000.png" for name in classes])).fields["label"].classes == classes
    )


def test_numbered_classes_have_a_note_if_their_labels_differ(tmp_path):
    assert not scan(write_images(tmp_path, ["0/a.png", "1/a.png", "2/a.png"])).notes
    assert "the folder 2 has the label 3" in scan(write_images(tmp_path, ["10/a.png"])).notes[0]


def test_files_beside_most_images_are_fields(tmp_path):
    write_images(tmp_path, ["a/1.png", "a/2.v1.png", "b/1.png"])
    plain_folder = scan(tmp_path).fingerprint
    for name, text in {"a/1.txt": "é" * 400, "b/1.txt": "", "a/1.xml": "stray"}.items():
        (tmp_path / name).write_text(text)
    for number, stem in enumerate(["a/1", "a/2.v1", "b/1"]):
        (tmp_path / f"{stem}.png.json").write_text(json.dumps({"n": number}))
        np.save(tmp_path / f"{stem}.npy", [number])
    found = scan(tmp_path, parse=["json"])
    assert found["txt"] == ["é" * 400, None, ""]
    assert (plain(found["json.n"]), plain(found["npy"]), plain(found["label"])) == (
        [0, 1, 2],
        [[0], [1], [2]],
        [0, 0, 1],
    )
    assert "xml" not in found.fields
    assert found.notes[-1].endswith("left out: 1 .xml")
    assert scan(tmp_path, metadata=False).fingerprint == plain_folder


def test_img2datasets_folders_are_shards(tmp_path):
    for shard in ("00000", "00001"):
        write_images(tmp_path, [f"{shard}/{shard}0000.jpg"])
        (tmp_path / f"{shard}/{shard}0000.txt").write_text(shard)
        pq.write_table(pa.table({"status": ["success"]}), tmp_path / f"{shard}.parquet")
    assert scan(tmp_path).values == {"image": [png(0)] * 2, "txt": ["00000", "00001"]}


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl", "metadata.parquet"])
def test_metadata_gives_the_samples_and_their_fields(tmp_path, name):
    write_images(tmp_path, ["images/0.png", "images/1.png", "images/unlisted.png"])
    rows = [{"file_name": "./images/1.png", "label": 2}, {"file_name": "images/0.png", "label": 0}]
    if name.endswith("parquet"):
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / name)
    else:
        csv = ["file_name,label", *(f"{row['file_name']},{row['label']}" for row in rows)]
        (tmp_path / name).write_text("\n".join(csv if name.endswith("csv") else map(json.dumps, rows)))
    found = scan(tmp_path)
    assert (found.keys, found["image"]) == (["images/1.png", "images/0.png"], [png(1), png(0)])
    assert (list(found.fields), plain(found["label"])) == (["image", "label"], [2, 0])
    assert found.notes == [f"1 images are in no row of {name}, and are left out"]


def test_each_class_folder_may_have_metadata_but_splits_are_not_joined(tmp_path):
    for folder in ("set/cat", "set/dog", "splits/train", "splits/test"):
        write_images(tmp_path / folder, ["0.png", "1.png"])
        (tmp_path / folder / "metadata.csv").write_text(f"file_name,mask_file_name,text\n0.png,1.png,{folder}\n")
    found = scan(tmp_path / "set")
    assert (found["text"], found["mask"], plain(found["label"])) == (["set/cat", "set/dog"], [png(1)] * 2, [0, 1])
    with pytest.raises(DataError, match="holds the splits"):
        scan(tmp_path / "splits")


def test_metadata_may_not_name_a_file_outside_the_roots(tmp_path):
    write_images(tmp_path, ["root/0.png", "secret.png"])
    (tmp_path / "root/metadata.csv").write_text("file_name,n\n../secret.png,1\n")
    with pytest.raises(AccessError):
        scan(tmp_path / "root", roots=[tmp_path / "root"])


def test_upright_is_an_option_of_folders_and_tars(tmp_path):
    for path in (write_images(tmp_path / "in", ["0.png"]), write_tar(tmp_path / "a.tar", [("0.png", png(0))])):
        assert [it.upright for flag in (False, True) for it in scan(path, upright=flag).fields.values()] == [
            False,
            True,
        ]


def test_one_folder_that_only_wraps_the_images_is_no_class(tmp_path):
    found = scan(write_images(tmp_path, ["celeba/0.png", "celeba/1.png"]))
    assert (list(found.fields), len(found)) == (["image"], 2)
    assert "classes=['celeba']" in found.notes[0]


def test_a_folder_that_was_always_read_rightly_keeps_its_fingerprint(tmp_path):
    write_images(tmp_path, ["a/1.png", "a/z/1.png", "a/d.png/2.png", "b/1.png", "loose.png"])
    for name in ("a/1.txt", "README"):
        (tmp_path / name).write_text("x")
    for path in tmp_path.rglob("*.png"):  # Pillow's bytes may differ between versions
        if path.is_file():
            path.write_bytes(str(path.relative_to(tmp_path)).encode())
    assert scan(tmp_path).fingerprint == "846aa32a41d41204ddb4d4639795b083"


def test_captions_come_with_their_images_through_a_loader_that_resumes(feed, tmp_path):
    write_images(tmp_path, [f"{'ab'[n % 2]}/{n}.png" for n in range(6)])
    for n in range(6):
        (tmp_path / f"{'ab'[n % 2]}/{n}.txt").write_text(str(n))
    data = feed.register(tmp_path)

    def rows(batch):
        return list(zip(batch["image"][:, 0, 0, 0].tolist(), batch["label"].tolist(), batch["txt"], strict=True))

    with data.loader(2, shuffle=True) as loader:
        seen, state = rows(next(iter(loader))), loader.state_dict()
    with data.loader(2, shuffle=True) as loader:
        loader.load_state_dict(state)
        seen += [row for batch in loader for row in rows(batch)]
    assert sorted(seen) == [(n, n % 2, str(n)) for n in range(6)]


def test_images_with_metadata_are_upright_unless_that_is_turned_off(tmp_path):
    (write_images(tmp_path, ["a.png"]) / "metadata.csv").write_text("file_name,t\na.png,x\n")
    assert scan(tmp_path).fields["image"].upright
    assert not scan(tmp_path, upright=False).fields["image"].upright


def test_metadata_takes_the_options_that_its_errors_name(tmp_path):
    write_images(tmp_path, ["a.png"])
    (tmp_path / "metadata.csv").write_bytes("file_name,t,v\na.png,café,1.10\n".encode("cp1252"))
    with pytest.raises(DataError, match="encoding="):
        scan(tmp_path)
    found = scan(tmp_path, encoding="cp1252", as_text=["v"])
    assert (found["t"], found["v"]) == (["café"], ["1.10"])


def test_a_byte_order_mark_is_no_part_of_a_caption_or_a_label(tmp_path):
    captions = ["cap", "long " * 200, ""]
    for n, caption in enumerate(captions):
        (write_images(tmp_path, [f"{n}.png"]) / f"{n}.txt").write_text(caption, "utf-8-sig")
        (tmp_path / f"{n}.cls").write_text(str(n), "utf-8-sig")
    found = scan(tmp_path)
    assert (found["txt"], plain(found["cls"])) == (captions, [0, 1, 2])
