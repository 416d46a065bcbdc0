"""Reads text a block at a time, and works on the blocks on all cores."""

from __future__ import annotations

import codecs
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any, NamedTuple

from shardfeed.arrays import Ints
from shardfeed.errors import DataError, LimitError, ShardfeedError
from shardfeed_services.runtime.resources import cpu_count
from shardfeed_services.worker.formats.parsing.compression import contents
from shardfeed_services.worker.index.writer import IndexWriter, OpenFile

BLOCK_BYTES = 2 << 20
# Each column of each block has a fixed cost, and each value takes memory. So where lines are long, blocks are larger.
_LINE_BYTES, _MOST_GROWTH = 128, 4
MAX_RECORD_BYTES = 64 << 20


class Places(NamedTuple):
    """Where the values of a column lie in a file. Strings lie there with their escapes."""

    offsets: Ints
    sizes: Ints


class Rows(NamedTuple):
    """A record batch, the line on which each row starts, and by row the causes of those that could not be read."""

    batch: Any
    lines: Ints
    bad: Mapping[int, str]
    places: Mapping[str, Places] = {}

    def where(self, columns: Collection[str]) -> dict[str, Any]:
        """What `TableWriter.add` needs to serve these columns from the file."""
        return {
            "offsets": {name: self.places[name].offsets for name in columns},
            "escaped_sizes": {name: self.places[name].sizes for name in columns},
        }


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


def pieces(file: OpenFile, encoding: str, out: IndexWriter) -> Iterator[bytes]:
    """All of a file's text as UTF-8, which is not checked if the file is said to be UTF-8."""
    done = total = 0

    def read(size: int) -> bytes:
        nonlocal done
        data = file.read(done, min(size, file.size - done))
        done += len(data)
        out.progress(done, file.size)
        return data

    found = contents(read, file.read(0, min(4, file.size)), file.name)
    try:
        for piece in found if is_utf8(encoding) else map(str.encode, codecs.iterdecode(found, encoding)):
            total += len(piece)
            out.expect(total - file.size)
            yield piece
    except UnicodeError as error:
        raise wrong_encoding(file.name, encoding, error) from None


def wrong_encoding(name: str, encoding: str, reason: object) -> DataError:
    return DataError(f"{name} is not {encoding} ({reason}); pass encoding=, such as 'utf-16' or 'cp1252'")


class Window:
    """Moves over text, for a reader that takes whole records from the front of `data` and leaves the rest."""

    def __init__(self, text: Iterator[bytes], name: str) -> None:
        self.data = b""
        self.offset = 0
        self.line = 1
        self.last = False
        self._text, self._name = text, name

    def fill(self) -> bool:
        """Adds a block to `data`. False once the last has been given."""
        if self.last:
            return False
        if len(self.data) > MAX_RECORD_BYTES:
            raise LimitError(
                f"{self._name}, line {self.line}: the record is longer than the limit of {MAX_RECORD_BYTES} bytes; "
                "close any quote or bracket that is left open there, or split the record"
            )
        block = BLOCK_BYTES * min(max(self.offset // (self.line * _LINE_BYTES), 1), _MOST_GROWTH)
        parts, wanted = [self.data], max(block, min(len(self.data), MAX_RECORD_BYTES - len(self.data)))
        while wanted > 0 and not self.last:
            piece = next(self._text, None)
            self.last = piece is None
            parts.append(piece or b"")
            wanted -= len(parts[-1])
        self.data = b"".join(parts)
        if not self.offset and self.data.startswith(codecs.BOM_UTF8):
            self.take(len(codecs.BOM_UTF8), 0)
        return True

    def take(self, size: int, lines: int) -> None:
        self.data, self.offset, self.line = self.data[size:], self.offset + size, self.line + lines


def in_parallel[T, R](work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """The results in order, with one item for each core in hand. `work` should release the GIL.

    The first is done alone, since a survey often needs no more.
    """
    threads, items = cpu_count(), iter(items)
    yield from map(work, islice(items, 1))
    waiting: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads, "scan") as pool:
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


class SchemaChanged(Exception):
    """A block does not fit the schema that the first block had."""


def write_hopefully(write: Callable[[bool], None], out: IndexWriter) -> None:
    """Most files need one pass. `write` is told whether it may take the first block's schema for that of all."""
    try:
        return write(True)
    except (SchemaChanged, ValueError) as error:  # an option may name a column that comes later
        if isinstance(error, ShardfeedError):
            raise
    out.restart()
    out.notes.clear()
    return write(False)
