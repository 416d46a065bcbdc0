"""Quotes that are escaped with a backslash, as Spark writes them, where CSV doubles them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from shardfeed_services.worker.formats.text.csv_layout import HEAD_CHARACTERS

_MARKS = re.compile(rb'\\["\\]|"')
_MEANINGS = {b'\\"': b'""', b"\\\\": b"\\"}
_QUOTED_CELL = re.compile(rb'(?<![^,;|\t\r\n])"[^"]*(?:""[^"]*)*"(?![^,;|\t\r\n])')


def doubled(text: Callable[[], Iterator[bytes]]) -> Iterator[bytes]:
    """The text as plain CSV. A backslash outside quotes is itself."""
    is_open, held = False, b""

    def replace(mark: re.Match[bytes]) -> bytes:
        nonlocal is_open
        is_open ^= mark[0] == b'"'
        return _MEANINGS.get(mark[0], mark[0]) if is_open else mark[0]

    for piece in text():
        data = held + piece
        end = len(data) - (len(data) - len(data.rstrip(b"\\"))) % 2
        held = data[end:]
        yield _MARKS.sub(replace, data[:end])
    yield held


def has_backslashes(head: str) -> bool:
    """Whether the quotes in what `layout_of` takes pair up only if a backslash escapes them."""
    if '\\"' not in head:
        return False
    data, cut = head.encode(), len(head) >= HEAD_CHARACTERS
    return _unpaired(b"".join(doubled(lambda: iter([data])))) <= cut < _unpaired(data)


def _unpaired(data: bytes) -> int:
    return _QUOTED_CELL.sub(b"", data).replace(b'""', b"").count(b'"')
