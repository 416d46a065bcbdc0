"""Pickled and msgpack values: folder2lmdb, tensorpack, OCP."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from shardfeed.errors import DataError
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.formats.lmdb.options import LmdbOptions
from shardfeed_services.worker.formats.lmdb.parsed import Parse, scan_parsed, scan_uniform
from shardfeed_services.worker.formats.lmdb.plain import scan_whole
from shardfeed_services.worker.formats.lmdb.table import RecordTable
from shardfeed_services.worker.formats.parsing.plain_data import NotPlainError, unpack_msgpack, unpickle
from shardfeed_services.worker.index.images import IMAGE_HEAD_BYTES, is_image
from shardfeed_services.worker.index.writer import IndexWriter

_MSGPACK_CONTAINERS = {*range(0x81, 0x90), *range(0x91, 0xA0), *range(0xDC, 0xE0)}
_SEQUENCES = (list, tuple)
_CHANNEL_COUNTS = (1, 3, 4)
_BLANKS: dict[int, Any] = {pb.Field.ARRAY: float("nan"), pb.Field.TEXT: "", pb.Field.BYTES: b""}


def is_pickle(value: bytes) -> bool:
    """Whether this starts and ends as a pickle of protocol 2 or later does."""
    return value[:2] in (b"\x80\2", b"\x80\3", b"\x80\4", b"\x80\5") and value.endswith(b".")


def is_msgpack(value: bytes) -> bool:
    """Whether this is exactly one msgpack list or map that is not empty."""
    if not value or value[0] not in _MSGPACK_CONTAINERS:
        return False
    try:
        unpack_msgpack(value)
    except DataError as error:
        return isinstance(error, NotPlainError)
    return True


def scan_pickles(table: RecordTable, options: LmdbOptions, out: IndexWriter) -> None:
    """A field for each item of the values, or `value` as bytes unless all of them are plain data."""
    _scan(table, unpickle, out)


def scan_msgpack(table: RecordTable, options: LmdbOptions, out: IndexWriter) -> None:
    """Like `scan_pickles`."""
    _scan(table, unpack_msgpack, out)


def _scan(table: RecordTable, load: Callable[[bytes], Any], out: IndexWriter) -> None:
    examples, loaded = table.examples(), []
    for row in range(len(examples)):
        with suppress(DataError):
            loaded.append(_with_image_files(load(examples.value(row))))
    names = _item_names(loaded)

    def parse(value: bytes) -> dict[Any, Any]:
        return _record(_with_image_files(load(value)), names)

    try:
        if not scan_uniform(table, parse, out):
            _scan_with_nulls(table, parse, out)
    except NotPlainError as error:
        out.restart()
        out.note(f"the values are served as bytes, since {error}")
        scan_whole(table, pb.Field(name="value", kind=pb.Field.BYTES), out)
    if loaded and "image" in out.fields and len(out.fields["image"].field.shape) == 3:
        shape = getattr(_record(loaded[0], names).get("image"), "shape", None) or [0]
        interleaved = shape[-1] in _CHANNEL_COUNTS and shape[0] not in _CHANNEL_COUNTS
        out.fields["image"].field.channels_last = interleaved


def _scan_with_nulls(table: RecordTable, parse: Parse, out: IndexWriter) -> None:
    """None is a value here, not damage. What stands for it depends on its field's type, so it takes a second pass."""
    nullable: set[str] = set()
    blanks: dict[str, Any] = {}

    def filled(value: bytes) -> dict[Any, Any]:
        record = parse(value)
        nulls = [name for name, item in record.items() if item is None and isinstance(name, str)]
        nullable.update(nulls)
        return record | {name: blanks[name] for name in nulls if name in blanks}

    scan_parsed(table, filled, out)
    for field in (writer.field for name, writer in out.fields.items() if name in nullable):
        if field.kind in _BLANKS:
            blanks[field.name] = [] if field.shape else _BLANKS[field.kind]
    if blanks:
        out.note(f"None is served as NaN for a number, and otherwise as empty, in: {', '.join(blanks)}")
        out.restart()
        scan_parsed(table, filled, out)


def _with_image_files(value: Any) -> Any:
    """Tensorpack keeps an image file in a list, as an array of bytes."""
    if type(value) not in _SEQUENCES or not value or not isinstance(first := value[0], np.ndarray):
        return value
    flat = first.dtype == np.uint8 and first.ndim > 0 and first.size == len(first)
    return [first.tobytes(), *value[1:]] if flat and is_image(first[:IMAGE_HEAD_BYTES].tobytes()) else value


def _item_names(examples: list[Any]) -> list[str] | None:
    """What to call the items of lists and tuples; None if each is one value, such as a list of tokens."""
    rows = [example for example in examples if isinstance(example, list | tuple) and example]
    lengths = [len(row) for row in rows]
    if not rows or all(isinstance(row, list) and len({type(item) for item in row}) == 1 for row in rows):
        blobs = any(isinstance(row[0], bytes | np.ndarray) for row in rows)
        if not blobs:
            return None
    length = max(set(lengths), key=lengths.count)
    if length <= 2 and any(_is_picture(row[0]) for row in rows):
        return ["image", "label"][:length]
    return [str(place) for place in range(length)]


def _is_picture(item: Any) -> bool:
    if isinstance(item, np.ndarray):
        return item.ndim == 3 or (item.ndim == 2 and item.dtype == np.uint8)
    return isinstance(item, bytes) and is_image(item)


def _record(value: Any, names: list[str] | None) -> dict[Any, Any]:
    if names is None:
        return value if isinstance(value, dict) else {"value": value}
    if type(value) not in _SEQUENCES or len(value) != len(names):
        raise NotPlainError(f"some of them are lists of {len(names)} items and some are not")
    return dict(zip(names, value, strict=True))
