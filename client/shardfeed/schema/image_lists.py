"""A list of images as one string of bytes, in an index and in a reply. It is a stored format.

It is the number of images and the size of each, as int64, and then the images. A list with no image is its JSON,
`[]` or `null`, so that a column can be written before it is known what its lists hold.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from itertools import accumulate, pairwise

_NULL, _EMPTY = b"null", b"[]"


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
