"""Page-locked host memory, from which a GPU can copy while the host goes on."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shardfeed.arrays import Array
from shardfeed.cluster.slots import Slot, slot_of
from shardfeed.interop.gpus import Gpu

# Fewer bytes than this are quicker to copy on the host, or to send unasked, than to give a transfer of their own.
_SMALL_BYTES = 1 << 17
_ALIGNMENT = 64
_PORTABLE = 1

# Whether each slot that was tried could be locked. That lasts until it closes, whichever loader asked.
_locked: weakref.WeakKeyDictionary[Slot, bool] = weakref.WeakKeyDictionary()
_locking = threading.Lock()


class _Block:
    """The base of arrays that were copied into pinned memory. The memory returns to its pool when they are gone."""

    def __init__(self, memory: Any, size: int) -> None:
        self._memory = memory
        self.__array_interface__ = {"data": (memory.ptr, False), "shape": (size,), "typestr": "|u1", "version": 3}


@dataclass
class Span:
    """A stretch of one slot or block that goes in one transfer, and the arrays in it."""

    owner: object
    start: int
    end: int
    keys: list[Any] = field(default_factory=list)


def spans_of[Key: Hashable](arrays: Mapping[Key, Array]) -> list[Span]:
    """Covers the arrays that lie in a slot or a block with few spans. The others are in none."""
    spans: list[Span] = []
    for key, array in sorted(arrays.items(), key=lambda item: item[1].ctypes.data):
        owner = _owner(array)
        start = array.ctypes.data
        extent = sum((size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True))
        readable = array.flags.aligned and min(array.strides) >= 0 and (array.ndim <= 4 or array.flags.c_contiguous)
        if owner is None or not array.size or not readable or extent > 2 * array.nbytes:
            continue
        if not spans or spans[-1].owner is not owner or start - spans[-1].end > _SMALL_BYTES:
            # Slots and blocks start on a page or close to it, so this stays inside.
            spans.append(Span(owner, start - start % _ALIGNMENT, start))
        spans[-1].end = max(spans[-1].end, start + extent + array.itemsize)
        spans[-1].keys.append(key)
    return spans


def all_pinned[Key: Hashable](arrays: Mapping[Key, Array], spans: list[Span]) -> bool:
    """Whether `spans`, which are those of `arrays`, hold every array and are pinned."""
    pinned = (span for span in spans if not isinstance(span.owner, Slot) or _locked.get(span.owner))
    return sum(len(span.keys) for span in pinned) == sum(array.size > 0 for array in arrays.values())


def aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


class Pinner:
    """Thread-safe."""

    def __init__(self, cupy: Any, gpu: Gpu) -> None:
        self._cuda = cupy.cuda
        self._gpu = gpu
        self._pool = cupy.cuda.PinnedMemoryPool()

    def pin[Key](self, arrays: Mapping[Key, Array]) -> dict[Key, Array]:
        """Equal arrays in pinned memory. Large ones stay in their slot, and the rest are copied into one block."""
        pinned = dict(arrays)
        loose = {key: array for key, array in arrays.items() if array.size}
        spans = spans_of(arrays)
        whole = len(spans) == 1 and len(spans[0].keys) == len(loose)
        for span in spans:
            worthwhile = whole or span.end - span.start >= _SMALL_BYTES
            if not isinstance(span.owner, Slot) or (worthwhile and self._lock(span.owner)):
                for key in span.keys:
                    del loose[key]
        if not loose:
            return pinned

        size = sum(aligned(array.nbytes) for array in loose.values())
        with self._gpu.current():
            block = np.asarray(_Block(self._pool.malloc(size), size))
        for key, array in loose.items():
            # Its memory order is kept, which makes this a plain copy: the kernel changes the layout.
            axes = np.argsort([-abs(step) for step in array.strides], kind="stable") if array.ndim <= 4 else None
            source = array if axes is None else array.transpose(axes)
            copy = block[: array.nbytes].view(array.dtype).reshape(source.shape)
            copy[...] = source
            pinned[key] = copy if axes is None else copy.transpose(np.argsort(axes))
            block = block[aligned(array.nbytes) :]
        return pinned

    def close(self) -> None:
        self._pool.free_all_blocks()

    def _lock(self, slot: Slot) -> bool:
        cuda, gpu, address = self._cuda, self._gpu, slot.address

        def unlock() -> None:
            with gpu.current():
                cuda.runtime.hostUnregister(address)

        with _locking:
            if slot not in _locked:
                try:
                    with gpu.current():
                        cuda.runtime.hostRegister(address, slot.size, _PORTABLE)
                except cuda.runtime.CUDARuntimeError:
                    _locked[slot] = False
                else:
                    _locked[slot] = True
                    slot.on_close(unlock)
            return _locked[slot]


def _owner(array: Array) -> Slot | _Block | None:
    base: Any = array
    while isinstance(base, np.ndarray):
        base = base.base
    return base if isinstance(base, _Block) else slot_of(array)
