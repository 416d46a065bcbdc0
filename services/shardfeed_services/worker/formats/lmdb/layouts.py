"""Recognises what an LMDB's values are, and hands them to the scanner of that layout."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from shardfeed.errors import DataError
from shardfeed_services.worker.formats.lmdb import caffe2, datum, ocr, plain, serialized
from shardfeed_services.worker.formats.lmdb.options import LmdbOptions
from shardfeed_services.worker.formats.lmdb.samples import in_order, stems_of, without_bookkeeping
from shardfeed_services.worker.formats.lmdb.table import RecordTable, read_table
from shardfeed_services.worker.index.images import is_image
from shardfeed_services.worker.index.writer import IndexWriter, OpenFile


class _Layout(NamedTuple):
    fits: Callable[[bytes], bool]
    scan: Callable[[RecordTable, LmdbOptions, IndexWriter], None]
    bookkeeping_fits: bool = False  # its bookkeeping values look like its samples


_LAYOUTS = {
    "images": _Layout(is_image, plain.scan_images),
    "datum": _Layout(datum.fits, datum.scan),
    "caffe2": _Layout(caffe2.fits, caffe2.scan),
    "pickle": _Layout(serialized.is_pickle, serialized.scan_pickles, True),
    "msgpack": _Layout(serialized.is_msgpack, serialized.scan_msgpack, True),
    "plain": _Layout(lambda _: True, plain.scan, True),
}


def scan_environment(file: OpenFile, options: LmdbOptions, out: IndexWriter) -> None:
    """Describes the samples of one data file to `out`."""
    table, bookkeeping = without_bookkeeping(read_table(file, options.database, out), options.skip_keys, _is_sample)
    if not len(table):
        raise DataError(f"{file.name} is empty: it holds no samples; check that its writer committed")
    if bookkeeping:
        out.note(f"these keys are not samples: {', '.join(key.decode() for key in bookkeeping)}")
    name: str | None = options.layout or ("plain" if options.dtype else None)
    if name == "ocr" or (name is None and ocr.fits(stems_of(table))):
        ocr.scan(table, bookkeeping.get(b"num-samples"), out)
        return
    name = name or _recognise(table)
    table = in_order(table, options, images=name == "images")
    _LAYOUTS[name].scan(table, options, out)
    for block in table.blocks(out.progress):
        out.keys(block.keys())
    for field in (writer.field for writer in out.fields.values() if len(writer.field.shape) == 3):
        if field.name in ("image", "value"):
            field.bgr = options.channels == "bgr"
            field.channels_last = field.channels_last if options.channels_last is None else options.channels_last


def _layout_of(value: bytes) -> str:
    return next(name for name, layout in _LAYOUTS.items() if layout.fits(value))


def _is_sample(value: bytes) -> bool:
    return not _LAYOUTS[_layout_of(value)].bookkeeping_fits


def _recognise(table: RecordTable) -> str:
    """The layout of at least half of some examples, so that a damaged record does not decide."""
    examples = table.examples()
    votes = Counter(_layout_of(examples.value(row)) for row in range(len(examples)))
    return next((name for name in _LAYOUTS if 2 * votes[name] >= len(examples)), "plain")
