import gzip
import os
import pickle
import random
import tarfile

import msgpack
import numpy as np
import pytest

from shardfeed.errors import DataError, LimitError
from tests.formats.making import npy_bytes, picture, plain, png, sample, write_tar
from tests.formats.scanning import Bad, scan


def test_the_compressed_sample_is_unpacked_and_says_so():
    found = scan(sample("webdataset/sample.tgz"))
    labels = plain(found["cls"])
    assert found.keys == [str(key) for key in range(10, 100)]
    assert (labels[:10], sum(labels)) == ([0, 6, 9, 0, 1, 5, 9, 7, 3, 4], 392)
    assert {picture(image) for image in found["png"]} == {("PNG", "L", 28, 28)}
    assert any("unpacked" in note for note in found.notes)


def test_the_msgpack_sample():
    found = scan(sample("webdataset/mpdata.tar"))
    assert found.keys == [f"{key:06}" for key in range(100)]
    assert [msgpack.unpackb(each) for each in found["mp"][:2]] == [{"x": 0, "y": 0}, {"x": 1, "y": 1}]
    assert plain(scan(sample("webdataset/mpdata.tar"), parse=["mp"])["mp.y"])[:2] == [0, 1]


def test_the_sample_with_compressed_members():
    found = scan(sample("webdataset/compressed.tar"))
    assert found.keys == [f"compressed/000{key}" for key in (1, 2, 3)]
    assert found["txt.gz"] == ["hello\n", "world\n", "gzip\n"]


def test_what_the_library_writes(tmp_path):
    webdataset = pytest.importorskip("webdataset")
    rows = [
        {"__key__": f"k{i}", "png": png(i), "cls": i, "txt": f"é{i}", "json": {"n": i}, "npy": np.arange(i + 1)}
        for i in range(5)
    ]
    with open(tmp_path / "a.tar", "wb") as stream, webdataset.TarWriter(stream) as writer:
        for row in rows:
            writer.write(row)
    found = scan(tmp_path / "a.tar", parse=["json"])
    for name in ("png", "cls", "txt", "npy"):
        assert plain(found[name]) == plain(row[name] for row in rows)
    assert plain(found["json.n"]) == list(range(5))


@pytest.mark.parametrize("style", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT])
def test_names_become_keys_and_fields(tmp_path, style):
    long = "é" * 40 + "/" + "x" * 80
    names = [
        "a.b/c.D.bin",
        "a.b/._c.d.bin",
        "README",
        "__meta__/x.d.bin",
        f"{long}.d.bin",
        "../up.d.bin",
        "a.b/c.d.bin",
    ]
    found = scan(write_tar(tmp_path / "a.tar", [(name, bytes([i])) for i, name in enumerate(names)], style))
    assert found.keys == ["a.b/c", long, "../up", "a.b/c"]
    assert found.values == {"d.bin": [b"\0", b"\4", b"\5", b"\6"]}


def test_missing_and_damaged_members_are_bad_samples(tmp_path):
    fortran = np.asfortranarray(np.arange(6, dtype=">i2").reshape(2, 3))
    members = [("a.cls", b"x"), ("a.npy", npy_bytes(fortran)), ("a.txt", b"\xff")]
    members += [("b.cls", b" 7\n"), ("b.npy", npy_bytes([{}])), ("c.txt", b"")]
    found = scan(write_tar(tmp_path / "a.tar", members))
    assert plain(found["cls"]) == [None, 7, None]
    assert plain(found["npy"]) == [fortran.tolist(), None, None]
    assert plain(found["txt"]) == [None, None, ""]


def test_a_field_may_first_appear_late(tmp_path):
    members = [*((f"{i}.cls", b"1") for i in range(4100)), ("4099.txt", b"late")]
    assert plain(scan(write_tar(tmp_path / "a.tar", members, tarfile.GNU_FORMAT))["txt"]) == [None] * 4099 + ["late"]


