"""Caffe2's TensorProtos: an image, a label, and perhaps more tensors."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any

import numpy as np

from shardfeed.arrays import Array
from shardfeed.errors import DataError
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.formats.lmdb.cursors import Cursors
from shardfeed_services.worker.formats.lmdb.options import LmdbOptions
from shardfeed_services.worker.formats.lmdb.parsed import scan_parsed
from shardfeed_services.worker.formats.lmdb.table import RecordTable
from shardfeed_services.worker.formats.parsing import protowire
from shardfeed_services.worker.formats.parsing.protowire import DELIMITED, VARINT
from shardfeed_services.worker.index.writer import MAX_DIMENSIONS, IndexWriter

# TensorProto's fields, and its data types.
_DIMS, _DATA_TYPE, _FLOATS, _INT32S, _BYTES, _STRINGS, _NAME, _DOUBLES, _INT64S = 1, 2, 3, 4, 5, 6, 7, 9, 10
_FLOAT, _INT32, _BYTE, _STRING, _INT64, _HALF, _DOUBLE = 1, 2, 3, 4, 10, 12, 13
_SMALL_TYPES = {_INT32: "<i4", 5: "?", 6: "u1", 7: "i1", 8: "<u2", 9: "<i2", _HALF: "<u2"}  # these travel in int32_data
_WIRE_KINDS = {_DIMS: VARINT, _DATA_TYPE: VARINT, _BYTES: DELIMITED, _STRINGS: DELIMITED, _NAME: DELIMITED}
_MAX_CHANNELS = 4
_CLASS, _CLASS_LIST, _DENSE, _WEIGHTED_LIST, _WEIGHTED_CLASS = range(5)


def fits(value: bytes) -> bool:
    """Whether this is a TensorProtos whose first tensor holds something. SSD's AnnotatedDatum starts alike."""
    with suppress(DataError):
        return value.startswith(b"\x0a") and len(_tensors(value)[0]) > 0
    return False


def scan(table: RecordTable, options: LmdbOptions, out: IndexWriter) -> None:
    """Tensor 0 is `image`, tensor 1 `label`, and tensor n after them `tensor_n`."""
    if options.label_type in (None, _CLASS, _WEIGHTED_CLASS) and _scan_classified_images(table, out):
        return
    out.restart()
    examples, found = table.examples(), []
    for row in range(len(examples)):
        with suppress(DataError):
            found.append(_tensors(examples.value(row)))
    single = all(np.size(tensors[1]) == 1 for tensors in found if len(tensors) > 1)
    label_type = (_CLASS if single else _DENSE) if options.label_type is None else options.label_type
    scan_parsed(table, lambda value: _record(_tensors(value), label_type, options.num_labels or 0), out)
    if "image" in out.fields:
        image = out.fields["image"].field
        image.channels_last = image.dtype == "uint8" and len(image.shape) == 3


def _scan_classified_images(table: RecordTable, out: IndexWriter) -> bool:
    """Scans what Caffe2's own tools write, many records at a time. False at the first block with anything else."""
    if not fits(first := table.value(0)):
        return False
    encoded = isinstance(_tensors(first)[0], bytes)
    raw = pb.Field(name="image", dtype="uint8", shape=[-1] * 3, channels_last=True)
    image = out.field(pb.Field(name="image", kind=pb.Field.IMAGE) if encoded else raw)
    label = out.field(pb.Field(name="label", dtype="int64"))
    for block in table.blocks(out.progress):
        cursors = Cursors(block)
        end = cursors.enter(1)
        (a, _), (b, _), (c, has_three) = (cursors.field(_DIMS) for _ in range(3))
        sound = cursors.field(_DATA_TYPE)[0] == (_STRING if encoded else _BYTE)
        offsets, sizes = cursors.skip_delimited(_STRINGS if encoded else _BYTES)
        sound &= (cursors.offsets == end) & (sizes > 0)
        end = cursors.enter(1)
        count, has_count = cursors.field(_DIMS)
        sound &= (count == has_count) & (cursors.field(_DATA_TYPE)[0] == _INT32) & (cursors.enter(_INT32S) == end)
        sound &= cursors.offsets < end
        labels = cursors.varints(sound)
        sound &= cursors.at_end() & (cursors.offsets == end)
        dims = np.stack([a, b, np.where(has_three, c, 1)], axis=1)
        dims = np.where(((a == 1) & (c > _MAX_CHANNELS))[:, None], np.roll(dims, -1, axis=1), dims)
        if not (sound & (encoded | (dims.clip(0).prod(axis=1, dtype=np.float64) == sizes))).all():
            return False
        image.locate(table.file.number, offsets, sizes, None if encoded else dims)
        label.store(labels.astype(np.int32))
    return True


