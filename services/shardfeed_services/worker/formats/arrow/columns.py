"""Turns Arrow's record batches into fields. It is imported only once pyarrow is known to be there."""

from __future__ import annotations

import base64
import json
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardfeed.arrays import Array, Bools
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.formats.parsing.bad_samples import good_runs
from shardfeed_services.worker.index.images import IMAGE_HEAD_BYTES, is_image
from shardfeed_services.worker.index.writer import IndexWriter

_VALUES_TO_SNIFF = 16


class Columns:
    """Writes the batches of one file. Values that lie in `mapping`, the file's own bytes, are served from there.

    A field's type follows from the schema, so that all shards agree. Only "is it an image" looks at values.
    """

    def __init__(self, schema: Any, as_json: Collection[str], file: int, mapping: Any, out: IndexWriter) -> None:
        self._features = _features(schema)
        self._as_json, self._file, self._mapping, self._out = as_json, file, mapping, out
        self._sniffed: set[str] = set()

    def add(self, batch: Any) -> None:
        """Appends a batch's rows."""
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            for leaf in self._leaves(name, column, _item(self._features, name)):
                self._add(*leaf)

    def _leaves(self, name: str, column: Any, feature: Any) -> Iterator[tuple[str, Any, Any, str]]:
        """A struct gives a field for each member. With each comes what a null in it means."""
        if isinstance(column, pa.DictionaryArray):
            self._out.expect(len(column) * column.dictionary.nbytes // max(len(column.dictionary), 1))
            column = column.dictionary_decode()
        if isinstance(column, pa.ExtensionArray) and not isinstance(column, pa.FixedShapeTensorArray):
            column = column.storage
        if name in self._as_json or not pa.types.is_struct(column.type):
            yield name, column, feature, "it is null"
            return
        members = dict(zip((each.name for each in column.type), column.flatten(), strict=True))
        if members.keys() == {"bytes", "path"}:
            yield name, members["bytes"], feature, "it is null, or only names a path, which is not followed"
        else:
            for member, values in members.items():
                yield from self._leaves(f"{name}.{member}", values, _item(feature, member))

    def _add(self, name: str, column: Any, feature: Any, null: str) -> None:
        kind, rank = _innermost(column.type)
        if name not in self._as_json and pa.types.is_null(column.type):  # other shards may know its type
            self._out.note(f"the column {name!r} is left out where it holds only nulls")
        elif name not in self._as_json and _dtype(kind):
            self._add_numbers(name, column, feature)
        elif name not in self._as_json and not rank and (_is_text(kind) or _is_binary(kind)):
            self._add_strings(name, column, feature, null)
        else:
            if name not in self._out.fields:
                self._out.field(pb.Field(name=name, kind=pb.Field.TEXT, encoding="JSON"))
                self._out.note(f"the column {name!r} is served as JSON text")
            self._out.fields[name].store(
                [json.dumps(row, ensure_ascii=False, default=_plain) for row in column.to_pylist()]
            )

    def _add_strings(self, name: str, column: Any, feature: Any, null: str) -> None:
        if name not in self._out.fields:
            image = _item(feature, "_type") == "Image"
            kind = pb.Field.TEXT if _is_text(column.type) else pb.Field.IMAGE if image else pb.Field.BYTES
            self._out.field(pb.Field(name=name, kind=kind))
        writer = self._out.fields[name]
        if writer.field.kind == pb.Field.BYTES and name not in self._sniffed and column.null_count < len(column):
            self._sniffed.add(name)
            firsts = [each.as_py() for each in column[:1024] if each.is_valid][:_VALUES_TO_SNIFF]
            if 2 * sum(is_image(each[:IMAGE_HEAD_BYTES]) for each in firsts) > len(firsts):
                writer.field.kind = pb.Field.IMAGE
        column = column.cast(pa.large_binary())
        _, ends, data = column.buffers()
        offsets = np.frombuffer(ends, np.int64, len(column) + 1, 8 * column.offset)
        values = np.frombuffer(data or b"", np.uint8)
        sizes, start = np.diff(offsets), self._place(values)
        for run in good_runs(writer, [(_nulls(column), null)]):
            if start is None:
                writer.store(values[offsets[run.start] : offsets[run.stop]], sizes[run])
            else:
                writer.locate(self._file, start + offsets[run], sizes[run])

    def _add_numbers(self, name: str, column: Any, feature: Any) -> None:
        values, bounds, shapes, nulls, uneven = _flatten(column)
        if name not in self._out.fields:
            names = _item(feature, "names") if _item(feature, "_type") == "ClassLabel" else None
            classes = [str(each) for each in names] if isinstance(names, list) else []
            self._out.field(pb.Field(name=name, dtype=values.dtype.name, shape=[-1] * shapes.shape[1], classes=classes))
            if pa.types.is_temporal(kind := _innermost(column.type)[0]):
                self._out.note(f"the column {name!r} is served as the integers behind its {kind}")
        writer = self._out.fields[name]
        advice = f"as_json=[{name!r}] serves the column as JSON"
        faults = [(nulls, f"it is or holds a null; {advice}"), (uneven, f"its lists differ in length; {advice}")]
        start = self._place(values)
        for run in good_runs(writer, faults):
            if start is None or not shapes.size:
                writer.store(values[bounds[run.start] : bounds[run.stop]], shapes=shapes[run])
            else:
                writer.locate(self._file, start + bounds[run] * values.itemsize, shapes=shapes[run])

    def _place(self, values: Array) -> int | None:
        """Where these values lie in the file, if they do."""
        if self._mapping is None or not values.size:
            return None
        offset = values.ctypes.data - self._mapping.address
        return offset if 0 <= offset <= self._mapping.size - values.nbytes else None


def _flatten(column: Any) -> tuple[Array, Array, Array, Bools, Bools]:
    """All the values in nested lists; and each row's bounds in them, shape, nulls and unevenness."""
    rows = len(column)
    tensor = None
    if isinstance(column, pa.FixedShapeTensorArray):
        tensor, column = column.type.shape, column.storage
    bounds, dims = np.arange(rows + 1), []
    nulls, uneven = np.zeros((2, rows), np.bool_)
    while True:
        if column.null_count:
            nulls |= _any_within(_nulls(column), bounds)
        if not _is_list(column.type):
            break
        lengths = pc.list_value_length(column).fill_null(0).to_numpy().astype(np.int64)
        counts = np.diff(bounds)
        dims.append(np.where(counts > 0, np.append(lengths, 0)[bounds[:-1]], getattr(column.type, "list_size", 0)))
        uneven |= _any_within(lengths != np.repeat(dims[-1], counts), bounds)
        bounds, column = np.append(0, lengths.cumsum())[bounds], column.flatten()
    if pa.types.is_boolean(column.type):
        values = column.fill_null(False).to_numpy(zero_copy_only=False)
    else:
        dtype = np.dtype(_dtype(column.type))
        data = column.buffers()[1] if len(column) else b""
        values = np.frombuffer(data, dtype, len(column), column.offset * dtype.itemsize if len(column) else 0)
    shapes = np.array(dims, np.int64).reshape(len(dims), rows).T if tensor is None else np.tile(tensor, (rows, 1))
    return values, bounds, shapes, nulls, uneven


def _any_within(flags: Bools, bounds: Array) -> Bools:
    found: Bools = np.diff(np.searchsorted(np.flatnonzero(flags), bounds)) > 0
    return found


def _nulls(column: Any) -> Bools:
    mask: Bools = column.is_null().to_numpy(zero_copy_only=False)
    return mask


def _innermost(kind: Any) -> tuple[Any, int]:
    rank = 0
    if isinstance(kind, pa.FixedShapeTensorType) and (kind.permutation or []) == sorted(kind.permutation or []):
        kind = kind.storage_type
    while _is_list(kind):
        kind, rank = kind.value_type, rank + 1
    return kind, rank


def _is_list(kind: Any) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _is_text(kind: Any) -> bool:
    return str(kind) in ("string", "large_string", "string_view")


def _is_binary(kind: Any) -> bool:
    return str(kind).startswith(("binary", "large_binary", "fixed_size_binary"))


def _dtype(kind: Any) -> str:
    """NumPy's name for a type of numbers, or nothing."""
    if pa.types.is_boolean(kind):
        return "bool"
    if pa.types.is_floating(kind):
        return f"float{kind.bit_width}"
    if pa.types.is_integer(kind) or (pa.types.is_temporal(kind) and not pa.types.is_interval(kind)):
        return f"{'u' * pa.types.is_unsigned_integer(kind)}int{kind.bit_width}"
    return ""


def _plain(value: Any) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


def _item(mapping: Any, key: str) -> Any:
    return mapping.get(key) if isinstance(mapping, dict) else None


def _features(schema: Any) -> Any:
    """Hugging Face's description of the columns, if there is one."""
    return _item(_item(json.loads((schema.metadata or {}).get(b"huggingface", b"{}")), "info"), "features")
