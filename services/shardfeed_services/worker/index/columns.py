"""Columns of integers and of strings, of which every index is made.

A column is kept as a few arithmetic runs for as long as it is one, so constants and strides take no room. Otherwise
it is a table of the narrowest integers that hold it. All tables of an index share one blob.
"""

from __future__ import annotations

import itertools
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from shardfeed.arrays import Array, Ints
from shardfeed_services.worker.index.blobs import CHUNK_BYTES, Blob, as_bytes

CHUNK_ROWS = 1 << 17
_PENDING_ROWS = 4096
# Searching many runs is slower than reading a table, so they are kept only where they save much room.
_FEW_RUNS = 64
_LONG_RUN = 4096
_MAX_STEP = 1 << 62

type Manifest = dict[str, Any]
"""How a manifest describes something that is stored."""


class Run(NamedTuple):
    """The integers first, first + step, and so on."""

    rows: int
    first: int
    step: int

    def chunks(self) -> Iterator[Ints]:
        """Its values, in pieces of bounded size."""
        for start in range(0, self.rows, CHUNK_ROWS):
            yield np.arange(start, min(start + CHUNK_ROWS, self.rows), dtype=np.int64) * self.step + self.first


class Tables:
    """Hands out the blobs of one index that is being written. `blob` is where finished columns go."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.blob = Blob(folder, "tables")
        self._numbers = itertools.count()

    def new_blob(self) -> Blob:
        """A blob with a name of its own."""
        return Blob(self.folder, f"part-{next(self._numbers)}")

    def align(self) -> int:
        """Where the next table will start."""
        self.blob.write(bytes(-self.blob.size % 8))
        return self.blob.size


class ColumnWriter:
    """Takes integers one by one, as arrays or as runs, in flat memory."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._rows = 0
        self._pending: list[int] = []
        self._runs: list[Run] = []
        self._table: Blob | None = None
        self._largest = 0

    def add(self, value: int) -> None:
        """Appends one integer."""
        self._pending.append(value)
        if len(self._pending) >= _PENDING_ROWS:
            self._flush()

    def extend(self, piece: Ints | Run, shift: int = 0) -> None:
        """Appends many, adding `shift` to each."""
        self._flush()
        if isinstance(piece, Run):
            self._add_run(Run(piece.rows, piece.first + shift, piece.step))
        elif len(piece):
            self._add_array(piece + shift if shift else piece)

    def copy(self, column: Column, shift: int = 0) -> None:
        """Appends a whole column, adding `shift` to each value."""
        for piece in column.pieces():
            self.extend(piece, shift)

    def finish(self) -> Manifest:
        """Stores it, and says how `Column` can find it."""
        self._flush()
        if self._table is None:
            return {"rows": self._rows, "runs": [list(run) for run in self._runs]}
        dtype = next(f"<i{width}" for width in (1, 2, 4, 8) if self._largest < 1 << (8 * width - 1))
        at = self._tables.align()
        for data in self._table.drain():
            self._tables.blob.write(as_bytes(np.frombuffer(data, np.int64).astype(dtype)))
        return {"rows": self._rows, "at": at, "dtype": dtype}

    def _flush(self) -> None:
        pending = self._pending
        if len(pending) == 1:
            self._add_run(Run(1, int(pending.pop()), 0))
        elif pending:
            self._add_array(np.array(pending, np.int64))
            pending.clear()

    def _add_array(self, values: Ints) -> None:
        if self._table is None:
            first = int(values[0])
            step = int(values[1]) - first if len(values) > 1 else 0
            ends_right = abs(step) < _MAX_STEP and int(values[-1]) == first + step * (len(values) - 1)
            if ends_right and (np.diff(values) == step).all():
                self._add_run(Run(len(values), first, step))
                return
        self._rows += len(values)
        self._write(values)

    def _add_run(self, run: Run) -> None:
        if not run.rows:
            return
        self._rows += run.rows
        if self._runs:
            last = self._runs[-1]
            step = last.step if last.rows > 1 else run.first - last.first
            goes_on = run.first == last.first + step * last.rows and (run.rows == 1 or run.step == step)
            if goes_on and abs(step) < _MAX_STEP:
                self._runs[-1] = Run(last.rows + run.rows, last.first, step)
                return
        if self._table is None and len(self._runs) < max(_FEW_RUNS, self._rows // _LONG_RUN):
            self._runs.append(run)
        else:
            for values in run.chunks():
                self._write(values)

    def _write(self, values: Ints) -> None:
        earlier, self._runs = self._runs, []
        self._table = self._table or self._tables.new_blob()
        for chunk in itertools.chain(*(run.chunks() for run in earlier), [values]):
            self._largest = max(self._largest, int(chunk.max()), ~int(chunk.min()))
            self._table.write(as_bytes(chunk))


class Column:
    """A stored column of integers. Rows are not checked."""

    def __init__(self, manifest: Manifest, tables: Array) -> None:
        self.rows: int = manifest["rows"]
        self._runs = [Run(*run) for run in manifest.get("runs", ())]
        self._table: Array | None = None
        if "at" in manifest:
            self._table = np.frombuffer(tables.data, manifest["dtype"], self.rows, manifest["at"])

    def take(self, rows: Ints, dtype: type[np.signedinteger[Any]] = np.int64) -> Array:
        """The values at these rows, in a new array. This is on the path of every request."""
        if self._table is not None:
            return self._table.take(rows).astype(dtype, copy=False)
        if len(self._runs) != 1:
            ends, bases, steps = self._lookup
            run = ends.searchsorted(rows, "right")
            values = bases.take(run)
            if steps is not None:
                values += steps.take(run) * rows
            return values.astype(dtype, copy=False)
        _, first, step = self._runs[0]
        if step:
            values = rows * step
            values += first
            return values.astype(dtype, copy=False)
        values = np.empty(len(rows), dtype)
        values.fill(first)
        return values

    def __getitem__(self, row: int) -> int:
        if self._table is not None:
            return int(self._table[row])
        number = bisect_right(self._starts, row) - 1
        run = self._runs[number]
        return run.first + run.step * (row - self._starts[number])

    def __len__(self) -> int:
        return self.rows

    def __iter__(self) -> Iterator[int]:
        for piece in self.pieces():
            if isinstance(piece, Run):
                yield from itertools.islice(itertools.count(piece.first, piece.step), piece.rows)
            else:
                yield from piece.tolist()

    def pieces(self) -> Iterator[Ints | Run]:
        """All of it, in order and in bounded memory."""
        yield from self._runs
        if self._table is not None:
            for start in range(0, self.rows, CHUNK_ROWS):
                yield self._table[start : start + CHUNK_ROWS].astype(np.int64)

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *itertools.accumulate(run.rows for run in self._runs)]

    @cached_property
    def _lookup(self) -> tuple[Ints, Ints, Ints | None]:
        """For each run: its end, the value that it would have at row 0 (modulo 2**64), and its step."""
        rows, firsts, steps = np.array(self._runs, np.int64).reshape(-1, 3).T.copy()
        ends = rows.cumsum()
        return ends, firsts - steps * (ends - rows), steps if steps.any() else None


