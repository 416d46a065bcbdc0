"""The file itself: its tree, its keys, and what is wrong with it."""

import os
import pickle
import random
import tracemalloc
from contextlib import suppress

import lmdb
import msgpack
import numpy as np
import pytest

from shardfeed.errors import DataError
from tests.formats.scanning import scan
from tests.support.lmdbs import datum, field, open_lmdb, read_lmdb, write_lmdb, write_plain

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(80))


@pytest.mark.parametrize("version", [0, 1])
@pytest.mark.parametrize("subdir", [True, False])
def test_every_record_is_what_lmdb_returns_after_rewrites_and_deletions(tmp_path, version, subdir):
    rng, path = random.Random(0), tmp_path / "db"
    keys = [rng.randbytes(rng.choice([3, 8, 250])).hex().encode() + b"x" * (n % 2) for n in range(900)]
    for batch in (keys, keys[::3]):
        sizes = rng.choices([0, 1, 17, 2030, 4080, 4081, 9000], k=len(batch))
        write_lmdb(path, zip(batch, map(rng.randbytes, sizes), strict=True), subdir=subdir, lib_version=version)
    with lmdb.open(str(path), subdir=subdir) as env, env.begin(write=True) as txn:
        for key in keys[::7]:
            txn.delete(key)
        assert env.stat()["depth"] >= 3
    scanned, expected = scan(path), read_lmdb(path)
    assert scanned.keys == [key.decode() for key in expected]
    assert scanned["value"] == list(expected.values())


def test_keys_of_digits_come_in_numeric_order_with_no_sample_for_a_hole(tmp_path):
    numbers = [n for n in range(20_000) if n % 7 != 2] + [99_999, 100_000, 10**17]
    for name, key in {"bare": "{}", "outgrown": "{:05d}", "stem": "row-{}"}.items():
        path = write_lmdb(tmp_path / name, {key.format(n): n.to_bytes(8, "little") for n in numbers})
        assert np.array(scan(path, dtype="int64", shape=())["value"]).tolist() == numbers


@pytest.mark.parametrize("key", ["__len__", "__keys__", "length", "metadata", "nextid", "total_number", "shape"])
def test_a_bookkeeping_key_is_no_sample(tmp_path, key):
    scanned = scan(write_lmdb(tmp_path / "db", dict.fromkeys(range(12), b"ab") | {key: b"12"}), dtype="uint8")
    assert scanned.keys == [str(n) for n in range(12)]
    assert key in scanned.notes[0]


def test_a_sample_may_be_called_what_bookkeeping_is_called(tmp_path):
    assert scan(write_lmdb(tmp_path / "images", {"001": PNG, "002": PNG, "length": PNG})).keys[-1] == "length"
    words = write_lmdb(tmp_path / "words", {"height": b"\1\2", "length": b"\3\4", "__len__": b"\2"})
    assert scan(words).keys == ["height", "length"]


def test_skip_keys_says_exactly_which_keys_are_no_samples(tmp_path):
    path = write_lmdb(tmp_path / "db", {"0": b"a", "1": b"b", "length": b"c", "v2.info": b"d"})
    assert scan(path, skip_keys=["v2.info"]).keys == ["0", "1", "length"]


@pytest.mark.parametrize("version", [0, 1])
def test_a_sub_database_is_chosen_by_name_unless_it_is_the_only_one(tmp_path, version):
    def add(name, values):
        with open_lmdb(tmp_path, max_dbs=2, lib_version=version) as env:
            database = env.open_db(name)
            with env.begin(database, write=True) as txn:
                for n, value in enumerate(values):
                    txn.put(b"%d" % n, value)

    add(b"train", [b"a", b"b", b"c"])
    assert scan(tmp_path)["value"] == [b"a", b"b", b"c"]
    add(b"val", [b"z"])
    assert scan(tmp_path, database="val")["value"] == [b"z"]
    for options in ({}, {"database": "test"}):
        with pytest.raises(DataError, match=r"database= as one of \['train', 'val'\]"):
            scan(tmp_path, **options)


def test_several_values_under_one_key_are_refused(tmp_path):
    with lmdb.open(str(tmp_path), max_dbs=1) as env:
        database = env.open_db(b"tags", dupsort=True)
        with env.begin(database, write=True) as txn:
            txn.put(b"0", b"a")
    with pytest.raises(DataError, match="dupsort"):
        scan(tmp_path)


