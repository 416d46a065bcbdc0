"""The rows that a request asks for, and the part of them that a reply gives."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from shardfeed.arrays import Array, Ints, Seeds
from shardfeed.limits import BLOCK_ALIGNMENT
from shardfeed.v1.worker_pb2 import ReadReply


@dataclass(frozen=True)
class AskedRows:
    """What to read. `places` says where each row belongs among those that the caller wants."""

    places: Ints
    ids: tuple[Ints, ...]
    seeds: Seeds | None = None
    windows: Ints | None = None  # rows x (start, length)

    def __getitem__(self, rows: Ints | slice) -> AskedRows:
        seeds = None if self.seeds is None else self.seeds[rows]
        windows = None if self.windows is None else self.windows[rows]
        return AskedRows(self.places[rows], tuple(ids[rows] for ids in self.ids), seeds, windows)


@dataclass(frozen=True)
class Part:
    """The good rows of one worker's answer: those for `places`."""

    places: Ints
    reply: ReadReply
    data: Array

    def copies(self, rows: Ints, places: Ints) -> Part:
        """A part that has copies of these rows, for other places. The worker must not have padded them."""
        reply, pieces = ReadReply(blocks=self.reply.blocks), []
        for block in reply.blocks:
            shapes = np.broadcast_to(np.array(block.shape, np.int64), (len(self.places), len(block.shape)))
            if block.shapes:
                shapes = np.frombuffer(block.shapes, np.int64).reshape(shapes.shape)
                block.shapes = shapes[rows].tobytes()
            if block.row_dtypes:
                block.row_dtypes[:] = [block.row_dtypes[row] for row in rows.tolist()]
            sizes = shapes.prod(1) * np.dtype(block.dtype).itemsize
            ends = block.offset + sizes.cumsum()
            pieces += [self.data[end - size : end] for end, size in zip(ends[rows], sizes[rows], strict=True)]
            size = int(sizes[rows].sum())
            pieces.append(np.zeros(-size % BLOCK_ALIGNMENT, np.uint8))
            block.offset = reply.size
            reply.size += size + len(pieces[-1])
        return Part(places, reply, np.concatenate(pieces))
