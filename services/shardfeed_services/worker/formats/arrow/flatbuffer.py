"""As much of FlatBuffers as it takes to look into Arrow's messages."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Any


class FlatBuffer:
    """A FlatBuffers table, reached through the reference at byte `at`."""

    def __init__(self, data: Any, at: int = 0) -> None:
        self._data = data
        self._start = at + self._number("<I", at)

    def child(self, field: int) -> FlatBuffer | None:
        return FlatBuffer(self._data, at) if (at := self._find(field)) else None

    def byte(self, field: int) -> int:
        return self._number("B", at) if (at := self._find(field)) else 0

    def structs(self, field: int, codes: str) -> Iterator[tuple[int, ...]]:
        if at := self._find(field):
            at += self._number("<I", at) + 4
            yield from struct.iter_unpack(
                codes, self._data[at : at + self._number("<I", at - 4) * struct.calcsize(codes)]
            )

    def _find(self, field: int) -> int:
        index = self._start - self._number("<i", self._start)
        offset = self._number("<H", index + 4 + 2 * field) if 4 + 2 * field < self._number("<H", index) else 0
        return offset and self._start + offset

    def _number(self, codes: str, at: int) -> int:
        return int(struct.unpack_from(codes, self._data, at)[0])
