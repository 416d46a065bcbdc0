"""The demo's dataset: noisy pictures of ten patterns, sorted by class, in a Caffe LMDB."""

from __future__ import annotations

import tempfile
from contextlib import suppress
from pathlib import Path

import lmdb
import numpy as np

CLASSES = 10
SHAPE = (3, 16, 16)
_SAMPLES = 20_011  # a prime, so that neither ranks nor batches divide it
_NOISE = 48
_CONTRAST = 6


def patterns_lmdb(folder: Path) -> Path:
    """The LMDB in `folder`, written on first use."""
    path = folder / "patterns"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as draft:
            _write(Path(draft, path.name))
            with suppress(OSError):  # another demo was quicker
                Path(draft, path.name).rename(path)
    return path


def _write(path: Path) -> None:
    random = np.random.default_rng(0)
    patterns = 128 + _CONTRAST * random.standard_normal((CLASSES, *SHAPE))
    with lmdb.open(str(path), map_size=1 << 26) as environment, environment.begin(write=True) as transaction:
        for number in range(_SAMPLES):
            label = number * CLASSES // _SAMPLES
            pixels = random.normal(patterns[label], _NOISE).clip(0, 255).astype(np.uint8)
            transaction.put(b"%08d" % number, _datum(pixels.tobytes(), label), append=True)


def _datum(pixels: bytes, label: int) -> bytes:
    """Caffe's Datum message: channels, height, width, data and label. Only the data's length needs two bytes."""
    channels, height, width = SHAPE
    head = [0x08, channels, 0x10, height, 0x18, width, 0x22, len(pixels) & 0x7F | 0x80, len(pixels) >> 7]
    return bytes(head) + pixels + bytes([0x28, label])
