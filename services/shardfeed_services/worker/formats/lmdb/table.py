"""One database's records as a table, with what their keys tell."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shardfeed.arrays import Array, Ints
from shardfeed.errors import DataError
from shardfeed_services.worker.formats.lmdb.tree import KEY_HEAD, Environment, LeafRecords, Tree
from shardfeed_services.worker.formats.lmdb.windows import blocks, read_windows, runs
from shardfeed_services.worker.index.writer import IndexWriter, OpenFile

# A key's form, if not an index in `RecordTable.stems`.
WORD, OTHER, SUB_DATABASE = -1, -2, -3

_ROW = np.dtype(
    [("key_offset", "i8"), ("offset", "i8"), ("size", "i8"), ("number", "i8"), ("key_size", "u2"), ("form", "i1")]
)
_MAX_STEMS = 64
_MAX_DIGITS = 18
_EXAMPLES = 15
_IN_WORDS = np.isin(np.arange(256), list(b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_-"))


@dataclass(frozen=True)
class RecordTable:
    """Records. `table["offset"]` is a column, and any other index gives a table of fewer rows.

    A key such as "image-000000007" has the stem "image-" and the number 7; a key of digits has the stem "".
    """

    file: OpenFile
    rows: Array
    stems: list[bytes]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Any) -> Any:
        return self.rows[which] if isinstance(which, str) else replace(self, rows=self.rows[which])

    def blocks(self, progress: Callable[[int, int], None] = lambda *_: None) -> Iterator[RecordTable]:
        """The rows, in pieces of bounded size."""
        for block in blocks(len(self)):
            progress(block.start, len(self))
            yield self[block]

    def keys(self) -> list[bytes]:
        """Every row's key."""
        keys: list[bytes] = []
        width = int(self["key_size"].max(initial=1))
        for block in blocks(len(self), width):
            data = read_windows(self.file, self["key_offset"][block], width).tobytes()
            sizes = self["key_size"][block].tolist()
            keys += [data[at : at + size] for at, size in zip(range(0, len(data), width), sizes, strict=True)]
        return keys

    def key(self, row: int) -> str:
        """One row's key, for messages."""
        offset, size = self.rows[row][["key_offset", "key_size"]].item()
        return self.file.read(offset, size).decode(errors="backslashreplace")

    def value(self, row: int) -> bytes:
        """One row's value."""
        return self.file.read(int(self["offset"][row]), int(self["size"][row]))

    def examples(self) -> RecordTable:
        """A few evenly spread rows, by which a layout is recognised."""
        rows = np.linspace(0, len(self) - 1, min(len(self), _EXAMPLES)).astype(np.int64)
        return replace(self, rows=self.rows[rows])

    def with_stem(self, stem: bytes) -> RecordTable:
        """The rows whose keys are this stem and a number, by number."""
        return replace(self, rows=self.rows[self["form"] == self.stems.index(stem)]).by_number()

    def by_number(self) -> RecordTable:
        """The rows in the order of their keys' numbers."""
        numbers = self["number"]
        if (numbers[1:] >= numbers[:-1]).all():
            return self
        return replace(self, rows=self.rows[np.argsort(numbers, kind="stable")])


def read_table(file: OpenFile, database: str | None, out: IndexWriter) -> RecordTable:
    """The records of the named database, or of the only one that has any, in key order."""
    environment = Environment(file)
    main = _read(environment, environment.main, out)
    named = main[main["form"] == SUB_DATABASE]
    offsets = {
        key.removesuffix(b"\0").decode(errors="backslashreplace"): int(offset)
        for key, offset in zip(named.keys(), named["offset"], strict=True)
    }
    choices = [""] * (len(main) > len(named) or not offsets) + list(offsets)
    if database is None and len(choices) == 1:
        (database,) = choices
    if database not in choices:
        found = "holds several databases" if database is None else f"has no database {database!r}"
        raise DataError(f"{file.name} {found}; give database= as one of {choices[:20]}")
    if database:
        return _read(environment, environment.sub_database(offsets[database]), out)
    return main[main["form"] != SUB_DATABASE] if offsets else main


def _read(environment: Environment, tree: Tree, out: IndexWriter) -> RecordTable:
    stems = [b""]
    pieces, done = [np.empty(0, _ROW)], 0
    for records in environment.records(tree):
        rows = np.empty(len(records.sizes), _ROW)
        rows["key_offset"], rows["key_size"] = records.key_offsets, records.key_sizes
        rows["offset"], rows["size"] = records.offsets, records.sizes
        rows["form"], rows["number"] = _key_forms(records, stems)
        pieces.append(rows)
        done += len(rows)
        out.progress(done, tree.entries)
    return RecordTable(environment.file, np.concatenate(pieces), stems)


def _key_forms(records: LeafRecords, stems: list[bytes]) -> tuple[Ints, Ints]:
    """Each key's form and number. New stems are added to `stems`."""
    sizes = records.key_sizes
    heads = records.key_heads[:, : max(1, min(KEY_HEAD, sizes.max()))]
    numbers, stem_sizes = np.zeros((2, len(sizes)), np.int64)
    words = short = sizes <= KEY_HEAD
    for place, column in enumerate(np.ascontiguousarray(heads.T)):
        within, digit = place < sizes, column - np.uint8(ord("0"))
        numbers = np.where(within, np.where(digit < 10, numbers * 10 + digit, 0), numbers)
        stem_sizes[within & (digit >= 10)] = place + 1
        words = words & (_IN_WORDS[column] | ~within)
    numbered = short & (stem_sizes < sizes) & (sizes - stem_sizes <= _MAX_DIGITS)
    forms = np.where(words, WORD, np.where(numbered & (stem_sizes == 0), 0, OTHER))
    rows = np.flatnonzero(numbered & (stem_sizes > 0))
    rows = rows[heads[rows, stem_sizes[rows] - 1] == ord("-")]
    found = (heads[rows] * (np.arange(heads.shape[1]) < stem_sizes[rows, None])).view(f"S{heads.shape[1]}")[:, 0]
    for run in runs(found):
        if (stem := bytes(found[run.start])) not in stems:
            if len(stems) == _MAX_STEMS:
                break
            stems.append(stem)
        forms[rows[run]] = stems.index(stem)
    return np.where(records.sub_databases, SUB_DATABASE, forms), numbers
