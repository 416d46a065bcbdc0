"""Finds the records of JSON lines, of a JSON array, or of objects that follow one another."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shardfeed.arrays import Array, Ints
from shardfeed.errors import DataError
from shardfeed_services.worker.formats.text.blocks import Window, wrong_encoding
from shardfeed_services.worker.formats.text.json_syntax import MOST_ITEMS, item_ends, line_feeds

_ARRAY = re.compile(rb"\s*\[(?=\s*[{\]])")
_ARRAY_LINES = re.compile(rb"\s*\[[^\n]*\][ \t\r]*\n\s*\[")
_INDENTED = re.compile(rb"\s*\{[ \t\r]*\n\s*\"")
_COMMA = ord(",")


class Block(NamedTuple):
    """Whole records. `data` starts at `offset` in the text, on `line`. With no `ends`, each line is a record."""

    data: Array
    offset: int
    line: int
    breaks: Ints
    ends: Ints | None = None

    def records(self) -> tuple[Ints, Ints, Ints]:
        """The start, end and line of each record, some of which may be blank."""
        breaks = self.breaks
        if self.ends is None:
            return np.append(0, breaks + 1), np.append(breaks, len(self.data)), self.line + np.arange(len(breaks) + 1)
        starts, ends = np.append(0, self.ends[:-1]), self.ends - (self.data[self.ends - 1] == _COMMA)
        firsts = starts.copy()
        for _ in range(2):  # a record is on the line after the comma before it
            firsts += (firsts < ends) & (self.data[np.minimum(firsts, len(self.data) - 1)] < ord(" "))
        return starts, ends, self.line + breaks.searchsorted(firsts)


def blocks(text: Iterator[bytes], name: str) -> Iterator[Block]:
    """All of a text, cut between records."""
    window = Window(text, name)
    window.fill()
    if b"\0" in window.data[:4]:
        raise wrong_encoding(name, "UTF-8", "it starts with a NUL")
    if _ARRAY_LINES.match(window.data):
        raise DataError(
            f"{name} has an array on each line, expected an object; give each array a key, "
            "as `jq -c '{messages: .}'` does"
        )
    if opening := _ARRAY.match(window.data):
        window.take(opening.end(), opening[0].count(b"\n"))
    return _items(window, name, bool(opening)) if opening or _INDENTED.match(window.data) else _lines(window)


def _take(window: Window, size: int, ends: Ints | None = None) -> Block:
    data = np.frombuffer(window.data, np.uint8, size)
    block = Block(data, window.offset, window.line, line_feeds(data).astype(np.int64), ends)
    window.take(size, len(block.breaks))
    return block


def _lines(window: Window) -> Iterator[Block]:
    while True:
        if size := len(window.data) if window.last else window.data.rfind(b"\n") + 1:
            yield _take(window, size)
        if not window.fill():
            return


def _items(window: Window, name: str, is_open: bool) -> Iterator[Block]:
    while True:
        ends, close = item_ends(np.frombuffer(window.data, np.uint8))
        ends = (np.append(ends, close) if close > 0 else ends).astype(np.int64)
        if len(ends):
            yield _take(window, int(ends[-1]), ends)
        if close >= 0 or (len(ends) < MOST_ITEMS and not window.fill()):
            break
    if is_open and close >= 0 and window.data.startswith(b"]"):
        window.take(1, 0)
        while not window.data.strip() and not window.last:
            window.take(len(window.data), window.data.count(b"\n"))
            window.fill()
        is_open = False
    if is_open or window.data.strip():
        raise DataError(
            f"{name} is truncated or damaged: from line {window.line} on, its brackets and quotes do not pair up; "
            "expected one array of objects, or one object on each line. Copy or write it again"
        )
