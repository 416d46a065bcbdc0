"""Writes small datasets, with each format's own library where that is light enough to need."""

from __future__ import annotations

import io
import struct
import tarfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
import pytest
from PIL import Image

SAMPLES = Path(__file__).parents[3] / "shared" / "samples"


def sample(name: str) -> Path:
    """A real file, or a skipped test."""
    if not (SAMPLES / name).exists():
        pytest.skip("the real sample files are not beside the repository")
    return SAMPLES / name


def png(shade: int) -> bytes:
    buffer = io.BytesIO()
    Image.new("L", (2, 3), shade).save(buffer, "PNG")
    return buffer.getvalue()


def picture(data: bytes) -> tuple[str | None, str, int, int]:
    """Its format, mode, height and width."""
    with Image.open(io.BytesIO(data)) as image:
        return image.format, image.mode, image.height, image.width


def write_images(root: Path, names: Iterable[str]) -> Path:
    for shade, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(png(shade))
    return root


def npy_bytes(array: Any) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def write_tar(path: Path, members: Iterable[tuple[str, bytes]], style: int = tarfile.PAX_FORMAT) -> Path:
    with tarfile.open(path, "w:gz" if path.suffix == ".tgz" else "w", format=style) as archive:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size, info.mtime = len(data), 1.5
            archive.addfile(info, io.BytesIO(data))
    return path


def write_megatron(prefix: Path, rows: Sequence[Sequence[int]], dtype: str, code: int, style: str = "megatron") -> Path:
    lengths = np.array([len(row) for row in rows], "<i4")
    offsets = (lengths.cumsum() - lengths).astype("<i8") * np.dtype(dtype).itemsize
    header, body = b"MMIDIDX\0\0" + struct.pack("<QBQ", 1, code, len(rows)), lengths.tobytes() + offsets.tobytes()
    if style != "fairseq":
        header += struct.pack("<Q", len(rows) + 1)
        body += np.arange(len(rows) + 1, dtype="<i8").tobytes() + bytes(len(rows) * (style == "multimodal"))
    Path(f"{prefix}.idx").write_bytes(header + body)
    Path(f"{prefix}.bin").write_bytes(b"".join(np.array(row, dtype).tobytes() for row in rows))
    return prefix


def write_llmc(path: Path, tokens: Any, magic: int = 20240520, version: int = 1) -> Path:
    path.write_bytes(np.array([magic, version, len(tokens), *[0] * 253], "<i4").tobytes() + tokens.tobytes())
    return path


def framed(records: Iterable[bytes]) -> bytes:
    """The bytes of a TFRecord file."""

    def checked(data: bytes) -> bytes:
        crc = google_crc32c.value(data)
        return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    return b"".join(checked(struct.pack("<Q", len(record))) + checked(record) for record in records)


def varint(value: int) -> bytes:
    value %= 2**64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def nested(number: int, *parts: bytes) -> bytes:
    """A length-delimited protobuf field."""
    return varint(number << 3 | 2) + varint(sum(map(len, parts))) + b"".join(parts)


def feature(values: Sequence[Any] | bytes) -> bytes:
    """A tf.train.Feature, or the bytes of one as they are."""
    if isinstance(values, bytes) or not values:
        return bytes(values)
    if isinstance(values[0], bytes):
        return nested(1, *(nested(1, value) for value in values))
    if isinstance(values[0], float):
        return nested(2, nested(1, np.array(values, "<f4").tobytes()))
    return nested(3, nested(1, *map(varint, values)))


def example(features: dict[str, Any], sequences: dict[str, Any] | None = None) -> bytes:
    """A tf.train.Example, or with `sequences` a SequenceExample."""

    def entry(name: str, *value: bytes) -> bytes:
        return nested(1, nested(1, name.encode()), nested(2, *value))

    context = nested(1, *(entry(name, feature(values)) for name, values in features.items()))
    lists = (entry(name, *(nested(1, feature(step)) for step in steps)) for name, steps in (sequences or {}).items())
    return context + (nested(2, *lists) if sequences else b"")


def plain(values: Iterable[Any]) -> list[Any]:
    """Scanned values with arrays as lists, and None for a bad sample."""
    return [
        None if isinstance(value, tuple) else value.tolist() if isinstance(value, np.ndarray) else value
        for value in values
    ]
