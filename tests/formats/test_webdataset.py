import gzip
import os
import pickle
import tarfile

import msgpack
import numpy as np
import pytest

from shardfeed.errors import DataError, LimitError
from tests.formats.making import npy_bytes, picture, plain, png, sample, write_tar
from tests.formats.scanning import scan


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
    with pytest.raises(DataError, match="twice"):
        scan(write_tar(tmp_path / "b.tar", [("a.png", png(1)), ("a.PNG", png(2))]))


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
