"""The text recognition layout: a sample is the records "image-N", "label-N" and any others with its number."""

from __future__ import annotations

import numpy as np

from shardfeed.errors import DataError
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.formats.lmdb.samples import stems_of
from shardfeed_services.worker.formats.lmdb.table import RecordTable
from shardfeed_services.worker.formats.lmdb.windows import blocks, read_windows, runs
from shardfeed_services.worker.index.images import IMAGE_HEAD_BYTES, is_image
from shardfeed_services.worker.index.writer import IndexWriter


def fits(stems: list[bytes]) -> bool:
    """Whether keys with these stems are of this layout. Some have labels alone."""
    return b"label-" in stems and b"" not in stems


def scan(table: RecordTable, stated: RecordTable | None, out: IndexWriter) -> None:
    """Each stem is a field. `stated` is the record "num-samples"; what is numbered above it is left over."""
    stems = stems_of(table)
    if not stems or b"" in stems:
        raise DataError(f"{table.file.name} has keys unlike image-000000001, so its layout is not ocr")
    columns = {stem[:-1].decode(errors="backslashreplace"): table.with_stem(stem) for stem in stems}
    numbers = np.sort(table["number"])
    numbers = numbers[np.diff(numbers, prepend=-1) > 0]
    if stated is not None and stated["size"][0] <= 18 and (text := stated.value(0).strip()).isdigit():
        if int(text) != len(numbers):
            out.note(f"num-samples says {int(text)}, and the keys have {len(numbers)} numbers")
        numbers = numbers[numbers <= int(text)]
    if not len(numbers):
        raise DataError(f"{table.file.name} is empty: its num-samples leaves no sample; write it again")
    for name, column in columns.items():
        writer = out.field(pb.Field(name=name, kind=_kind(name, column)))
        own = np.ascontiguousarray(column["number"])
        for block in blocks(len(numbers)):
            out.progress(block.start, len(numbers))
            found = column[np.searchsorted(own, numbers[block]).clip(max=len(own) - 1)]
            present = found["number"] == numbers[block]
            for run in runs(present):
                if present[run.start]:
                    writer.locate(table.file.number, found["offset"][run], found["size"][run])
                else:
                    writer.bad(f"it has no {name} record", run.stop - run.start)
    for block in blocks(len(numbers)):
        out.keys([b"%b%09d" % (stems[0], number) for number in numbers[block].tolist()])


def _kind(name: str, column: RecordTable) -> pb.Field.Kind:
    heads = read_windows(column.file, column.examples()["offset"], IMAGE_HEAD_BYTES)
    if name == "image" or any(is_image(head.tobytes()) for head in heads):
        return pb.Field.IMAGE
    return pb.Field.TEXT if name == "label" else pb.Field.BYTES
