"""Ways to arrange one pass. Each maps (size, key, offsets in the pass) to items, with one key or one per offset."""

from __future__ import annotations

import numpy as np

from shardfeed.arrays import Array, Ints, Seeds
from shardfeed.hashing import mix
from shardfeed.permutation import permute

_MAX_BLOCK = 256  # Even at 1 KB a sample, a block is worth a seek.
_MIN_BLOCKS = 512  # A small view has shorter blocks, so that it still has several windows.
_WINDOW_BLOCKS = 64
_HALF, _LOW = np.uint64(32), np.uint64(2**32 - 1)


def permute_blocks(size: int, key: Seeds, offsets: Ints) -> Ints:
    """Shuffles blocks of neighbours, then the samples within each window of blocks.

    The blocks start at a keyed rotation, so their edges move and the short block that comes last is another each pass.
    """
    block = min(max(size // _MIN_BLOCKS, 1), _MAX_BLOCK)
    window = block * _WINDOW_BLOCKS
    numbers, slots = np.divmod(offsets, window)
    window_keys = mix(mix(key, 1), numbers)
    whole = numbers < size // window
    for rows, width in ((whole, window), (~whole, size % window)):
        slots[rows] = permute(width, window_keys[rows], slots[rows])
    slots += numbers * window
    numbers, within = np.divmod(slots, block)
    blocks = size // block
    moved = permute(blocks, mix(key, 2), np.minimum(numbers, blocks - 1)) * block + within
    rotation = (mix(key, 3) % np.uint64(size)).astype(np.int64)
    return (np.where(numbers < blocks, moved, slots) + rotation) % size


class WeightedDraws:
    """Independent draws, each in proportion to the weights.

    The weights become integers through one division and a scaling by a power of two, which IEEE 754 defines to the bit.
    """

    def __init__(self, weights: Array) -> None:
        scale = 2.0 ** (62 - len(weights).bit_length())
        shares = (weights / weights.max() * scale).astype(np.uint64)
        self._ends = np.maximum(shares, weights > 0).cumsum(dtype=np.uint64)

    def __call__(self, size: int, key: Seeds, offsets: Ints) -> Ints:
        points = _high_product(mix(key, offsets), self._ends[-1])
        # Searching in ascending order stays in cache, which more than pays for the sort.
        ascending = points.argsort()
        items = np.empty_like(offsets)
        items[ascending] = self._ends.searchsorted(points[ascending], side="right")
        return items


def _high_product(values: Seeds, factor: np.uint64) -> Seeds:
    """floor(values * factor / 2^64)."""
    high, low = values >> _HALF, values & _LOW
    middle = high * (factor & _LOW) + (low * (factor & _LOW) >> _HALF)
    carry = (middle & _LOW) + low * (factor >> _HALF)
    product: Seeds = high * (factor >> _HALF) + (middle >> _HALF) + (carry >> _HALF)
    return product
