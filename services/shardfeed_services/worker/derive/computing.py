"""Computes one piece: reads its rows through their stages as a loader would, and stores what comes out."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from shardfeed.arrays import Array, Ints
from shardfeed.errors import DataError, UnavailableError
from shardfeed.hashing import derive, mix
from shardfeed.schema.nulls import NULL
from shardfeed.v1.dataset_pb2 import Field
from shardfeed.v1.pieces_pb2 import ComputeRequest
from shardfeed.v1.worker_pb2 import BadSample, Block, ReadReply, ReadRequest
from shardfeed_services.worker.index.images import is_image
from shardfeed_services.worker.index.writer import FieldWriter, IndexWriter, Report
from shardfeed_services.worker.read.request import Reads

# Each read has as many rows as fit these, going by the last. So memory is bounded, and progress shows.
_READ_BYTES = 16 << 20
_READ_SECONDS = 1.0
_FIRST_ROWS, _GROWTH = 32, 32


class MissingCode(Exception):
    """Ends a computation for which the client has yet to send the functions of these digests."""


class _Values(NamedTuple):
    """One column of a read's good rows. Row i is data[starts[i]:starts[i + 1]]."""

    block: Block
    shapes: Ints
    starts: Ints
    data: Array

    def content(self, row: int, is_array: bool) -> tuple[object, ...]:
        shape = self.shapes[row].tolist()  # that of text has another form in a read that has nulls
        return shape if is_array else shape == [0, 0], self.data[self.starts[row] : self.starts[row + 1]].tobytes()

    def nulls(self) -> Ints:
        """The rows that have none, if this is text or bytes."""
        return np.flatnonzero(self.shapes[:, 0] == 0) if self.shapes.shape[1] == 2 else np.empty(0, np.int64)


class _Rows(NamedTuple):
    size: int
    columns: list[_Values]  # none if every row is bad
    bad: dict[int, str]

    def content(self, row: int, column: int, is_array: bool) -> object:
        if row in self.bad:
            return None
        return self.columns[column].content(row - sum(other < row for other in self.bad), is_array)


class ReadSize:
    """How many rows to read at a time. The pieces of one `derive` share it."""

    def __init__(self) -> None:
        self.rows = _FIRST_ROWS

    def note(self, read: _Rows, seconds: float) -> None:
        size = sum(each.data.nbytes for each in read.columns)
        by_time = max(read.size * _READ_SECONDS / (seconds + 1e-9), _FIRST_ROWS)
        self.rows = max(1, int(min(read.size * _READ_BYTES / (size + 1), by_time, max(self.rows, _GROWTH * read.size))))


class Computation:
    """`wanted` says whether the caller still waits."""

    def __init__(self, request: ComputeRequest, reads: Reads, size: ReadSize, wanted: Callable[[], bool]) -> None:
        self._request, self._reads, self._size, self._wanted = request, reads, size, wanted
        self._ids = [np.frombuffer(each, np.int64) for each in request.ids]
        self.count = len(self._ids[0]) if self._ids else 0

    def makers(self) -> dict[str, str]:
        """Those of this worker."""
        reply, _ = self._ask(ReadRequest(spec=self._request.spec, makers_only=True))
        return dict(reply.makers)

    def write(self, out: IndexWriter, report: Report) -> None:
        """Gives `out` each row's values, or the cause for which it is bad."""
        fields = [_StoredField(out, field) for field in self._request.fields]
        start = 0
        while start < self.count:
            report(start, self.count)
            began = time.monotonic()
            rows = self._read(np.arange(start, min(start + self._size.rows, self.count)), 0)
            self._size.note(rows, time.monotonic() - began)
            if not start:
                self._refuse_random(rows)
            for cause in itertools.islice(rows.bad.values(), int(not out.notes)):
                out.note(cause)
            for number, field in enumerate(fields):
                field.add(rows, rows.columns[number] if rows.columns else None)
            start += rows.size
        for field in fields:
            field.close()

    def _refuse_random(self, first: _Rows) -> None:
        if not self._request.repeats:
            return
        places = np.arange(self._request.repeats) % first.size
        again = self._read(places, 1)
        for (row, place), (number, field) in itertools.product(
            enumerate(places.tolist()), enumerate(self._request.fields)
        ):
            is_array = field.kind == Field.ARRAY
            if again.content(row, number, is_array) != first.content(place, number, is_array):
                raise ValueError(
                    f"derive: {field.name!r} of sample {self._ids[0][place]} differs between two runs, so the stages "
                    "are random or keep a state, and one draw would be stored for every epoch; derive what is the "
                    "same each time, and give the rest to the loader as transform="
                )

    def _ask(self, request: ReadRequest) -> tuple[ReadReply, Array]:
        """The reply and its data. The caller has the admin token, so it may run code."""
        data = np.empty(0, np.uint8)

        def room(size: int) -> Array:
            nonlocal data
            return (data := np.empty(size, np.uint8))

        [reply] = self._reads.read(request, lambda _: None, self._wanted, lambda: True, room)
        return ReadReply.FromString(reply), data

    def _read(self, places: Ints, attempt: int) -> _Rows:
        ids = [each[places] for each in self._ids]
        seeds = mix(derive("derive", attempt), ids[0] + attempt * np.arange(len(places)) * self.count)
        request = ReadRequest(spec=self._request.spec, ids=[each.tobytes() for each in ids], seeds=seeds.tobytes())
        reply, data = self._ask(request)
        if reply.missing_code:
            raise MissingCode(*reply.missing_code)
        for sample in reply.bad:
            # Neither may be stored, since a later run would take it for the sample's own fault.
            if sample.fault == BadSample.STORAGE:
                raise UnavailableError(sample.message)
            if sample.fault == BadSample.FILE:
                raise DataError(sample.message)
        good = len(places) - len(reply.bad)
        bad = dict(sorted((sample.row, sample.message) for sample in reply.bad))
        return _Rows(len(places), [_values(block, data, good) for block in reply.blocks], bad)


