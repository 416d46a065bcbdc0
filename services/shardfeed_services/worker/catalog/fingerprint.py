"""The hash of a source's samples.

Checkpoints carry the fingerprint, so what enters it must never change. It must not depend on paths, times or offsets,
nor on how a column happens to be stored.
"""

from __future__ import annotations

import hashlib
import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO

import numpy as np

from shardfeed.arrays import Ints
from shardfeed.v1.dataset_pb2 import Field
from shardfeed_services.worker.index.blobs import CHUNK_BYTES, read_part
from shardfeed_services.worker.index.columns import CHUNK_ROWS, Column, Run
from shardfeed_services.worker.index.escapes import escapes_of, unescape
from shardfeed_services.worker.index.source_index import SourceIndex
from shardfeed_services.worker.storage.files import open_file

WHOLE_BYTES = 64 << 20
SAMPLES = 1000
_GAP_BYTES = 8 << 10
_STRETCH_BYTES = 256 << 10

Update = Callable[[bytes | memoryview], None]


def fingerprint(index: SourceIndex, everything: bool = False) -> tuple[str, bool]:
    """A hash of the schema, keys, shapes, stored values and located bytes; and whether it covers all of those bytes.

    Options enter through their effect on these, so one that only names a path does not. With `everything`, it
    covers them at any size. Text that was hashed as it was scanned is always covered, and without its escapes.
    """
    source, entry = index.source, index.entry
    values = {field.name: entry.manifest["owned"][~index.values_file(field.name)] for field in source.fields}
    kept = {name: entry.size(part) for name, part in values.items()}
    texts = {name: each["text"] for name, each in entry.manifest["fields"].items() if "text" in each}
    is_long = sum(size for size, _ in texts.values()) > WHOLE_BYTES
    located = sum(field.total_bytes - kept[field.name] for field in source.fields if field.name not in texts)
    whole = everything or located <= WHOLE_BYTES
    digest = hashlib.sha256(f"{source.count} {len(index.keys)}".encode())
    _hash_changes(digest.update, _lengths(index.keys.ends))
    digest.update(index.keys.data)
    for field in sorted(source.fields, key=lambda field: field.name):
        schema = [field.name, field.kind, field.dtype, [*field.shape], field.channels_last, field.bgr, [*field.classes]]
        digest.update(json.dumps(schema).encode())
        if is_long and field.name in texts:
            digest.update(texts[field.name][1])
            continue
        if field.escaped:
            _hash_unescaped(digest.update, index, field)
            continue
        columns = index.field(field.name)
        for column in (columns.sizes, *columns.dims):
            _hash_changes(digest.update, column.pieces())
        for data in read_part(entry.folder, values[field.name]):
            digest.update(data)
        if field.total_bytes > kept[field.name]:
            for rows in Run(source.count, 0, 1).chunks() if whole or field.name in texts else [_spaced(source.count)]:
                _hash_located(digest.update, index, field.name, rows)
    return digest.hexdigest()[:32], whole


def _spaced(count: int) -> Ints:
    """Up to `SAMPLES` evenly spaced numbers below `count`, with the first and the last."""
    return np.array(sorted({place * (count - 1) // (SAMPLES - 1) for place in range(SAMPLES)}), np.int64)


def _lengths(ends: Column) -> Iterator[Ints]:
    last = 0
    for start in range(0, ends.rows, CHUNK_ROWS):
        chunk = ends.take(np.arange(start, min(start + CHUNK_ROWS, ends.rows)))
        yield np.diff(chunk, prepend=last)
        last = int(chunk[-1])


def _hash_changes(update: Update, pieces: Iterable[Ints | Run]) -> None:
    """Hashes (row, value) wherever the value changes, which takes no time for a constant."""
    row, last = 0, None
    for piece in pieces:
        if isinstance(piece, Run) and not piece.step:
            if piece.first != last:
                update(np.array([row, piece.first], "<i8").tobytes())
            row, last = row + piece.rows, piece.first
            continue
        for values in piece.chunks() if isinstance(piece, Run) else [piece]:
            changes = np.flatnonzero(np.diff(values, prepend=values[0] - 1 if last is None else last))
            update(np.stack([changes + row, values[changes]], axis=1).astype("<i8").tobytes())
            row, last = row + len(values), int(values[-1])
    update(b"end")


def _hash_unescaped(update: Update, index: SourceIndex, field: Field) -> None:
    """As if the values were stored. They take no more than `WHOLE_BYTES`."""
    texts = []

    def plain_sizes(rows: Ints) -> Ints:
        parts: list[bytes | memoryview] = []
        _hash_located(parts.append, index, field.name, rows)
        sizes = index.field(field.name).sizes.take(rows)
        ends, escapes = sizes.clip(0).cumsum(), np.full(len(rows), escapes_of(field), np.uint8)
        text, bounds = unescape(np.frombuffer(b"".join(parts), np.uint8), ends - sizes.clip(0), ends, escapes)
        texts.append(text)
        return np.where(sizes < 0, sizes, np.diff(bounds))

    _hash_changes(update, map(plain_sizes, Run(index.source.count, 0, 1).chunks()))
    for text in texts:
        update(text.data)


def _hash_located(update: Update, index: SourceIndex, field: str, rows: Ints) -> None:
    columns = index.field(field)
    files, offsets, sizes = (column.take(rows) for column in (columns.files, columns.offsets, columns.sizes))
    located = (files != index.values_file(field)) & (sizes > 0)
    if not located.any():
        return
    files, offsets, sizes = files[located], offsets[located], sizes[located]
    apart = (files[1:] != files[:-1]) | (offsets[1:] != offsets[:-1] + sizes[:-1])
    starts = np.flatnonzero(np.concatenate([[True], apart]))
    files, sizes, offsets = files[starts], np.add.reduceat(sizes, starts), offsets[starts]
    ends = offsets + sizes
    gaps = offsets[1:] - ends[:-1]
    # Short ranges that follow one another closely are read as one stretch.
    apart = (np.diff(files) != 0) | (gaps < 0) | (gaps > _GAP_BYTES) | (sizes[1:] > _STRETCH_BYTES)
    cuts = np.flatnonzero(apart | (np.diff(offsets // _STRETCH_BYTES) != 0)) + 1
    stretches = itertools.pairwise([0, *cuts.tolist(), len(files)])
    for number, group in itertools.groupby(stretches, key=lambda each: files.item(each[0])):
        copy, entry = index.copy, index.entry
        path = (
            copy.files.get(copy.base, number).path if number >= 0 else entry.folder / entry.manifest["owned"][~number]
        )
        with open_file(str(path)) as handle:
            for first, last in group:
                _hash_stretch(update, handle.stream, offsets[first:last], ends[first:last])


def _hash_stretch(update: Update, stream: BinaryIO, starts: Ints, ends: Ints) -> None:
    start, end = starts.item(0), ends.item(-1)
    stream.seek(start)
    if len(starts) == 1:
        for at in range(start, end, CHUNK_BYTES):
            update(stream.read(min(CHUNK_BYTES, end - at)))
        return
    data = memoryview(stream.read(end - start))
    update(b"".join([data[a:b] for a, b in zip((starts - start).tolist(), (ends - start).tolist(), strict=True)]))
