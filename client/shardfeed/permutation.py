"""A keyed permutation of range(size) that is computed per position.

It is a Feistel network on a rectangle of 2^k columns and just enough rows, so fewer than 2^k cells (about the square
root of the size) lie outside the range; a position that lands there goes through again. The rounds add, because rounds
that xor give only even permutations. A network on a few cells is measurably uneven, so tiny ranges sort hashes instead.
"""

from __future__ import annotations

import numpy as np

from shardfeed.arrays import Ints, Seeds
from shardfeed.hashing import MULTIPLIERS, mix

_SORTED_UP_TO = 256
_ROUNDS = 8
_CHUNK = 12_288  # Keeps the working arrays in cache and under malloc's mmap threshold. It does not affect the result.
_HALF = np.uint64(32)


def permute(size: int, key: int | Seeds, positions: Ints) -> Ints:
    """The items at `positions` of the permutation that `key` names. An array gives each position its own key."""
    size, shape = int(size), np.shape(positions)
    flat = np.asarray(positions, np.int64).ravel()
    if not flat.size:
        return flat.reshape(shape)
    if flat.view(np.uint64).max() >= size:
        raise ValueError(f"positions run from {flat.min()} to {flat.max()}; expected 0 to {size - 1}")
    keys = np.asarray(key, np.uint64).ravel()
    method = _sort if size <= _SORTED_UP_TO else _walk
    result = np.empty_like(flat)
    for start in range(0, len(flat), _CHUNK):
        chunk = slice(start, start + _CHUNK)
        result[chunk] = method(size, keys if len(keys) == 1 else keys[chunk], flat[chunk])
    return result.reshape(shape)


def _sort(size: int, keys: Seeds, positions: Ints) -> Ints:
    changes = np.concatenate(([True], keys[1:] != keys[:-1]))
    orders = mix(keys[changes, None], np.arange(size)).argsort(axis=1)
    items: Ints = orders[changes.cumsum() - 1, positions]
    return items


def _walk(size: int, keys: Seeds, positions: Ints) -> Ints:
    round_keys = mix(keys, np.arange(1, _ROUNDS + 1)[:, None])
    cells = _feistel(size, round_keys, positions.view(np.uint64))
    outside = np.flatnonzero(cells >= np.uint64(size))
    while len(outside):
        again = _feistel(size, round_keys if len(keys) == 1 else round_keys[:, outside], cells[outside])
        cells[outside] = again
        outside = outside[again >= np.uint64(size)]
    return cells.view(np.int64)


def _feistel(size: int, round_keys: Seeds, cells: Seeds) -> Seeds:
    bits = size.bit_length() // 2
    shift, mask, height = np.uint64(bits), np.uint64((1 << bits) - 1), np.uint64(-(-size >> bits))
    row, column = cells >> shift, cells & mask
    noise, scratch = np.empty_like(cells), np.empty_like(cells)
    for number in range(_ROUNDS):
        np.add(row if number % 2 else column, round_keys[number], out=noise)
        noise *= MULTIPLIERS[0]
        noise ^= np.right_shift(noise, _HALF, out=scratch)
        noise *= MULTIPLIERS[1]
        noise >>= _HALF
        if number % 2:
            column += noise
            column &= mask
        else:
            noise *= height
            noise >>= _HALF
            row += noise
            # Modulo without a division: of the two candidates, the wrong one is larger or has wrapped around.
            np.minimum(row, np.subtract(row, height, out=scratch), out=row)
    row <<= shift
    row |= column
    return row
