"""Reads JSON records as record batches, after a pass that finds the schema."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardfeed.arrays import Array, Bools, Ints
from shardfeed.errors import DataError, LimitError
from shardfeed_services.worker.formats.tables.arrays import numbers_of, strings_from
from shardfeed_services.worker.formats.text import json_syntax as syntax
from shardfeed_services.worker.formats.text.blocks import Places, Rows, SchemaChanged, in_parallel
from shardfeed_services.worker.formats.text.json_records import Block, blocks
from shardfeed_services.worker.index.escapes import JSON, PLAIN, unescape
from shardfeed_services.worker.index.writer import MAX_FIELDS

MAX_STRUCT_DEPTH = 8
MAX_STRUCT_MEMBERS = 256
"""An object with more keys than this, over all records, has data for keys. It stays JSON."""

Name = tuple[str, ...]

_NOT_UTF8 = -1
_CAUSES = {
    syntax.BROKEN: "is not valid JSON",
    syntax.NO_OBJECT: "is not a JSON object",
    syntax.TOO_DEEP: f"is nested deeper than the limit of {syntax.MAX_NESTING}",
    syntax.TOO_WIDE: f"has more than the limit of {MAX_FIELDS} keys",
    _NOT_UTF8: "is not UTF-8; if the file has another encoding, pass encoding=",
}
_OBJECT = syntax.OBJECT | 1 << syntax.LEAVES
_STRING = syntax.STRING | 1 << syntax.LEAVES
_NUMBERS = {
    0: pa.null(),
    syntax.BOOL: pa.bool_(),
    syntax.INT: pa.int64(),
    syntax.FLOAT: pa.float64(),
    syntax.INT | syntax.FLOAT: pa.float64(),
}


class _Parsed(NamedTuple):
    """A block's records, and by name the rows of `syntax.members` that hold their values."""

    lines: Ints
    bad: dict[int, str]
    values: dict[Name, Ints]
    wide: set[Name]


