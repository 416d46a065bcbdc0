"""Small datasets, and what `lmdb` itself says that they hold."""

import hashlib
import io
import itertools

import lmdb
import numpy as np
from PIL import Image

from tests.support.lmdbs import datum, write_lmdb


class Corpus:
    def __init__(self, folder, random):
        self.folder = folder
        self.random = random
        self._numbers = itertools.count()

    def path(self, suffix=""):
        return self.folder / f"data{next(self._numbers)}{suffix}"

    def sequences(self, count, longest=40, dtype="int32", shortest=1):
        """An LMDB of token sequences under the keys 0..count-1, and the sequences as `lmdb` reads them back."""
        lengths = self.random.integers(shortest, longest + 1, count)
        values = {b"%d" % i: self.random.integers(1, 30000, n).astype(dtype).tobytes() for i, n in enumerate(lengths)}
        path = write_lmdb(self.path(), values)
        with lmdb.open(str(path), readonly=True, lock=False) as env, env.begin() as txn:
            return path, [np.frombuffer(txn.get(b"%d" % i), dtype) for i in range(count)]

    def datums(self, count, shape=(3, 8, 8)):
        """An LMDB of raw Datums, its images and its labels."""
        images = self.random.integers(0, 256, (count, *shape), np.uint8)
        labels = self.random.integers(0, 10, count)
        values = {b"%08d" % i: datum(images[i], int(labels[i])) for i in range(count)}
        return write_lmdb(self.path(), values), images, labels

    def pictures(self, count, sides=(8, 20)):
        """A folder of PNG files in two classes, the files, and their pixels as C x H x W."""
        folder, files, pixels = self.path(), [], []
        for i in range(count):
            image = self.random.integers(0, 256, (*self.random.integers(*sides, 2), 3), np.uint8)
            files.append(folder / "ab"[2 * i // count] / f"{i:04d}.png")
            files[-1].parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(buffer := io.BytesIO(), "PNG")
            files[-1].write_bytes(buffer.getvalue())
            pixels.append(image.transpose(2, 0, 1))
        return folder, files, pixels

    def table(self, **columns):
        """A Parquet file."""
        import pyarrow
        import pyarrow.parquet

        pyarrow.parquet.write_table(pyarrow.table(columns), path := self.path(".parquet"))
        return path


def padded(rows, width=None, value=0, left=False):
    width = width or max(map(len, rows))
    gaps = [(width - len(row), 0) if left else (0, width - len(row)) for row in rows]
    return np.stack([np.pad(row, gap, constant_values=value) for row, gap in zip(rows, gaps, strict=True)])


def digest(batch):
    """Equal for two batches only if all that a trainer can see of them is."""
    found = hashlib.sha256(repr((batch.epoch, batch.step, list(batch))).encode())
    for value in (*batch.values(), *batch.shapes.values(), batch.ids, batch.positions, batch.valid):
        found.update(repr(value if isinstance(value, list) else (value.dtype, value.shape)).encode())
        found.update(b"" if isinstance(value, list) else value.tobytes())
    return found.hexdigest()
