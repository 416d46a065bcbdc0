"""Decoded images, shared by epochs and jobs.

A shuffled epoch comes back to an image only after all the others, so eviction by recency would drop each one just
before its use. This cache keeps what fits instead, and makes room only from fields that nobody reads any more.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from shardfeed.arrays import Array

# Longer than a pause for validation or a checkpoint.
IDLE_SECONDS = 1800.0
# Images are packed into blocks, which the kernel can back with huge pages, and which are returned to it when freed.
_BLOCK_BYTES = 32 << 20
# An array object and its place in a dict.
_ENTRY_BYTES = 256


class Key(NamedTuple):
    """Whose images they are. A dataset's id names one version of it, so entries never go stale."""

    dataset: str
    field: str
    form: int


@dataclass
class _FieldImages:
    read_at: float
    images: dict[int, Array] = field(default_factory=dict)
    spare: Array = field(default_factory=lambda: np.empty(0, np.uint8))
    used: int = 0


class ImageCache:
    """Thread-safe. What it gives out is read-only, and stays valid for as long as it is held."""

    def __init__(self, capacity: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.hits = self.misses = self.used = 0
        self._clock = clock
        self._fields: dict[Key, _FieldImages] = {}
        self._lock = threading.Lock()
        self.resize(capacity)

    def resize(self, capacity: int) -> None:
        """Images share blocks, so room is made by dropping whole fields, which then fill what there is."""
        with self._lock:
            self._capacity = capacity
            self._block_bytes = min(_BLOCK_BYTES, capacity // 16)
            while self.used > capacity:
                self.used -= self._fields.pop(min(self._fields, key=lambda key: self._fields[key].read_at)).used

    def find(self, key: Key, ids: list[int]) -> list[Array | None]:
        """The image of each sample, or None."""
        with self._lock:
            kept = self._fields.get(key)
            if kept is None:
                self.misses += len(ids)
                return [None] * len(ids)
            kept.read_at = self._clock()
            found = [kept.images.get(sample) for sample in ids]
            missing = sum(image is None for image in found)
            self.misses += missing
            self.hits += len(ids) - missing
            return found

    def offer(self, key: Key, sample: int, image: Array) -> None:
        """Keeps a copy of the image if there is room."""
        size = -(-image.nbytes // 64) * 64
        with self._lock:
            kept = self._fields.get(key) or _FieldImages(self._clock())
            if sample in kept.images:
                return
            # A large image gets memory of its own, so that little is wasted at the end of a block.
            alone = size > self._block_bytes // 8
            fresh = size if alone else self._block_bytes if size > len(kept.spare) else 0
            if not self._make_room(fresh + _ENTRY_BYTES, key):
                return
            self._fields[key] = kept
            self.used += fresh + _ENTRY_BYTES
            kept.used += fresh + _ENTRY_BYTES
            memory = np.empty(fresh, np.uint8) if fresh else kept.spare
            if not alone:
                kept.spare = memory[size:]
        copy = memory[: image.nbytes].view(image.dtype).reshape(image.shape)
        copy[...] = image
        copy.flags.writeable = False
        kept.images[sample] = copy

    def forget(self, dataset: str) -> None:
        with self._lock:
            for key in [key for key in self._fields if key.dataset == dataset]:
                self.used -= self._fields.pop(key).used

    def _make_room(self, size: int, asking: Key) -> bool:
        while self.used + size > self._capacity:
            oldest = min(self._fields, key=lambda key: self._fields[key].read_at, default=asking)
            if oldest == asking or self._clock() - self._fields[oldest].read_at < IDLE_SECONDS:
                return False
            self.used -= self._fields.pop(oldest).used
        return True
