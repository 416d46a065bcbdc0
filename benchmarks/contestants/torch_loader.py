"""A tuned torch DataLoader on the same LMDB: one long transaction, and rows copied straight into the batch."""

import math
import random
from contextlib import ExitStack

import lmdb
import numpy as np
import simplejpeg
import torch
from torch.utils.data import DataLoader, get_worker_info

from benchmarks.contestants import Epoch
from benchmarks.files import KEY
from benchmarks.workloads import SIDE, Crop, Workload, lengths

# Batches that are sorted by length together, as in Hugging Face's LengthGroupedSampler.
_GROUP_BATCHES = 50


def start(
    workload: Workload,
    stack: ExitStack,
    workers: int = 0,
    readahead: bool = True,
    grouped: bool = False,
    device: str = "cpu",
) -> Epoch:
    """With `grouped`, similar lengths share a batch, which counts as its real tokens."""
    records = Records(workload, readahead)
    stack.callback(records.close)
    loaders = [
        DataLoader(
            records,
            batch_sampler=Batches(workload, grouped),
            collate_fn=lambda batch: batch,
            num_workers=workers,
            persistent_workers=workers > 0,
            multiprocessing_context="fork" if workers else None,
            pin_memory=device != "cpu",
        )
    ]
    stack.callback(loaders.clear)  # its workers end with its last reference

    def epoch():
        for values, labels in loaders[0]:
            count = int(labels.sum()) if grouped else len(labels)
            if device != "cpu":
                values, labels = values.to(device, non_blocking=True), labels.to(device, non_blocking=True)
            yield count, values, torch.as_tensor(labels)

    return epoch


class Batches:
    """A global shuffle, with no Python for each index."""

    def __init__(self, workload: Workload, grouped: bool) -> None:
        self._count, self._size = workload.count, workload.batch_size
        self._lengths = lengths(workload.count) if grouped else None
        self._rng = np.random.default_rng(0)

    def __iter__(self):
        order, group = self._rng.permutation(self._count), self._size * _GROUP_BATCHES
        for start in range(0, self._count, group):
            ids = order[start : start + group]
            if self._lengths is not None:
                ids = ids[np.argsort(-self._lengths[ids])]
            yield from (ids[at : at + self._size].tolist() for at in range(0, len(ids), self._size))


class Records:
    """It knows where the fields of these Datums lie, and so is spared a protobuf parser."""

    def __init__(self, workload: Workload, readahead: bool) -> None:
        self._workload, self._path, self._readahead = workload, str(workload.lmdb()), readahead
        self._join = {"tokens": self._sequences, "jpeg": self._photos}.get(workload.name, self._raw_images)
        self._env = self._txn = None

    def __getitems__(self, ids: list[int]):
        if self._txn is None:
            self._env = lmdb.open(self._path, readonly=True, lock=False, readahead=self._readahead)
            self._txn = self._env.begin(buffers=True)
        get = self._txn.get
        values, labels = self._join([get(KEY % id) for id in ids])
        return values, torch.from_numpy(np.array(labels))

    def close(self) -> None:
        if self._env:
            self._env.close()

    def _sequences(self, records):
        sizes = [len(record) for record in records]
        width = max(sizes)
        batch = _empty(len(records), width)
        array = batch.numpy()
        array.fill(0)
        memory = memoryview(array).cast("B")
        for at, size, record in zip(range(0, len(memory), width), sizes, records, strict=True):
            memory[at : at + size] = record
        return batch.view(torch.int32), np.array(sizes) // 4

    def _raw_images(self, records):
        batch, size = _empty(len(records), *self._workload.shape), math.prod(self._workload.shape)
        memory, pixels = memoryview(batch.numpy()).cast("B"), slice(-4 - size, -4)
        for at, record in zip(range(0, len(memory), size), records, strict=True):
            memory[at : at + size] = record[pixels]
        return batch, [record[-3] for record in records]

    def _photos(self, records):
        """What torchvision's v2 transforms do with a uint8 tensor, after a quicker decoder than theirs."""
        batch, labels, crop = _empty(len(records), SIDE, SIDE, 3).permute(0, 3, 1, 2), [], self._workload.crop
        for row, record in enumerate(records):
            size, start = _varint(record, 1)
            labels.append(_varint(record, start + size + 1)[0])
            pixels = simplejpeg.decode_jpeg(record[start : start + size])
            image = torch.from_numpy(pixels[_window(*pixels.shape[:2], crop)])[None].permute(0, 3, 1, 2)
            image = image.contiguous(memory_format=torch.channels_last)
            image = torch.nn.functional.interpolate(image, (SIDE, SIDE), mode="bilinear", antialias=True)
            batch[row : row + 1] = image.flip(-1) if random.random() < crop.flip else image
        return batch, labels


def _empty(*shape: int) -> torch.Tensor:
    """In a worker it is in shared memory from the start, as `default_collate`'s is, which saves a copy."""
    if get_worker_info() is None:
        return torch.empty(shape, dtype=torch.uint8)
    return torch.empty(0, dtype=torch.uint8).set_(torch.UntypedStorage._new_shared(math.prod(shape))).view(shape)


def _window(height: int, width: int, crop: Crop) -> tuple[slice, slice]:
    for _ in range(10):
        area = height * width * random.uniform(*crop.scale)
        ratio = math.exp(random.uniform(*map(math.log, crop.ratio)))
        h, w = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if h <= height and w <= width:
            y, x = random.randint(0, height - h), random.randint(0, width - w)
            return slice(y, y + h), slice(x, x + w)
    return slice(None), slice(None)


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    """The value, and where it ends."""
    if data[at] < 128:
        return data[at], at + 1
    rest, end = _varint(data, at + 1)
    return data[at] & 127 | rest << 7, end
