"""Writes the benchmarks' data, once."""

import shutil
import struct
import sys
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path

import google_crc32c
import lmdb
import numpy as np
from filelock import FileLock

from tests.support.lmdbs import field, varint

KEY = b"%08d"


def once(path: Path, write: Callable[[Path], object]) -> Path:
    """A folder that `write` has filled. One that was left half written is never taken for whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not path.exists():
            print(f"writing {path}", file=sys.stderr)
            partial = Path(f"{path}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            write(partial)
            partial.rename(path)
    return path


def write_lmdb(folder: Path, values: Iterable[bytes]) -> None:
    """Appends, as conversion tools do, and syncs: dirty pages cannot be dropped from the page cache."""
    records = ((KEY % number, value) for number, value in enumerate(values))
    with lmdb.open(str(folder), map_size=1 << 38, sync=False) as env:
        while group := list(islice(records, 2000)):
            with env.begin(write=True) as txn:
                txn.cursor().putmulti(group, append=True)
        env.sync(True)


def write_tfrecord(path: Path, samples: Iterable[tuple[bytes, int]]) -> None:
    """Examples with the features `data` and `label`."""

    def checked(data: bytes) -> bytes:
        crc = google_crc32c.value(data)
        return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)

    def feature(name: bytes, kind: int, value: bytes) -> bytes:
        return field(1, field(1, name) + field(2, field(kind, field(1, value))))

    with path.open("wb") as file:
        for data, label in samples:
            example = field(1, feature(b"data", 1, data) + feature(b"label", 3, varint(label)))
            file.write(checked(struct.pack("<Q", len(example))) + checked(example))


def write_megatron(prefix: Path, lengths: np.ndarray, tokens: np.ndarray | None = None) -> None:
    """Sequences of uint16. With no `tokens` they are all zeros, in a sparse file."""
    count, ends = len(lengths), 2 * np.cumsum(lengths, dtype="<i8")
    with prefix.with_suffix(".idx").open("wb") as index:
        index.write(b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, count, count + 1))
        for array in (lengths.astype("<i4"), ends - 2 * lengths, np.arange(count + 1, dtype="<i8")):
            index.write(array.tobytes())
    with prefix.with_suffix(".bin").open("wb") as data:
        if tokens is not None:
            data.write(tokens.astype("<u2").tobytes())
        data.truncate(int(ends[-1]))