def _values(block: Block, data: Array, count: int) -> _Values:
    given = np.frombuffer(block.shapes, np.int64).reshape(count, -1) if block.shapes else list(block.shape)
    shapes = np.broadcast_to(np.asarray(given, np.int64), (count, len(block.shape)))
    starts = np.concatenate([[0], shapes.prod(1).cumsum() * np.dtype(block.dtype).itemsize])
    return _Values(block, shapes, starts, data[block.offset : block.offset + starts[-1]])


class _StoredField:
    """It takes its type from the first good row. Bad rows before that wait."""

    def __init__(self, out: IndexWriter, expected: Field) -> None:
        self._out, self._expected = out, expected
        self._writer: FieldWriter | None = None
        self._waiting: list[str] = []

    def add(self, rows: _Rows, values: _Values | None) -> None:
        if values is None:
            self._waiting += rows.bad.values()
            return
        writer = self._ready(self._writer.field if self._writer else self._field_of(values))
        field, block = writer.field, values.block
        found = {(dtype, len(block.shape)) for dtype in block.row_dtypes or [block.dtype]}
        if field.kind == Field.ARRAY and len(found := found | {(field.dtype, len(field.shape))}) > 1:
            kinds = " and as ".join(f"{dtype} in {count} dimensions" for dtype, count in sorted(found))
            raise ValueError(f"derive: {field.name!r} comes as {kinds}; make them alike, as with ToDtype")
        causes = dict(rows.bad)
        if field.kind != Field.ARRAY and len(nulls := values.nulls()):
            causes |= dict.fromkeys(np.delete(np.arange(rows.size), list(rows.bad))[nulls].tolist(), NULL)
        stored = before = 0
        for row in [*sorted(causes), rows.size]:
            end, starts = row - before, values.starts
            shapes = values.shapes[stored:end] if field.kind == Field.ARRAY else None
            writer.store(values.data[starts[stored] : starts[end]].data, np.diff(starts[stored : end + 1]), shapes)
            stored, before = end + (row not in rows.bad), before + (row in rows.bad)
            if row in causes:
                writer.bad(causes[row])

    def close(self) -> None:
        """If no row was good and not even the number of dimensions is known, the piece goes without the field."""
        if self._writer or self._expected.kind != Field.ARRAY or self._expected.dtype:
            self._ready(self._expected)

    def _ready(self, field: Field) -> FieldWriter:
        self._writer = self._writer or self._out.field(field)
        for cause in self._waiting:
            self._writer.bad(cause)
        self._waiting.clear()
        return self._writer

    def _field_of(self, values: _Values) -> Field:
        name, kind, block = self._expected.name, self._expected.kind, values.block
        if kind == Field.ARRAY:
            return Field(name=name, dtype=block.dtype, shape=[-1] * len(block.shape), channels_last=block.channels_last)
        first = values.data[: values.starts[(values.starts > 0).argmax()]].tobytes()
        return Field(name=name, kind=Field.IMAGE if kind == Field.BYTES and is_image(first) else kind)