def test_extensions_can_share_a_field_but_not_within_a_sample(tmp_path):
    path = write_tar(tmp_path / "a.tar", [("a.png", png(1)), ("b.jpg", png(2))])
    assert scan(path, rename={"png": "image", "jpg": "image"}).values == {"image": [png(1), png(2)]}
    both = write_tar(tmp_path / "b.tar", [("a.png", png(1)), ("a.jpg", png(2)), ("a.cls", b"1")])
    assert scan(both, rename={"png": "image", "jpg": "image"})["image"] == [Bad("the sample has several such members")]


def test_a_pickle_never_runs(tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = write_tar(tmp_path / "a.tar", [("a.pkl", pickle.dumps(Maker())), ("b.pkl", pickle.dumps(3))])
    assert scan(path)["pkl"][1] == pickle.dumps(3)
    assert plain(scan(path, parse=["pkl"])["pkl"]) == [None, 3]
    assert not (tmp_path / "ran").exists()


def test_a_tar_cut_at_any_block_or_with_a_hole_is_refused(tmp_path):
    whole = write_tar(tmp_path / "a.tar", [("a.cls", b"1"), ("b.cls", b"2")]).read_bytes()
    cuts = [whole[:end] for end in range(256, 4097, 256)]
    for data in (*cuts, whole[:2048] + bytes(512) + whole[2560:], gzip.compress(whole)[:-1]):
        (tmp_path / "a.tar").write_bytes(data)
        with pytest.raises(DataError, match=r"truncated|damaged"):
            scan(tmp_path / "a.tar")


def test_gzip_members_end_to_end_are_one_archive(tmp_path):
    whole = write_tar(tmp_path / "a.tar", [("a.bin", bytes(3 << 20)), ("b.bin", b"2")]).read_bytes()
    (tmp_path / "a.tgz").write_bytes(gzip.compress(whole[:2000]) + gzip.compress(whole[2000:]))
    assert scan(tmp_path / "a.tgz")["bin"] == [bytes(3 << 20), b"2"]


def test_a_member_that_inflates_past_the_limit_is_refused(tmp_path):
    with pytest.raises(LimitError, match="limit"):
        scan(write_tar(tmp_path / "a.tar", [("a.txt.gz", gzip.compress(bytes(1 << 20)) * 300)]))


def pairs(*keys):
    return [
        (f"{key}.{name}", data) for n, key in enumerate(keys) for name, data in (("jpg", png(n)), ("cls", b"%d" % n))
    ]


def whole(found):
    """The keys of a scan in which nothing is bad, and each image is still with its label."""
    assert list(found.fields) == ["jpg", "cls"]
    assert found["jpg"] == [png(label) for label in plain(found["cls"])]
    return found.keys


@pytest.mark.parametrize("stray", ["metadata.json", "notes.txt", "index.cls", "c.jpg.bak", "c.xml", "c.png", "x.tar"])
def test_a_stray_file_is_left_out_and_counted(tmp_path, stray):
    found = scan(write_tar(tmp_path / "a.tar", [*pairs("a", "b", "c"), (stray, b"1")]))
    assert whole(found) == ["a", "b", "c"]
    assert found.notes == [f"1 stray files in a.tar are left out, such as {stray}"]


@pytest.mark.parametrize(
    "keys",
    [["a", "b.v2", "c"], ["a", "a.v2", "c"], ["a.1", "b.2", "c.3.x"], [f"cat.{n}" for n in range(3)] + ["d", "e"]],
)
def test_a_dot_in_a_name_is_part_of_the_key(tmp_path, keys):
    assert whole(scan(write_tar(tmp_path / "a.tar", pairs(*keys)))) == keys


def test_numbered_names_are_keys_when_they_are_too_many_to_be_fields(tmp_path):
    members = [(f"{kind}.{n}.jpg", b"x") for kind in ("cat", "dog") for n in range(1030)]
    found = scan(write_tar(tmp_path / "a.tar", members, tarfile.GNU_FORMAT))
    assert (list(found.fields), len(found), found.keys[1030]) == (["jpg"], 2060, "dog.0")


def test_a_mask_that_some_samples_have_stays_a_field(tmp_path):
    names = ["a.png", "a.mask.png", "b.png", "b.mask.png", "c.png", "d.png", "e.png"]
    found = scan(write_tar(tmp_path / "a.tar", [(name, png(0)) for name in names]))
    assert (found.keys, list(found.fields)) == (list("abcde"), ["png", "mask.png"])


@pytest.mark.parametrize("order", [list, lambda members: sorted(members, key=lambda it: it[0], reverse=True)])
def test_a_repeated_key_is_two_samples(tmp_path, order):
    assert sorted(whole(scan(write_tar(tmp_path / "a.tar", order(pairs("a", "b", "b", "c")))))) == list("abbc")


@pytest.mark.parametrize("style", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_a_hard_link_is_its_target(tmp_path, style):
    long = "x" * 120
    (tmp_path / f"{long}.jpg").write_bytes(png(0))
    os.link(tmp_path / f"{long}.jpg", tmp_path / "b.jpg")
    with tarfile.open(tmp_path / "a.tar", "w", format=style) as archive:
        for key in (long, "b"):
            (tmp_path / f"{key}.cls").write_text("0")
            for name in (f"{key}.jpg", f"{key}.cls"):
                archive.add(tmp_path / name, name)
    assert whole(scan(tmp_path / "a.tar")) == [long, "b"]


def test_mixed_image_extensions_are_one_field_in_all_shards(tmp_path):
    members = pairs("a", "b", "c")
    members[0], members[2] = ("a.png", png(0)), ("b.JPEG", png(1))
    write_tar(tmp_path / "0.tar", members)
    write_tar(tmp_path / "1.tar", pairs("d"))
    assert whole(scan(tmp_path)) == list("abcd")


def test_whole_shards_may_differ_in_their_images_extension(tmp_path):
    for n, extension in enumerate(("png", "jpg", "webp")):
        write_tar(tmp_path / f"{extension}.tar", [(f"{n}.{extension}", png(n)), (f"{n}.cls", b"%d" % n)])
    found = scan(tmp_path)
    assert whole(found) == ["1", "0", "2"]
    assert found.notes == ["shards whose images have different extensions share a field: {'png': 'jpg', 'webp': 'jpg'}"]


def test_tars_of_images_alone_share_a_field_only_if_they_are_numbered_alike(tmp_path):
    for name in ("0.jpg", "1.png", "images.jpg", "masks.png"):
        write_tar((tmp_path / name).with_suffix(".tar"), [(name, png(len(name)))])
    assert scan(tmp_path / "?.tar").values == {"jpg": [png(5), png(5)]}
    with pytest.raises(DataError, match="rename="):
        scan(tmp_path / "*s.tar")


def test_images_that_one_shard_has_together_stay_apart_in_all(tmp_path):
    write_tar(tmp_path / "0.tar", [("a.jpg", png(0)), ("a.png", png(1))])
    write_tar(tmp_path / "1.tar", [("b.png", png(2))])
    assert scan(tmp_path)["png"] == [png(1), png(2)]


def test_a_tar_of_tars_is_named(tmp_path):
    inner = write_tar(tmp_path / "inner.tar", pairs("a")).read_bytes()
    path = write_tar(tmp_path / "a.tar", [("n01.tar", inner), ("n02.tar", inner)])
    with pytest.raises(DataError, match=r"tar of tars.*unpack it"):
        scan(path)
    assert scan(path, rename={"tar": "archive"})["archive"] == [inner] * 2


def test_any_names_and_damage_give_samples_or_a_data_error(tmp_path):
    rng = random.Random(0)
    ends = ["jpg", "png", "cls", "txt", "v2.jpg", "1.cls", "json", "npy", "txt.gz", "", "jpg.bak"]
    for _ in range(int(os.environ.get("FUZZ_ROUNDS", 60))):
        names = [
            f"{rng.choice(['a', 'b', 'c/d', './e', 'meta', ''])}.{rng.choice(ends)}" for _ in range(rng.randint(1, 9))
        ]
        data = bytearray(write_tar(tmp_path / "a.tar", [(name, b"1") for name in names]).read_bytes())
        if rng.random() < 0.3:
            data[rng.randrange(2048)] = rng.randrange(256)
        (tmp_path / "a.tar").write_bytes(data)
        try:
            assert len(scan(tmp_path / "a.tar")) <= len(names)
        except DataError as error:
            assert "cannot be read as" not in str(error), names


@pytest.mark.parametrize("style", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_many_small_members_are_listed_as_tarfile_lists_them(tmp_path, style):
    rng = random.Random(0)
    members = [(f"{n}.bin", rng.randbytes(rng.choice([0, 1, 512, 3000]))) for n in range(1500)]
    members[700] = ("x" * 200 + ".bin", b"long")
    members[900] = ("inner.bin", write_tar(tmp_path / "inner.tar", members[:3]).read_bytes())
    path = write_tar(tmp_path / "a.tar", members, style)
    found = scan(path)
    assert [(f"{key}.bin", data) for key, data in zip(found.keys, found["bin"], strict=True)] == members
    path.write_bytes(path.read_bytes().replace(b"300.bin", b"301.bin"))
    with pytest.raises(DataError, match="checksum is wrong"):
        scan(path)


@pytest.mark.parametrize(
    ("names", "fingerprint"),
    [
        ("a.png a.cls b.png b.cls", "88f6892ca73f6af5220cbb9d6879dd96"),
        ("README.md ./a.0.png ./a.1.png ./b.1.png ./b.0.png", "ffd1b99e7e010573baa42a8262287bed"),
        ("a.png b.png a.cls b.cls", "a2e854796128cb17cffa5aaba5e72615"),
        ("a.png a.txt b.png c.png", "01ba25c98d7c0c8a1368712e469593a8"),
    ],
)
def test_tars_that_were_always_read_rightly_keep_their_fingerprints(tmp_path, names, fingerprint):
    members = [(name, b"%d" % n) for n, name in enumerate(names.split())]
    assert scan(write_tar(tmp_path / "a.tar", members)).fingerprint == fingerprint


@pytest.mark.parametrize("counts", [{"cat": 30, "dog": 30}, {"cat": 30, "dog": 20}, {"cat": 9}])
@pytest.mark.parametrize("shuffled", [False, True])
def test_numbers_that_may_be_samples_or_fields_need_an_option(tmp_path, counts, shuffled):
    keys = [f"train/{kind}.{n}" for kind, count in counts.items() for n in range(count)]
    if shuffled:
        random.Random(0).shuffle(keys)
    path = write_tar(tmp_path / "a.tar", [(f"{key}.jpg", key.encode()) for key in keys])
    with pytest.raises(DataError, match="dotted='key'"):
        scan(path)
    found = scan(path, dotted="key")
    assert (sorted(found.keys), found.values) == (sorted(keys), {"jpg": [key.encode() for key in found.keys]})


def test_numbered_frames_are_fields_beside_a_label_or_when_that_is_said(tmp_path):
    frames = [(f"{clip}.{n}.jpg", b"x") for clip in "ab" for n in range(6)]
    assert scan(write_tar(tmp_path / "a.tar", frames), dotted="field").keys == ["a", "b"]
    assert scan(write_tar(tmp_path / "b.tar", sorted([*frames, ("a.cls", b"0"), ("b.cls", b"1")]))).keys == ["a", "b"]


@pytest.mark.parametrize("order", [list, lambda members: members[::2] + members[1::2]])
@pytest.mark.parametrize("added", [["a"], ["./a"], ["a", "b", "c", "a", "b", "c"]])
def test_a_member_that_is_added_again_replaces_the_earlier_one(tmp_path, order, added):
    updates = [(f"{key}.cls", b"%d" % (10 + n)) for n, key in enumerate(added)]
    found = scan(write_tar(tmp_path / "a.tar", [*order(pairs("a", "b", "c", "d")), *updates]))
    assert (found.keys, found["jpg"]) == (list("abcd"), [png(n) for n in range(4)])
    assert plain(found["cls"]) == ([10, 1, 2, 3] if len(added) == 1 else [13, 14, 15, 3])