def _record(tensors: list[Any], label_type: int, classes: int) -> dict[str, Any]:
    image, *rest = tensors
    record = {"image": _interleaved(image) if isinstance(image, np.ndarray) and image.dtype == np.uint8 else image}
    if rest:
        label = rest.pop(0)
        weights = rest.pop(0) if rest and label_type == _WEIGHTED_LIST else np.ones(np.size(label))
        record["label"] = label if isinstance(label, bytes) else _label(label.ravel(), label_type, classes, weights)
    return record | {f"tensor_{n}": tensor for n, tensor in enumerate(rest, len(tensors) - len(rest))}


def _interleaved(image: Array) -> Array:
    """Grey images come as H x W, or as 1 x H x W."""
    planar = image.ndim == 3 and image.shape[0] == 1 and image.shape[2] > _MAX_CHANNELS
    return image.reshape(*image.shape[-2:], 1) if planar or image.ndim == 2 else image


def _label(values: Array, label_type: int, classes: int, weights: Any) -> Any:
    values = values.astype(np.int64) if values.dtype.kind in "iu" else values
    if label_type == _DENSE:
        return values
    if label_type in (_CLASS, _WEIGHTED_CLASS):
        if len(values) != 1:
            raise DataError(f"its label has {len(values)} values, expected 1; give label_type=")
        return values[0]
    if isinstance(weights, bytes) or weights.size != len(values) or not ((values >= 0) & (values < classes)).all():
        raise DataError(f"its label is {values[:8].tolist()}; expected classes below {classes}, each with one weight")
    slots = np.zeros(classes, np.float32)
    slots[values.astype(np.int64)] = weights.ravel()
    return slots


def _tensors(value: bytes) -> list[Any]:
    entries = list(protowire.entries(value))
    if not entries or any((entry.number, entry.kind) != (1, DELIMITED) for entry in entries):
        raise DataError("its value is not a TensorProtos")
    return [_tensor(value, protowire.grouped(value, entry.start, entry.end)) for entry in entries]


def _tensor(value: bytes, fields: dict[int, list[protowire.WireField]]) -> Array | bytes:
    if any(entry.kind != _WIRE_KINDS.get(number, entry.kind) for number, found in fields.items() for entry in found):
        raise DataError("its value is not a TensorProtos")
    data_type = fields[_DATA_TYPE][-1].value if _DATA_TYPE in fields else _FLOAT
    values: Array
    if data_type in (_STRING, _BYTE):
        found = fields.get(_STRINGS if data_type == _STRING else _BYTES, [])
        if len(found) != 1:
            raise DataError(f"a tensor has {len(found)} strings of bytes, expected 1")
        if data_type == _STRING:
            return value[found[0].start : found[0].end]
        values = np.frombuffer(value, np.uint8, found[0].value, found[0].start)
    elif data_type in (_FLOAT, _DOUBLE):
        number, dtype = (_FLOATS, "<f4") if data_type == _FLOAT else (_DOUBLES, "<f8")
        values = protowire.floats(value, fields.get(number, []), dtype)
    elif data_type == _INT64:
        values = protowire.integers(value, fields.get(_INT64S, []))
    elif data_type in _SMALL_TYPES:
        values = protowire.integers(value, fields.get(_INT32S, [])).astype(_SMALL_TYPES[data_type])
        values = values.view("<f2") if data_type == _HALF else values
    else:
        raise DataError(f"a tensor has the unknown data type {data_type}")
    dims = [entry.value for entry in fields.get(_DIMS, [])] or [len(values)]
    if len(dims) > MAX_DIMENSIONS or not all(0 <= size < 2**31 for size in dims) or math.prod(dims) != len(values):
        raise DataError(f"a tensor has the shape {dims[:MAX_DIMENSIONS]}, but {len(values)} values")
    return values.reshape(dims if len(values) else 0)
