"""`with_columns`: turns a user's arrays into pieces, which go straight to the workers."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from shardfeed.arrays import Array, Ints
from shardfeed.cluster.client import Cluster
from shardfeed.cluster.connection import DEFAULT_TIMEOUT_SECONDS
from shardfeed.derive.dispatch import Piece, make_dataset
from shardfeed.errors import LimitError
from shardfeed.schema.pieces import COLUMNS, piece_name
from shardfeed.v1.dataset_pb2 import Field, Source
from shardfeed.v1.pieces_pb2 import StoreRequest
from shardfeed.v1.pieces_pb2_grpc import PiecesStub
from shardfeed.views.base import View
from shardfeed.views.fields import Extended
from shardfeed.views.mixing import Mix
from shardfeed.views.whole import Whole

# A request holds less than their sum, and a worker takes 64 MiB.
_PIECE_BYTES, MAX_SAMPLE_BYTES = 16 << 20, 32 << 20


class _Column(NamedTuple):
    field: Field
    values: Array | list[Any]  # an array with a row for each sample, or a list of arrays or of bytes
    sizes: Ints
    shapes: Ints

    def part(self, rows: slice) -> StoreRequest.Values:
        values = self.values[rows]
        data = values.tobytes() if isinstance(values, np.ndarray) else b"".join(values)
        sizes, shapes = self.sizes[rows].tobytes(), self.shapes[rows].tobytes()
        return StoreRequest.Values(field=self.field, data=data, sizes=sizes, shapes=shapes)


def with_columns(cluster: Cluster, view: View, given: Mapping[str, Any]) -> View:
    """The view with these fields, each of which has a value for every position."""
    if isinstance(view, Mix):
        raise ValueError("a mix repeats samples, so it takes no columns; add them to its sources, then mix")
    if not given or not len(view):
        raise ValueError("with_columns needs a view that has samples, and a field, as in with_columns(score=array)")
    columns = [_column(name, values, len(view)) for name, values in given.items()]
    sizes = sum((it.sizes + 8 * (1 + it.shapes.shape[1]) for it in columns), np.zeros(len(view), np.int64))
    if sizes.max() > MAX_SAMPLE_BYTES:
        raise LimitError(
            f"sample {sizes.argmax()} has {sizes.max():,} bytes in {list(given)}, and the limit is "
            f"{MAX_SAMPLE_BYTES:,}; save the values in files, then register and zip them"
        )

    def request(piece: Piece) -> StoreRequest:
        rows = slice(piece.start, piece.start + piece.rows)
        return StoreRequest(name=piece.name, count=piece.rows, fields=[it.part(rows) for it in columns])

    def named(start: int, rows: int) -> Piece:
        content = request(Piece("", start, rows)).SerializeToString(deterministic=True)
        return Piece(piece_name(COLUMNS, hashlib.sha256(content).hexdigest()), start, rows)

    def store(address: str, piece: Piece) -> Iterator[Source]:
        with cluster.connection.at(address, PiecesStub) as stub:
            source = stub.Store(request(piece), DEFAULT_TIMEOUT_SECONDS)
        yield source

    starts = np.flatnonzero(np.diff(sizes.cumsum() // _PIECE_BYTES, prepend=-1))
    pieces = list(map(named, starts.tolist(), np.diff(starts, append=len(view)).tolist()))
    stem = f"{view.branches[0].datasets[0].name}.columns"
    return Extended(view, Whole(make_dataset(cluster, stem, pieces, store, "Storing columns")))


def _column(name: str, given: Any, count: int) -> _Column:
    if isinstance(given, str | bytes | Mapping | set) or not hasattr(given, "__len__") or len(given) != count:
        found = f"has {len(given)} values" if isinstance(given, list | tuple) or np.ndim(given) else f"is {given!r:.60}"
        raise ValueError(f"the column {name!r} {found}; expected a list or array of {count}, one for each sample")
    if np.ma.is_masked(given):
        raise ValueError(f"the column {name!r} has masked values; fill them in first")
    if not isinstance(given, list | tuple) and (array := np.asarray(given)).dtype.kind not in "OSUT":
        return _even(name, array)
    values = list(given)
    for kind, type_ in ((Field.TEXT, str), (Field.BYTES, bytes)):
        if all(isinstance(value, type_) for value in values):
            encoded = [value.encode() for value in values] if kind == Field.TEXT else values
            sizes = np.fromiter(map(len, encoded), np.int64, count)
            return _Column(Field(name=name, kind=kind), encoded, sizes, np.empty((count, 0), np.int64))
    if all(isinstance(value, int | float | np.number) for value in values):
        return _even(name, np.array(values))
    arrays = [np.asarray(value) for value in values]
    for position, array in enumerate(arrays):
        if array.dtype.kind not in "biufc" or array.ndim != arrays[0].ndim:
            raise TypeError(
                f"the column {name!r} has {values[position]!r:.60} at {position}; expected all text, all bytes, all "
                "numbers, or all arrays of numbers with as many dimensions"
            )
    dtype = np.result_type(*({it.dtype for it in arrays if it.size} or {arrays[0].dtype})).newbyteorder("<")
    shapes = np.array([it.shape for it in arrays], np.int64).reshape(count, arrays[0].ndim)
    field = Field(name=name, dtype=dtype.name, shape=[-1] * arrays[0].ndim)
    return _Column(field, [it.astype(dtype).tobytes() for it in arrays], shapes.prod(1) * dtype.itemsize, shapes)


def _even(name: str, array: Array) -> _Column:
    if array.dtype.kind not in "biufc":
        raise TypeError(f"the column {name!r} is {array.dtype}; expected numbers, booleans, text or bytes")
    array = array.astype(array.dtype.newbyteorder("<"), copy=False)
    shapes = np.broadcast_to(np.array(array.shape[1:], np.int64), (len(array), array.ndim - 1))
    sizes = np.broadcast_to(np.int64(array[:1].nbytes), len(array))
    return _Column(Field(name=name, dtype=array.dtype.name, shape=array.shape[1:]), array, sizes, shapes)
