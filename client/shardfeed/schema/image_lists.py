"""A list of images as one string of bytes, in an index and in a reply. It is a stored format.

It is the number of images and the size of each, as int64, and then the images. A list with no image is its JSON,
`[]` or `null`, so that a column can be written before it is known what its lists hold.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from shardfeed.arrays import Array

_NULL, _EMPTY = b"null", b"[]"
_PIXELS = struct.Struct("<6s?B")  # dtype, channels last, dimensions


def pack(images: Sequence[bytes] | None) -> bytes:
    if not images:
        return _NULL if images is None else _EMPTY
    return b"".join([struct.pack(f"<{len(images) + 1}q", len(images), *map(len, images)), *images])


def unpack(data: bytes) -> list[bytes] | None:
    if data in (_NULL, _EMPTY):
        return None if data == _NULL else []
    [count] = struct.unpack_from("<q", data)
    edges = accumulate(struct.unpack_from(f"<{count}q", data, 8), initial=8 * (count + 1))
    return [data[start:end] for start, end in pairwise(edges)]


def pack_pixels(image: Array, channels_last: bool) -> bytes:
    """A decoded image as one of a list's items, in a reply."""
    return (
        _PIXELS.pack(image.dtype.str.encode(), channels_last, image.ndim)
        + _shape(image.ndim).pack(*image.shape)
        + image.tobytes()
    )


def unpack_pixels(data: bytes) -> Array:
    """A writable array, with its channels first."""
    dtype, channels_last, rank = _PIXELS.unpack_from(data)
    shape = _shape(rank)
    values = np.frombuffer(data, dtype.rstrip(b"\0").decode(), offset=_PIXELS.size + shape.size)
    image = values.reshape(shape.unpack_from(data, _PIXELS.size)).copy()
    return image.transpose(2, 0, 1) if channels_last else image


def _shape(rank: int) -> struct.Struct:
    return struct.Struct(f"<{rank}q")
