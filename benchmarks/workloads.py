"""The four workloads. A sample is a function of its id and tells that id, so anyone's batch can be checked."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks import files, photos
from tests.support.lmdbs import field

MAX_LENGTH = 1024
CLASSES = 100
SIDE = 224
TFRECORD_FILES = 16
# Samples at scale 1, the batch size, and the shape of a delivered image.
_SIZES = {
    "tokens": (500_000, 256, ()),
    "small": (500_000, 256, (3, 32, 32)),
    "large": (10_000, 64, (3, SIDE, SIDE)),
    "jpeg": (5_000, 64, (3, SIDE, SIDE)),
}
NAMES = list(_SIZES)


@dataclass(frozen=True)
class Crop:
    """The arguments of the random resized crop and the flip."""

    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    flip: float = 0.5


# With these the same operations have one right answer: the whole picture, mirrored.
PINNED = Crop((1.0, 1.0), (photos.WIDTH / photos.HEIGHT,) * 2, 1.0)


@dataclass(frozen=True)
class Workload:
    name: str
    count: int
    batch_size: int
    shape: tuple[int, ...]
    root: Path
    crop: Crop = Crop()

    @classmethod
    def named(cls, name: str, scale: float, root: Path) -> Workload:
        count, batch_size, shape = _SIZES[name]
        return cls(name, max(int(count * scale), 2 * batch_size), batch_size, shape, root)

    @property
    def miniature(self) -> Workload:
        """One batch in files of its own, to warm up code and leave the real data cold."""
        return replace(self, count=self.batch_size)

    def sample(self, id: int) -> tuple[bytes, int]:
        """The stored bytes and the label. A sequence's label is its length, and a JPEG's is its id."""
        if self.name == "tokens":
            length = int(lengths(self.count)[id])
            return (id * MAX_LENGTH + np.arange(1, length + 1, dtype="<i4")).tobytes(), length
        if self.name == "jpeg":
            return photos.jpeg(id), id
        start = id * 7919 % (1 << 20)
        return id.to_bytes(4, "little") + _noise()[start : start + math.prod(self.shape) - 4], id % CLASSES

    def lmdb(self) -> Path:
        """Plain int32 values for tokens, and otherwise Datums."""
        if self.name != "tokens":
            return self.datums()
        values = (self.sample(id)[0] for id in range(self.count))
        return files.once(self._path("plain"), lambda folder: files.write_lmdb(folder, values))

    def datums(self) -> Path:
        values = (self._datum(*self.sample(id)) for id in range(self.count))
        return files.once(self._path("datums"), lambda folder: files.write_lmdb(folder, values))

    def tfrecords(self) -> Path:
        def write(folder: Path) -> None:
            for number in range(TFRECORD_FILES):
                samples = map(self.sample, range(number, self.count, TFRECORD_FILES))
                files.write_tfrecord(folder / f"{number:02}.tfrecord", samples)

        return files.once(self._path("tfrecords"), write)

    def files(self) -> list[Path]:
        """Those that have been written so far."""
        return list(self.root.glob(f"{self.name}-{self.count}-*/*"))

    def _datum(self, data: bytes, label: int) -> bytes:
        """`encoded` is always written, since DALI takes a missing one as true."""
        encoded = self.name == "jpeg"
        shape = () if encoded else self.shape or (1, 1, len(data))
        sizes = b"".join(field(number, size) for number, size in enumerate(shape, 1))
        return sizes + field(4, data) + field(5, label) + field(7, int(encoded))

    def _path(self, form: str) -> Path:
        return self.root / f"{self.name}-{self.count}-{form}"


@functools.cache
def lengths(count: int) -> np.ndarray:
    return np.random.default_rng(0).lognormal(math.log(200), 0.7, count).clip(8, MAX_LENGTH).astype(np.int64)


@functools.cache
def _noise() -> bytes:
    return np.random.default_rng(0).bytes(2 << 20)
