"""Writes one column as one field. Its type follows from the schema, and only "is it an image" looks at values."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardfeed.arrays import Array, Bools, Ints
from shardfeed.schema import image_lists
from shardfeed.schema.nulls import HOLDS_NULL
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.formats.tables import arrays
from shardfeed_services.worker.index.escapes import CSV
from shardfeed_services.worker.index.images import IMAGE_HEAD_BYTES, is_image
from shardfeed_services.worker.index.writer import IndexWriter

_VALUES_TO_SNIFF = 16
_ONLY_A_PATH = "it only names a path, which is followed only if files= says so"


class Block(NamedTuple):
    """What is known of some rows besides their values."""

    bad: Mapping[int, str]
    file: int
    mapping: Any
    escapes: int | None
    offsets: Ints | None
    escaped_sizes: Ints | None = None

    def address(self, values: Array) -> int | None:
        """Where these values lie in the file, if they do."""
        if self.mapping is None or not values.size:
            return None
        offset = values.ctypes.data - self.mapping.address
        return offset if 0 <= offset <= self.mapping.size - values.nbytes else None


class Column:
    """`feature` is Hugging Face's description of it, if any, and `fill` what stands for a null, if anything."""

    def __init__(self, field: pb.Field, feature: Any, fill: Any, out: IndexWriter) -> None:
        self.writer = out.field(field)
        self._field, self._feature, self._fill, self._out = self.writer.field, feature, fill, out
        self._sniffed = False

    def add(self, column: Any, block: Block) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Called after the last row."""

    def _runs(self, rows: int, block: Block, faults: Sequence[tuple[Bools, str]] = ()) -> Iterator[slice]:
        """Yields each run of sound rows, for the caller to write, and writes the rows between as bad."""
        causes = {row: cause for mask, cause in reversed(faults) for row in np.flatnonzero(mask).tolist()}
        start = 0
        for row, cause in sorted({**causes, **block.bad}.items()):
            if row > start:
                yield slice(start, row)
            self.writer.bad(cause)
            start = row + 1
        if start < rows:
            yield slice(start, rows)

    def _filled(self, column: Any) -> Any:
        try:
            return column.fill_null(pa.scalar(self._fill, column.type))
        except (pa.ArrowException, TypeError, ValueError, OverflowError):
            raise self._unfit(column.type) from None

    def _unfit(self, kind: object) -> ValueError:
        return ValueError(
            f"fill has {self._fill!r} for {self._field.name!r}, which is {kind} in {self._out.source}; "
            "expected a value of that type"
        )


class NumberColumn(Column):
    def __init__(self, name: str, kind: Any, feature: Any, fill: Any, out: IndexWriter) -> None:
        inner, rank = arrays.innermost(kind)
        rank = len(kind.shape) if isinstance(kind, pa.FixedShapeTensorType) else rank
        names = item(feature, "names") if item(feature, "_type") == "ClassLabel" else None
        classes = [str(each) for each in names] if isinstance(names, list) else []
        field = pb.Field(name=name, dtype=arrays.dtype_of(inner), shape=[-1] * rank, classes=classes)
        if pa.types.is_temporal(inner):
            field.encoding = str(pa.timestamp(inner.unit) if pa.types.is_timestamp(inner) else inner)
            out.note(f"the column {name!r} is served as the integers behind its {inner}")
        super().__init__(field, feature, fill, out)
        numbers = np.ravel(np.array(fill, object)) if rank else [fill]
        if fill is not None and not all(arrays.can_fill(field.dtype, each) for each in numbers):
            raise self._unfit(field.dtype)

    def add(self, column: Any, block: Block) -> None:
        fills_rows = isinstance(self._fill, list)
        if fills_rows and column.null_count:
            column = self._filled(column)
        values, bounds, shapes, holes, uneven = arrays.flatten(column, None if fills_rows else self._fill)
        nulls = holes & arrays.nulls_of(column)
        advice = f"as_json=[{self._field.name!r}] serves the column as JSON"
        faults = [(holes & ~nulls, HOLDS_NULL), (uneven, f"its lists differ in length; {advice}")]
        start = block.address(values) if shapes.size else None
        offsets = np.full(len(column), -1) if start is None else start + bounds[:-1] * values.itemsize
        bounds, data = bounds * values.itemsize, values.view(np.uint8)
        for run in self._runs(len(column), block, faults):
            self.writer.scatter(
                data, bounds[run.start : run.stop + 1], nulls[run], block.file, offsets[run], shapes[run]
            )


class StringColumn(Column):
    """Text or bytes, which may be those of a struct of `bytes` and `path`."""

    def __init__(self, name: str, kind: Any, feature: Any, fill: Any, out: IndexWriter) -> None:
        image = item(feature, "_type") == "Image" and not arrays.is_text(kind)
        served = pb.Field.TEXT if arrays.is_text(kind) else pb.Field.IMAGE if image else pb.Field.BYTES
        super().__init__(pb.Field(name=name, kind=served, upright=image), feature, fill, out)

    def add(self, column: Any, block: Block) -> None:
        faults = []
        if members := arrays.members_of(column):
            column = members["bytes"].cast(pa.large_binary())
            faults.append((arrays.nulls_of(column) & ~arrays.nulls_of(members["path"]), _ONLY_A_PATH))
        if self._field.kind == pb.Field.BYTES and not self._sniffed and column.null_count < len(column):
            self._sniffed = True
            if _mostly_images(column):
                self._field.kind = pb.Field.IMAGE
        offsets = np.full(len(column), -1) if block.offsets is None else block.offsets
        if self._fill is not None and column.null_count:
            offsets = np.where(arrays.nulls_of(column), -1, offsets)
            column = self._filled(column)
        data, bounds = arrays.strings_of(column)
        if (start := block.address(data)) is not None:
            offsets = start + bounds[:-1]
        nulls = arrays.nulls_of(column)
        if block.escapes is not None:
            self.writer.hash_text(data[bounds[0] : bounds[-1]], np.where(nulls, -1, np.diff(bounds)))
            if self._fill is not None:  # a fill is stored and has no escapes, and a field's values are all alike
                offsets = np.full(len(column), -1)
            elif block.escaped_sizes is not None and (block.escaped_sizes != np.diff(bounds)).any():
                self._field.escaped, self._field.quoted = True, block.escapes == CSV
                bounds = np.append(0, block.escaped_sizes.cumsum())
        for run in self._runs(len(column), block, faults):
            self.writer.scatter(data, bounds[run.start : run.stop + 1], nulls[run], block.file, offsets[run])


class JsonColumn(Column):
    """Anything else. Unless JSON was `asked` for, lists of files become lists of images if the first files are."""

    def __init__(self, name: str, kind: Any, feature: Any, fill: Any, out: IndexWriter, asked: bool) -> None:
        field = pb.Field(name=name, kind=pb.Field.TEXT, encoding="JSON", empty_lists=not asked and arrays.is_list(kind))
        super().__init__(field, feature, fill, out)
        self._sniffed = not (field.empty_lists and holds_files(kind.value_type))
        inner = feature[0] if isinstance(feature, list) and feature else item(feature, "feature")
        if not self._sniffed and item(inner, "_type") == "Image":
            self._become_images()
            self._field.upright = self._sniffed = True

    def add(self, column: Any, block: Block) -> None:
        if self._fill is None:
            self._field.json_nulls += column.null_count - sum(not column[row].is_valid for row in block.bad)
        if self._field.empty_lists and (self._fill or arrays.list_lengths(column).any()):
            self._field.empty_lists = False
        if not self._sniffed and (files := _files_in(column)).null_count < len(files):
            self._sniffed = True
            if _mostly_images(files):
                self._become_images()
        if self._field.kind == pb.Field.IMAGES:
            self._add_images(column, block)
            return
        for run in self._runs(len(column), block):
            rows = (self._fill if row is None else row for row in column[run].to_pylist())
            self.writer.store([_ENCODER.encode(row) for row in rows])

    def close(self) -> None:
        valued = self._field.json_nulls < self.writer.count
        if self._field.kind == pb.Field.TEXT and valued and not self._field.empty_lists:
            self._out.note(f"the column {self._field.name!r} is served as JSON text")

    def _become_images(self) -> None:
        """The rows so far had no image, so their JSON is what `image_lists` would have made of them."""
        self._field.kind, self._field.encoding, self._field.empty_lists = pb.Field.IMAGES, "", False
        if self._fill not in (None, []):
            raise self._unfit("a list of images")

    def _add_images(self, column: Any, block: Block) -> None:
        files, nulls = _files_in(column), arrays.nulls_of(column)
        bounds = np.append(0, arrays.list_lengths(column).cumsum())
        holes = arrays.any_within(arrays.nulls_of(files), bounds)
        for run in self._runs(len(column), block, [(holes, "one of its images is null, or only names a path")]):
            for row in range(run.start, run.stop):
                images = self._fill if nulls[row] else files[bounds[row] : bounds[row + 1]].to_pylist()
                self.writer.store_one(image_lists.pack(images))


def column_for(name: str, kind: Any, feature: Any, fill: Any, as_json: bool, out: IndexWriter) -> Column:
    """The writer for a column of this type."""
    if not as_json and arrays.dtype_of(arrays.innermost(kind)[0]):
        return NumberColumn(name, kind, feature, fill, out)
    if not as_json and (arrays.is_text(kind) or holds_files(kind)):
        return StringColumn(name, kind, feature, fill, out)
    return JsonColumn(name, kind, feature, fill, out, as_json)


def holds_files(kind: Any) -> bool:
    """Whether each value could be a file's content."""
    return arrays.is_binary(kind) or (arrays.is_embedded_file(kind) and _is_bytes(kind.field("bytes").type))


def item(mapping: Any, key: str) -> Any:
    return mapping.get(key) if isinstance(mapping, dict) else None


def _is_bytes(kind: Any) -> bool:
    return arrays.is_binary(kind) or bool(pa.types.is_null(kind))


def _files_in(lists: Any) -> Any:
    files = lists.flatten()
    return arrays.members_of(files).get("bytes", files)


def _mostly_images(column: Any) -> bool:
    firsts = [column[row].as_py() for row in np.flatnonzero(~arrays.nulls_of(column))[:_VALUES_TO_SNIFF].tolist()]
    return 2 * sum(is_image(each[:IMAGE_HEAD_BYTES]) for each in firsts) > len(firsts)


def _plain(value: Any) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


_ENCODER = json.JSONEncoder(ensure_ascii=False, default=_plain)
