"""Packs and unpacks many small items at once. Items that are alike have one tree, and differ only in their memory.

The bytes are those of `packed`, which serves for any others.
"""

from __future__ import annotations

import json
import operator
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from shardfeed.arrays import Array
from shardfeed.items import leaves
from shardfeed.items.packed import ALIGNMENT, pack, unpack

_SMALL_BYTES = 1 << 15
_DTYPE = operator.attrgetter("dtype")


class _UnlikeError(Exception):
    pass


def stacked(values: Sequence[Any]) -> Array | None:
    """The values as one array, if they are small, and of one type, dtype and shape."""
    first = values[0]
    if len(set(map(type, values))) > 1:
        return None
    if isinstance(first, int | float | np.generic):
        return np.array(values)
    is_array = isinstance(first, np.ndarray)
    if not (is_array or leaves.is_tensor(first)) or not 0 < first.nbytes <= _SMALL_BYTES:
        return None
    if len(set(map(_DTYPE, values))) > 1:
        return None
    try:
        return np.array(values) if is_array else leaves.to_array(sys.modules["torch"].stack(values))
    except (TypeError, ValueError, RuntimeError):  # their shapes differ, or NumPy lacks the dtype
        return None


def pack_all(items: Sequence[Any]) -> list[bytes]:
    """`pack` of each."""
    try:
        blocks = [block.reshape(len(items), -1).view(np.uint8) for block in _blocks(items)]
    except _UnlikeError:
        return list(map(pack, items))
    first = np.frombuffer(pack(items[0]), np.uint8)
    rows, start = np.tile(first, (len(items), 1)), 8 + int.from_bytes(first[:8], "little")
    for block in blocks:
        rows[:, start : start + block.shape[1]] = block
        start += block.shape[1] + -block.shape[1] % ALIGNMENT
    packed: list[bytes] = rows.view(f"V{len(first)}").ravel().tolist()
    return packed


def _blocks(values: Sequence[Any]) -> list[Array]:
    first = values[0]
    if len(set(map(type, values))) > 1:
        raise _UnlikeError
    if type(first) is tuple and len(set(map(len, values))) == 1:
        return [block for column in zip(*values, strict=True) for block in _blocks(column)]
    if type(first) is dict and {str}.issuperset(map(type, first)) and len(set(map(tuple, values))) == 1:
        return _blocks([tuple(value.values()) for value in values])
    plain = type(first) in (int, float) or leaves.kind_of(first) in (leaves.ARRAY, leaves.TENSOR)
    block = stacked(values) if plain else None
    if block is None or block.dtype.kind not in "biuf" or (type(first) is int and block.dtype != np.int64):
        raise _UnlikeError
    if isinstance(first, np.ndarray) and block.dtype != first.dtype:  # another byte order
        raise _UnlikeError
    return [np.ascontiguousarray(block)]


def unpack_all(rows: Sequence[bytes]) -> list[Any]:
    """`unpack` of each. Their arrays may be rows of one."""
    first = rows[0]
    if len(first) <= _SMALL_BYTES and len(set(map(len, rows))) == 1:
        start = 8 + int.from_bytes(first[:8], "little")
        memory = np.frombuffer(b"".join(rows), np.uint8).reshape(len(rows), -1)
        if (memory[:, :start] == memory[0, :start]).all():
            try:
                return _column(json.loads(first[8:start]), memory[:, start:])
            except _UnlikeError:
                pass
    return list(map(unpack, rows))


def _column(node: Any, memory: Array) -> list[Any]:
    match node:
        case {"tuple": [_, *_] as members}:
            return list(zip(*(_column(member, memory) for member in members), strict=True))
        case {"dict": [_, *_] as pairs} if all(isinstance(key, str) for key, _ in pairs):
            keys, columns = [key for key, _ in pairs], [_column(member, memory) for _, member in pairs]
            return [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)]
        case {"number": place}:
            return list(_block(memory, *place).tolist())
        case {"scalar": place}:
            return list(_block(memory, *place))
        case {"array": [place, leaves.TENSOR, _]}:
            return list(leaves.from_array(_block(memory, *place), leaves.TENSOR).unbind())
        case {"array": [[_, [_, *_], _] as place, leaves.ARRAY, _]}:
            return list(_block(memory, *place))
    raise _UnlikeError


def _block(memory: Array, dtype: str, shape: list[int], start: int) -> Array:
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    if np.dtype(dtype).kind not in "biuf" or not size:
        raise _UnlikeError
    return memory[:, start : start + size].copy().view(dtype).reshape(len(memory), *shape)