class JsonTable:
    """`text` gives the UTF-8 anew for each pass.

    Members of objects are columns, such as "meta.url". Of the top-level keys, it reads those in `columns`, or all.
    If `hopeful`, the schema is that of the first block, and `rows` may raise SchemaChanged.
    """

    def __init__(
        self,
        text: Callable[[], Iterator[bytes]],
        name: str,
        columns: Collection[str] | None = None,
        as_json: Collection[str] = (),
        hopeful: bool = False,
    ) -> None:
        self._text, self._name, self._as_json = text, name, as_json
        self._wanted = None if columns is None else {*columns, *(each.partition(".")[0] for each in columns)}
        self._signatures: dict[Name, int] = {}
        self._whole: frozenset[Name] = frozenset()
        self._parents: set[Name] = set()
        self.keys: dict[str, None] = {}
        """All the top-level keys, up to the limit on fields."""
        self._survey(hopeful)
        order = {name: place for place, name in enumerate(self._signatures)}
        names = sorted(filter(self._is_column, order), key=lambda it: [order[it[: n + 1]] for n in range(len(it))])
        self._columns = {".".join(name): name for name in names}
        if len(self._columns) < len(names):
            twice = next(".".join(name) for name in names if self._columns[".".join(name)] != name)
            raise DataError(f"{self._name} has {twice!r} both as a key and within an object; rename one of them")
        self.types = {column: self._type(name, 0) for column, name in self._columns.items()}
        """By column, its Arrow type; None for JSON, which comes as text."""

    def rows(self) -> Iterator[Rows]:
        """All the records."""
        return (each for each in in_parallel(self._rows, blocks(self._text(), self._name)) if len(each.lines))

    def _survey(self, hopeful: bool) -> None:
        first_cause, sound = "", 0
        for parsed in in_parallel(self._parse, blocks(self._text(), self._name)):
            first_cause = first_cause or next(iter(parsed.bad.values()), "")
            sound += len(parsed.lines) - len(parsed.bad)
            for name, values in parsed.values.items():
                self._signatures[name] = self._signatures.get(name, 0) | _signature(values)
            self._keep_whole(parsed.wide)
            if len(self._signatures) > MAX_FIELDS and sum(map(self._is_column, self._signatures)) > MAX_FIELDS:
                raise self._too_many()
            if hopeful and sound and self._signatures:
                break
        if first_cause and not sound:
            raise DataError(f"{self._name} has no record that can be read: {first_cause}; expected JSON objects")

    def _keep_whole(self, wide: set[Name]) -> None:
        """Stops taking apart what has turned out to be no struct."""
        members: dict[Name, int] = {}
        for name in self._signatures:
            members[name[:-1]] = members.get(name[:-1], 0) + 1
        self._whole |= wide | {
            name
            for name, count in members.items()
            if name and (count > MAX_STRUCT_MEMBERS or self._signatures[name] & ~syntax.NULL != _OBJECT)
        }
        self._parents = members.keys() - self._whole
        self._signatures = {
            name: signature
            for name, signature in self._signatures.items()
            if not any(name[:depth] in self._whole for depth in range(1, len(name)))
        }

    def _is_column(self, name: Name) -> bool:
        return name not in self._parents

    def _too_many(self) -> LimitError:
        return LimitError(f"{self._name} has more than the limit of {MAX_FIELDS} fields; pick some with columns=[...]")

    def _type(self, name: Name, more: int) -> Any:
        signature = (self._signatures[name] | more) & ~(syntax.NULL | syntax.ESCAPED)
        if ".".join(name) in self._as_json:
            return None
        if signature == _STRING:
            return pa.large_string()
        leaves = signature >> syntax.LEAVES & (1 << syntax.LISTS - syntax.LEAVES) - 1
        rank = (signature >> syntax.LISTS).bit_length()
        kind = _NUMBERS.get(signature & (1 << syntax.LEAVES) - 1)
        if kind is None or leaves not in (0, 1 << rank):
            return None
        for _ in range(rank):
            kind = pa.list_(kind)
        return kind

    def _parse(self, block: Block) -> _Parsed:
        starts, ends, lines = block.records()
        verdicts, found = syntax.members(block.data, starts, ends, MAX_FIELDS)
        if len(wrong := _not_utf8(block.data, starts, ends)):
            verdicts[wrong] = _NOT_UTF8
            found = found[verdicts[found[:, syntax.ROW]] == syntax.SOUND]
        kept = verdicts != syntax.BLANK
        if not kept[:-1].all():
            found[:, syntax.ROW] = (kept.cumsum() - 1)[found[:, syntax.ROW]]
        verdicts, lines = verdicts[kept], lines[kept]
        bad = {row: f"line {lines[row]} {_CAUSES[verdicts[row]]}" for row in np.flatnonzero(verdicts).tolist()}
        parsed = _Parsed(lines, bad, {}, set())
        self._gather(block.data, (), found, parsed)
        return parsed

    def _gather(self, data: Array, parent: Name, found: Ints, parsed: _Parsed) -> None:
        groups = _by_key(data, found, MAX_STRUCT_MEMBERS if parent else 16 * MAX_FIELDS)
        if groups is None:
            if not parent:
                raise self._too_many()
            parsed.wide.add(parent)
            return
        for key, values in groups.items():
            if not parent and len(self.keys) < MAX_FIELDS:
                self.keys[key] = None
            if not parent and self._wanted is not None and key not in self._wanted:
                continue
            name = (*parent, key)
            parsed.values[name] = values
            objects = values[values[:, syntax.SIGNATURE] == _OBJECT]
            is_whole = name in self._whole or len(name) > MAX_STRUCT_DEPTH or ".".join(name) in self._as_json
            if len(objects) and not is_whole:
                verdicts, inner = syntax.members(data, *_spans(objects), MAX_STRUCT_MEMBERS)
                inner[:, syntax.ROW] = objects[inner[:, syntax.ROW], syntax.ROW]
                if verdicts.any():
                    parsed.wide.add(name)
                else:
                    self._gather(data, name, inner, parsed)

    def _fits(self, name: Name, values: Ints) -> bool:
        if name in self._parents:
            return _signature(values) & ~syntax.NULL in (0, _OBJECT)
        return name in self._signatures and bool(self._type(name, _signature(values)) == self._type(name, 0))

    def _rows(self, block: Block) -> Rows:
        parsed = self._parse(block)
        if parsed.wide or not all(self._fits(*each) for each in parsed.values.items()):
            raise SchemaChanged
        arrays, places = {}, {}
        for column, name in self._columns.items():
            values = parsed.values.get(name, np.empty((0, syntax.END + 1), np.int64))
            values = _only(values, values[:, syntax.SIGNATURE] != syntax.NULL)
            starts, ends = np.zeros((2, len(parsed.lines)), np.int64)
            starts[values[:, syntax.ROW]], ends[values[:, syntax.ROW]] = _spans(values)
            present, kind = ends > 0, self.types[column]
            if kind is not None and kind != pa.large_string():
                arrays[column] = _numbers(block.data, starts, ends, kind)
                continue
            escapes = np.full(len(starts), PLAIN if kind is None else JSON, np.uint8)
            if kind is not None:
                starts, ends = starts + present, ends - present
            text, bounds = unescape(block.data, starts, ends, escapes)
            arrays[column] = strings_from(text, bounds, present)
            places[column] = Places(block.offset + starts, ends - starts)
        return Rows(pa.RecordBatch.from_pydict(arrays), parsed.lines, parsed.bad, places)


