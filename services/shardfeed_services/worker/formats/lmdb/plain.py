"""Layouts in which a record's whole value is the sample: bytes, an array, or an image file."""

from __future__ import annotations

import math

import numpy as np

from shardfeed.errors import DataError
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.formats.lmdb import datum
from shardfeed_services.worker.formats.lmdb.options import LmdbOptions
from shardfeed_services.worker.formats.lmdb.table import RecordTable
from shardfeed_services.worker.index.writer import IndexWriter


def scan(table: RecordTable, options: LmdbOptions, out: IndexWriter) -> None:
    """`value` is an array if the user gave a dtype, and otherwise bytes."""
    if options.dtype is None:
        if options.layout is None and datum.is_annotated(table.value(0)):
            out.note(
                "the values are SSD's AnnotatedDatum, and are served as bytes; parse them in a transform with the "
                "caffe_pb2 of SSD's fork, or register the images that they were made from"
            )
        elif options.layout is None:
            out.note("the values have no known layout, so they are served as bytes; if they are arrays, give dtype=")
        scan_whole(table, pb.Field(name="value", kind=pb.Field.BYTES), out)
        return
    dtype, shape = np.dtype(options.dtype), options.dimensions
    unit = min(abs(math.prod(shape)) * dtype.itemsize, 2**62)
    wrong = table["size"] % unit != 0 if -1 in shape else table["size"] != unit
    if wrong.any():
        row = int(wrong.argmax())
        raise DataError(
            f"{table.file.name}: the key {table.key(row)!r} has {table['size'][row]} bytes, but {dtype.name} of the "
            f"shape {shape} takes {'a multiple of ' * (-1 in shape)}{unit}; check dtype= and shape=, or name the key "
            "in skip_keys= if it is no sample"
        )
    field = pb.Field(name="value", dtype=dtype.name, shape=shape)
    if dtype == dtype.newbyteorder("<"):
        scan_whole(table, field, out)
        return
    writer = out.field(field)
    for row in range(len(table)):
        out.progress(row, len(table))
        writer.store_one(np.frombuffer(table.value(row), dtype).reshape(shape))


def scan_images(table: RecordTable, options: LmdbOptions, out: IndexWriter) -> None:
    """`image` is the value."""
    scan_whole(table, pb.Field(name="image", kind=pb.Field.IMAGE), out)


def scan_whole(table: RecordTable, field: pb.Field, out: IndexWriter) -> None:
    """Serves each value in place as `field`, having read none."""
    writer = out.field(field)
    for block in table.blocks(out.progress):
        writer.locate(table.file.number, block["offset"], block["size"])