def test_a_folder_of_environments_is_one_dataset_in_natural_order(tmp_path):
    write_lmdb(tmp_path / "part10.lmdb", {0: b"c"}, subdir=False)
    write_lmdb(tmp_path / "part2", {0: b"a", 1: b"b"})
    assert scan(tmp_path)["value"] == scan(tmp_path, "lmdb")["value"] == [b"a", b"b", b"c"]


def test_a_scan_writes_nothing_and_works_while_this_process_has_the_file_open(tmp_path):
    path = write_lmdb(tmp_path / "db", {0: b"a"})
    (path / "lock.mdb").unlink()
    before = os.stat(path).st_mtime_ns, os.stat(path / "data.mdb").st_mtime_ns
    with lmdb.open(str(path), readonly=True, lock=False):
        assert scan(path)["value"] == scan(path / "data.mdb")["value"] == [b"a"]
    assert os.listdir(path) == ["data.mdb"]
    assert (os.stat(path).st_mtime_ns, os.stat(path / "data.mdb").st_mtime_ns) == before


@pytest.mark.parametrize("version", [0, 1])
def test_a_file_may_end_before_its_last_pages_only_if_they_are_free(tmp_path, version):
    path, rng = tmp_path / "db", random.Random(0)
    with open_lmdb(path, map_size=1 << 24, sync=False, lib_version=version) as env:
        for first in range(0, 30, 5):
            with env.begin(write=True) as txn:
                for number in range(first, first + 6):
                    txn.put(b"%08d" % number, rng.randbytes(9000))
                txn.delete(b"%08d" % number)
        page = env.stat()["psize"]
        stated = (env.info()["last_pgno"] + 1) * page
    expected, size = list(read_lmdb(path).values()), (path / "data.mdb").stat().st_size
    assert size < stated
    assert scan(path)["value"] == expected
    for cut in (1, page, 5 * page, size // 2):
        os.truncate(path / "data.mdb", size - cut)
        with pytest.raises(DataError, match="is truncated"):
            scan(path)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: data[:-4096], "truncated"),
        (lambda data: data[:100], "truncated"),
        (lambda data: data[:-8192] + bytes(8192), "damaged"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (lambda data: b"something else" * 999, "not an LMDB"),
        (lambda data: data[4:], "32-bit"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_with_its_cause(tmp_path, damage, message):
    file = write_plain(tmp_path / "db", np.ones((50, 3000), np.uint8)) / "data.mdb"
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(DataError, match=f"data.mdb.*{message}"):
        scan(file.parent)


@pytest.mark.parametrize("records", [{}, {"__len__": b"0"}])
def test_a_database_with_no_samples_is_refused(tmp_path, records):
    with pytest.raises(DataError, match="holds no samples"):
        scan(write_lmdb(tmp_path / "db", records))


VALUES = {
    "raw": lambda n: datum(np.full((1, 3, 4), n, np.uint8), n),
    "float": lambda n: datum(np.full((1, 1, 4), n, np.float32), n),
    "large": lambda n: datum(PNG * 30, n),
    "caffe2": lambda n: field(1, field(2, 4) + field(6, PNG)) + field(1, field(2, 2) + field(4, bytes([n]))),
    "pickle": lambda n: pickle.dumps({"x": np.arange(n % 3 + 1.0), "name": "a", "y": [n, 2]}),
    "msgpack": lambda n: msgpack.packb([PNG, n]),
    "ocr": lambda n: PNG,
}


@pytest.mark.parametrize("layout", VALUES)
def test_random_damage_gives_samples_or_a_data_error_in_bounded_memory(tmp_path, layout):
    keys = [f"{('image', 'label')[n % 2]}-{n // 2:09d}" if layout == "ocr" else n for n in range(40)]
    path = write_lmdb(tmp_path / "db", {key: VALUES[layout](n) for n, key in enumerate(keys)}, subdir=False)
    sound, rng = np.fromfile(path, np.uint8), np.random.default_rng(0)
    assert len(scan(path)) == (20 if layout == "ocr" else 40)
    used = np.flatnonzero(sound)
    headers = used[used % 4096 < 150]
    tracemalloc.start()
    try:
        for attempt in range(30):
            data, places = sound.copy(), rng.choice(headers if attempt % 2 else used, rng.choice([1, 3, 20]))
            data[places + rng.integers(-1, 1, len(places))] = rng.choice([0, 1, 127, 128, 255, 53], len(places))
            data.tofile(path)
            with suppress(DataError):
                assert len(scan(path, layout=layout if layout in ("pickle", "msgpack") else None)) <= 40
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()