def _signature(values: Ints) -> int:
    return int(np.bitwise_or.reduce(values[:, syntax.SIGNATURE]))


def _only(values: Ints, kept: Bools) -> Ints:
    return values if kept.all() else values.compress(kept, 0)


def _spans(values: Ints) -> tuple[Ints, Ints]:
    return values[:, syntax.START].copy(), values[:, syntax.END].copy()


def _by_key(data: Array, found: Ints, most: int) -> dict[str, Ints] | None:
    """Members by key, in order of first use; None if there are too many. Of a key that an object repeats, the last."""
    keys = pa.py_buffer(found[:, syntax.KEY_HASH].copy())
    hashes = pa.Array.from_buffers(pa.int64(), len(found), [None, keys]).dictionary_encode()
    if len(hashes.dictionary) > most:
        return None
    codes = numbers_of(hashes.indices).astype(np.uint16)
    spellings: dict[str, list[Ints]] = {}
    for rows in np.split(codes.argsort(kind="stable"), np.bincount(codes).cumsum())[:-1]:
        key = json.loads(data[found[rows[0], syntax.KEY_START] : found[rows[0], syntax.KEY_END]].tobytes())
        spellings.setdefault(key.encode(errors="replace").decode(), []).append(rows)
    groups = {}
    for key, parts in spellings.items():
        rows = parts[0] if len(parts) == 1 else np.sort(np.concatenate(parts))
        values = found.take(rows, 0)
        groups[key] = _only(values, np.diff(values[:, syntax.ROW], append=-1) != 0)
    return groups


def _not_utf8(data: Array, starts: Ints, ends: Ints) -> list[int]:
    try:
        strings_from(data, np.array([0, len(data)])).validate(full=True)
    except pa.ArrowInvalid:
        records = (data[start:end].tobytes() for start, end in zip(starts, ends, strict=True))
        return [row for row, each in enumerate(records) if each.decode(errors="ignore").encode() != each]
    return []


def _numbers(data: Array, starts: Ints, ends: Ints, kind: Any) -> Any:
    rank = 0
    while pa.types.is_list(kind):
        kind, rank = kind.value_type, rank + 1
    text, bounds, depths, firsts = syntax.leaves(data, starts, ends, rank)
    array = strings_from(text, bounds, np.diff(bounds) > 0)
    array = pa.nulls(len(array)) if pa.types.is_null(kind) else array.cast(kind)
    for depth in reversed(range(rank)):
        offsets = np.append(firsts[depths == depth], len(array)).astype(np.int32)
        array = pa.ListArray.from_arrays(offsets, array, mask=None if depth else pa.array(ends == 0))
    return array
