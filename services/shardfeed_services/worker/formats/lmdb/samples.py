"""Which records of a database are samples, and in what order."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np

from shardfeed.errors import DataError
from shardfeed_services.worker.formats.lmdb.options import LmdbOptions
from shardfeed_services.worker.formats.lmdb.table import OTHER, WORD, RecordTable

_RESERVED = {b"__len__", b"__keys__", b"num-samples"}
# Also ordinary words, which may name a sample where other samples are named by words.
_BOOKKEEPING = {
    *(b"length", b"metadata", b"nextid", b"deleted_ids", b"num_examples", b"num_samples"),
    *(b"serialization_format", b"id_to_idx", b"total_number"),
}
_MAX_STRAYS = 16
_RESOLUTION = re.compile(rb"(4|8|16|32|64|128|256|512|1024|2048|4096)-")


def without_bookkeeping(
    table: RecordTable, skip_keys: tuple[str, ...] | None, is_sample: Callable[[bytes], bool]
) -> tuple[RecordTable, dict[bytes, RecordTable]]:
    """The samples, and the other records by key. `is_sample` vouches for a value whatever its key."""
    if skip_keys is not None:
        skipped = {key.encode() for key in skip_keys}
        rows = np.flatnonzero(np.isin(table["key_size"], [len(key) for key in skipped]))
        dropped = {key: row for key, row in zip(table[rows].keys(), rows.tolist(), strict=True) if key in skipped}
    else:
        rows = np.flatnonzero(table["form"] == WORD)
        words = dict(zip(table[rows].keys(), rows.tolist(), strict=True))
        others = len(table) - len(words)
        # A few words among keys that are all numbers are about the samples, even words that we have not met.
        strays = len(words) <= min(_MAX_STRAYS, others // 2) and not (table["form"] == OTHER).any()
        named_by_words = len(words.keys() - _RESERVED - _BOOKKEEPING) > others

        def is_bookkeeping(key: bytes, row: int) -> bool:
            if key in _RESERVED or not (strays or key in _BOOKKEEPING):
                return key in _RESERVED
            value = table.value(row)
            return value.isdigit() if named_by_words else not is_sample(value)

        dropped = {key: row for key, row in words.items() if is_bookkeeping(key, row)}
    kept = np.ones(len(table), np.bool_)
    kept[list(dropped.values())] = False
    return table[kept] if dropped else table, {key: table[[row]] for key, row in dropped.items()}


def stems_of(table: RecordTable) -> list[bytes]:
    """The stems of the keys, if every key is a stem and a number."""
    return [] if table["form"].min() < 0 else [table.stems[form] for form in np.flatnonzero(np.bincount(table["form"]))]


def in_order(table: RecordTable, options: LmdbOptions, images: bool) -> RecordTable:
    """By number if the keys are numbers, since they sort as 0, 1, 10, 2; otherwise in key order."""
    stems = stems_of(table)
    sizes = sorted(int(stem[:-1]) for stem in stems) if images and all(map(_RESOLUTION.fullmatch, stems)) else []
    if options.size in sizes:
        return table.with_stem(b"%d-" % options.size)
    if options.size is not None:
        raise DataError(f"{table.file.name} has no images of size={options.size}; its resolutions are {sizes}")
    if len(sizes) > 1:
        raise DataError(f"{table.file.name} holds each image at several resolutions; give size= as one of {sizes}")
    return table.by_number() if len(stems) == 1 else table