class StringsWriter:
    """Takes strings of bytes."""

    def __init__(self, tables: Tables) -> None:
        self.rows = 0
        self._tables = tables
        self._data = tables.new_blob()
        self._ends = ColumnWriter(tables)

    def add(self, string: bytes) -> None:
        """Appends one."""
        self._data.write(string)
        self._ends.add(self._data.size)
        self.rows += 1

    def extend(self, strings: Sequence[bytes]) -> None:
        """Appends many."""
        self._ends.extend(np.fromiter(map(len, strings), np.int64, len(strings)).cumsum(), self._data.size)
        self._data.write(b"".join(strings))
        self.rows += len(strings)

    def copy(self, strings: Strings) -> None:
        """Appends a whole column."""
        self._ends.copy(strings.ends, self._data.size)
        for start in range(0, len(strings.data), CHUNK_BYTES):
            self._data.write(strings.data[start : start + CHUNK_BYTES])
        self.rows += len(strings)

    def finish(self) -> Manifest:
        """Stores it, and says how `Strings` can find it."""
        ends = self._ends.finish()
        at = self._tables.blob.size
        for data in self._data.drain():
            self._tables.blob.write(data)
        return {"ends": ends, "at": at, "size": self._data.size}


class Strings:
    """A stored column of strings of bytes."""

    def __init__(self, manifest: Manifest, tables: Array) -> None:
        self.ends = Column(manifest["ends"], tables)
        self.data = tables.data[manifest["at"] : manifest["at"] + manifest["size"]]

    def __getitem__(self, row: int) -> bytes:
        return bytes(self.data[self.ends[row - 1] if row else 0 : self.ends[row]])

    def __len__(self) -> int:
        return self.ends.rows

    def __iter__(self) -> Iterator[bytes]:
        return (bytes(self.data[start:end]) for start, end in itertools.pairwise(itertools.chain([0], self.ends)))

    def take(self, rows: Ints) -> list[bytes]:
        """The strings at these rows."""
        starts = np.where(rows > 0, self.ends.take(np.maximum(rows - 1, 0)), 0).tolist()
        return [bytes(self.data[start:end]) for start, end in zip(starts, self.ends.take(rows).tolist(), strict=True)]
