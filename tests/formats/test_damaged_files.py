"""Whatever is done to a file, a scan gives samples or one of our own errors, in bounded memory."""

import contextlib
import gzip
import os
import random
import tracemalloc

import numpy as np
import pytest

from shardfeed.errors import ShardfeedError
from tests.formats import making
from tests.formats.scanning import scan

ROUNDS = int(os.environ.get("DAMAGE_ROUNDS", "40"))
MEMBERS = [
    member
    for key in "ab"
    for member in (
        (f"{key * 120}.cls", b"1"),
        (f"{key * 120}.npy", making.npy_bytes([1, 2])),
        (f"{key * 120}.txt.gz", gzip.compress(b"text", mtime=0)),
    )
]
EXAMPLES = [making.example({"i": [i, -i], "f": [0.5], "b": [b"x"]}, {"s": [[i], [2]]}) for i in range(40)]
STRUCTURED = np.zeros(3, [("a", ">i4", 2), ("b", "U2"), ("c", "f4")])


def write_table(path):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    table = pa.table({"n": [1, None, 3], "t": ["a", "bc", ""], "l": [[1], [], [2, 3]], "j": [["a"], None, []]})
    if path.suffix == ".parquet":
        pq.write_table(table, path)
        return
    with (pa.ipc.new_stream if path.suffix == ".arrow" else pa.ipc.new_file)(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=2)


def write_list(path):
    making.write_images(path.parent, ["a.png", "b c.png"])
    path.write_text("a.png 1\nb c.png 2\n")


def write_pair(path):
    making.write_megatron(path.with_suffix(""), [[1, 2], [3]], "uint16", 8)


WRITERS = {
    "a.tar": lambda path: making.write_tar(path, MEMBERS),
    "a.tgz": lambda path: making.write_tar(path, MEMBERS),
    "a.npy": lambda path: np.save(path, STRUCTURED),
    "a.npz": lambda path: np.savez(path, x=np.eye(3, order="F"), y=STRUCTURED),
    "compressed.npz": lambda path: np.savez_compressed(path, x=np.eye(3)),
    "a.idx": write_pair,
    "a.bin": write_pair,
    "llmc.bin": lambda path: making.write_llmc(path, np.arange(600, dtype="<u2")),
    "a.tfrecord": lambda path: path.write_bytes(making.framed(EXAMPLES)),
    "gzip.tfrecord": lambda path: path.write_bytes(gzip.compress(making.framed(EXAMPLES), mtime=0)),
    "a.arrow": write_table,
    "a.feather": write_table,
    "a.parquet": write_table,
    "a.txt": write_list,
}


def damaged(data, chance):
    data = bytearray(data)
    used = len(data.rstrip(b"\0"))
    for _ in range(chance.choice([1, 1, 2, 5])):
        at = chance.randrange(used)
        patch = chance.choice([chance.randbytes(1), chance.randbytes(4), b"\xff\xff\xff\x7f", b"\xff" * 8, b"\0", b"9"])
        data[at : at + chance.choice([len(patch)] * 8 + [0, 9])] = patch
    return bytes(data)


def survives(path, versions):
    options = {"length": 8} if path.name == "llmc.bin" else {}
    assert len(scan(path, **options))
    tracemalloc.start()
    try:
        for data in versions:
            path.write_bytes(data)
            with contextlib.suppress(ShardfeedError):
                try:
                    scan(path, **options)
                except ValueError as error:  # without its magic number, a .bin is bare tokens
                    if "flat file of tokens" not in str(error):
                        raise
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", WRITERS)
def test_damage_gives_only_our_own_errors(tmp_path, name):
    WRITERS[name](tmp_path / name)
    whole, chance = (tmp_path / name).read_bytes(), random.Random(name)
    survives(tmp_path / name, (damaged(whole, chance) for _ in range(ROUNDS)))


def test_damage_under_a_sound_checksum(tmp_path):
    WRITERS["a.tfrecord"](tmp_path / "a.tfrecord")
    chance = random.Random(0)
    versions = (
        [damaged(each, chance) if chance.random() < 0.3 else each for each in EXAMPLES * 2] for _ in range(ROUNDS)
    )
    survives(tmp_path / "a.tfrecord", map(making.framed, versions))


@pytest.mark.parametrize("name", [name for name in WRITERS if name not in ("a.txt", "a.tfrecord")])
def test_truncation_is_refused(tmp_path, name):
    WRITERS[name](tmp_path / name)
    whole = (tmp_path / name).read_bytes()
    used = len(whole.rstrip(b"\0")) if name == "a.tar" else len(whole)
    for end in {0, used - 1, max(used - 8, 0), *random.Random(name).choices(range(4, used), k=ROUNDS // 3)}:
        (tmp_path / name).write_bytes(whole[:end])
        with pytest.raises(ShardfeedError):
            scan(tmp_path / name, **({"length": 8} if name == "llmc.bin" else {}))
