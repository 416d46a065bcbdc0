"""Writes small LMDBs with the `lmdb` library itself, and reads them back with it."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import lmdb
import numpy as np


def open_lmdb(path: Path, lib_version: int | None = None, **options: Any) -> lmdb.Environment:
    """`lib_version` picks LMDB 0.9's file format or 1.0's. Before its release 3, the library writes only the first."""
    if lib_version is not None and int(lmdb.__version__.partition(".")[0]) >= 3:
        options["lib_version"] = lib_version
    elif lib_version:
        import pytest

        pytest.skip(f"lmdb {lmdb.__version__} cannot write LMDB 1.0's format")
    return lmdb.open(str(path), **options)


def write_lmdb(path: Path, records: Mapping[Any, bytes] | Iterable[tuple[Any, bytes]], **options: Any) -> Path:
    """Writes keys (bytes, or anything with a `str`) and values. `options` go to `lmdb.open`, such as subdir=False."""
    with open_lmdb(path, map_size=1 << 34, sync=False, **options) as env, env.begin(write=True) as txn:
        for key, value in records.items() if isinstance(records, Mapping) else records:
            txn.put(key if isinstance(key, bytes) else str(key).encode(), value)
    return path


def read_lmdb(path: Path) -> dict[bytes, bytes]:
    """Every record, in the library's order."""
    with lmdb.open(str(path), readonly=True, lock=False, subdir=path.is_dir()) as env, env.begin() as txn:
        return dict(txn.cursor())


def write_plain(path: Path, rows: Iterable[np.ndarray], **options: Any) -> Path:
    """Each array's bytes under the keys 0, 1, 2, ... with no padding. Register it with dtype= and shape=."""
    return write_lmdb(path, enumerate(row.tobytes() for row in rows), **options)


def write_datums(path: Path, images: Iterable[np.ndarray | bytes], labels: Iterable[int], **options: Any) -> Path:
    """Caffe's layout, under the keys 00000000, 00000001, ..."""
    pairs = enumerate(zip(images, labels, strict=True))
    return write_lmdb(path, ((f"{n:08d}", datum(image, int(label))) for n, (image, label) in pairs), **options)


def datum(image: np.ndarray | bytes, label: int | None = None) -> bytes:
    """A Datum of a C x H x W array (float32 goes in `float_data`), or of an image file's bytes."""
    labelled = b"" if label is None else field(5, label)
    if isinstance(image, bytes):
        return field(4, image) + labelled + field(7, 1)
    dims = b"".join(field(number, size) for number, size in enumerate(image.shape, 1))
    if image.dtype == np.float32:
        return dims + labelled + b"".join(b"\x35" + struct.pack("<f", value) for value in image.flat)
    return dims + field(4, image.tobytes()) + labelled


def field(number: int, value: int | bytes) -> bytes:
    """One protobuf field: a varint, or bytes after their length."""
    if isinstance(value, bytes):
        return varint(number << 3 | 2) + varint(len(value)) + value
    return varint(number << 3) + varint(value)


def varint(value: int) -> bytes:
    value %= 2**64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)
