"""Scans values that have to be parsed one by one, and serves their large parts in place.

A large value is usually one blob with a few bytes around it. So it is first parsed with its middle left unread and
a marker there. If one blob of the result covers all of the middle, the parse cannot have depended on it.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from shardfeed.errors import DataError
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.formats.lmdb.table import RecordTable
from shardfeed_services.worker.formats.lmdb.uniform import WORTH_LOCATING, NotUniformError, Uniform, find
from shardfeed_services.worker.formats.parsing.plain_data import NotPlainError
from shardfeed_services.worker.index.images import is_image
from shardfeed_services.worker.index.records import Located, Records
from shardfeed_services.worker.index.writer import MAX_FIELDS, IndexWriter, OpenFile

type Parse = Callable[[bytes], dict[Any, Any]]

_EDGE = 2048  # what is read at each end of a large value
_LARGE = 16 * _EDGE
_ROWS_AT_ONCE = 512
_GAP = 4096
_MARKER = os.urandom(16)  # never stored; random so that no value can hold it


def scan_uniform(table: RecordTable, parse: Parse, out: IndexWriter) -> bool:
    """`scan_parsed`, for small values that are all sound and alike. If they are not, it writes nothing."""
    if table["size"].max() >= _LARGE:
        return False
    uniform = Uniform(table.file.number, out)
    try:
        for start in range(0, len(table), _ROWS_AT_ONCE):
            out.progress(start, len(table))
            block = table[start : start + _ROWS_AT_ONCE]
            values = _values(block)
            uniform.add(list(map(parse, values)), values, block["offset"])
    except (NotUniformError, DataError):
        out.restart()
        return False
    uniform.close()
    return True


def _values(block: RecordTable) -> list[bytes]:
    """With one read, if they lie close together."""
    offsets, sizes = block["offset"], block["size"]
    low, high = int(offsets.min()), int((offsets + sizes).max())
    if high - low > sizes.sum() + _GAP * len(block):
        return list(map(block.file.read, offsets.tolist(), sizes.tolist()))
    data = block.file.read(low, high - low)
    return [data[at : at + size] for at, size in zip((offsets - low).tolist(), sizes.tolist(), strict=True)]


def scan_parsed(table: RecordTable, parse: Parse, out: IndexWriter) -> None:
    """Writes `parse(value)` for each row. A DataError makes a bad sample, but a NotPlainError ends the scan."""
    first_failure = ""
    with Records(out) as records:
        for block in table.blocks():
            for offset, size in zip(block["offset"].tolist(), block["size"].tolist(), strict=True):
                out.progress(records.count, len(table))
                try:
                    record = _from_edges(table.file, offset, size, parse) if size >= _LARGE else None
                    if record is None:
                        value = table.file.read(offset, size)
                        record = _located(parse(value), value, table.file.number, offset)
                except NotPlainError:
                    raise
                except DataError as error:
                    first_failure = first_failure or f"the key {table.key(records.count)!r}: {error}"
                    records.bad(str(error))
                else:
                    records.add(record)
    if not out.fields:
        cause = first_failure or "they hold no fields"
        raise DataError(f'{table.file.name} has no value that can be read ({cause}); layout="plain" serves bytes')


def _from_edges(file: OpenFile, offset: int, size: int, parse: Parse) -> dict[Any, Any] | None:
    middle = _MARKER.ljust(size - 2 * _EDGE, b"\0")
    value = file.read(offset, _EDGE) + middle + file.read(offset + size - _EDGE, _EDGE)
    try:
        record = _located(parse(value), value, file.number, offset)
    except DataError:
        return None
    start, end = offset + _EDGE, offset + size - _EDGE
    doubtful = [part for part in record.values() if not _is_clear_of(part, start, end)]
    if len(doubtful) != 1 or not isinstance(blob := doubtful[0], Located):
        return None
    return record if blob.offset <= start and end <= blob.offset + blob.size else None


def _is_clear_of(part: Any, start: int, end: int) -> bool:
    """Whether `part` surely holds none of the file's bytes from `start` to `end`."""
    if isinstance(part, Located):
        return part.offset + part.size <= start or end <= part.offset
    if isinstance(part, list | tuple):
        return all(isinstance(item, int | float) for item in part)
    if isinstance(part, bytes | str | np.ndarray):
        return (part.nbytes if isinstance(part, np.ndarray) else len(part)) < _EDGE
    return not isinstance(part, dict)


def _located(record: dict[Any, Any], value: bytes, file: int, offset: int) -> dict[Any, Any]:
    """`record`, with each blob whose bytes are in `value` replaced by where they are."""
    if len(record) > MAX_FIELDS:
        raise NotPlainError(f"a value has {len(record)} items, and a sample at most {MAX_FIELDS} fields")
    placed = dict(record)
    for name, part in record.items():
        if isinstance(part, np.ndarray) and part.nbytes >= WORTH_LOCATING:
            data = part.astype(part.dtype.newbyteorder("<"), copy=False).tobytes()
            if (start := find(value, data)) >= 0:
                placed[name] = Located(file, offset + start, len(data), pb.Field.ARRAY, part.dtype.name, part.shape)
        elif isinstance(part, bytes) and len(part) >= WORTH_LOCATING and (start := find(value, part)) >= 0:
            placed[name] = Located(
                file, offset + start, len(part), pb.Field.IMAGE if is_image(part) else pb.Field.BYTES
            )
    return placed
