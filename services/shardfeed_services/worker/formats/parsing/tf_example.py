"""Finds the features of many `tf.train.Example` or `SequenceExample` messages at once, level by level."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from shardfeed.arrays import Array, Bools, Ints
from shardfeed.errors import DataError, LimitError
from shardfeed_services.worker.formats.parsing import protowire
from shardfeed_services.worker.index.writer import MAX_FIELDS

BYTES, FLOATS, INTEGERS = 1, 2, 3
"""A feature's kind is the number of its field in `tf.train.Feature`."""

MAX_ENTRIES = 1 << 22

# Below this many messages, a step of NumPy calls costs more than reading them one by one.
_FEW = 32
_CONTEXT, _SEQUENCES, _KEY, _VALUE = 1, 2, 1, 2


class Spans(NamedTuple):
    """Pieces of a block, in the order in which they lie: each one's record, parent, field number and extent."""

    rows: Ints
    parents: Ints
    numbers: Ints
    starts: Ints
    ends: Ints

    def where(self, chosen: Array) -> Spans:
        """Some of them."""
        return Spans(*(column[chosen] for column in self))


class Feature(NamedTuple):
    """One name's values in a block. All but `pieces` and `kind` have an item for each record."""

    kind: int  # 0 if no record says
    starts: Ints  # of the serialised Feature or FeatureList; -1 where the record has none
    ends: Ints
    steps: Ints  # 1 outside a FeatureList
    widths: Ints  # values in a step; -1 where steps differ
    mixed: Bools  # of another kind than `kind`
    pieces: Spans  # the strings, or the runs of numbers


class Examples:
    """The records at these places of `block`. After `features`, `wrong` marks those that are no Example."""

    def __init__(self, block: bytes, starts: Ints, ends: Ints, wrong: Bools) -> None:
        self.wrong = wrong.copy()
        self._block = block
        self._bytes = np.frombuffer(block, np.uint8)
        rows = np.arange(len(starts))
        self._records = Spans(rows, rows, rows, starts, ends).where(~wrong)

    def features(self) -> dict[tuple[str, bool], Feature]:
        """By name, and by whether it is a FeatureList."""
        found: dict[tuple[str, bool], Feature] = {}
        parts = self._children(self._records, 2)
        for sequence in (False, True):
            for name, values in self._named(parts.where(parts.numbers == (_SEQUENCES if sequence else _CONTEXT))):
                found[name, sequence] = self._feature(values, sequence)
        return found

    def values(self, kind: int, pieces: Spans) -> Array:
        """The numbers in these pieces, end to end."""
        data = self._join(pieces)
        whole = [protowire.WireField(1, protowire.DELIMITED, len(data), 0, len(data))]
        return protowire.floats(data, whole) if kind == FLOATS else protowire.integers(data, whole)

    def _join(self, spans: Spans) -> bytes:
        return b"".join(self._slices(spans))

    def _slices(self, spans: Spans) -> list[bytes]:
        block = self._block
        return [block[start:end] for start, end in zip(spans.starts.tolist(), spans.ends.tolist(), strict=True)]

    def _named(self, maps: Spans) -> Iterator[tuple[str, Spans]]:
        entries = self._children(maps, 1)
        halves = self._children(entries, 2)
        keys, values = (halves.where(halves.numbers == number) for number in (_KEY, _VALUE))
        for half in (keys, values):
            self.wrong[entries.rows[np.bincount(half.parents, minlength=len(entries.rows)) != 1]] = True
        keys, values = (half.where(~self.wrong[half.rows]) for half in (keys, values))
        names = self._slices(keys)
        numbers = {name: number for number, name in enumerate(sorted(set(names)))}
        if len(numbers) > MAX_FIELDS:
            raise LimitError(f"the records have more than the limit of {MAX_FIELDS} features; pass raw=True")
        codes = np.fromiter(map(numbers.__getitem__, names), np.int64, len(names))
        for name, number in numbers.items():
            named = values.where(np.flatnonzero(codes == number))
            last = np.diff(named.rows, append=-1) != 0  # a map keeps the last value of a repeated key
            yield name.decode(errors="backslashreplace"), named.where(last)

    def _feature(self, values: Spans, sequence: bool) -> Feature:
        count = len(self.wrong)
        steps = self._children(values, 1) if sequence else values
        lists = self._children(steps, 3)
        kind = int(np.bincount(lists.numbers, minlength=1).argmax())
        mixed = np.bincount(lists.rows[lists.numbers != kind], minlength=count) > 0
        lists = lists.where(lists.numbers == kind)
        unpacked = {FLOATS: protowire.FIXED32, INTEGERS: protowire.VARINT}.get(kind, protowire.DELIMITED)
        pieces = self._children(lists, 1, unpacked)
        counts = np.bincount(lists.parents[pieces.parents], self._count(kind, pieces), len(steps.rows)).astype(np.int64)
        widths = np.zeros(count, np.int64)
        widths[steps.rows] = counts
        widths[steps.rows[counts != widths[steps.rows]]] = -1
        starts, ends = np.full((2, count), -1)
        starts[values.rows], ends[values.rows] = values.starts, values.ends
        return Feature(kind, starts, ends, np.bincount(steps.rows, minlength=count), widths, mixed, pieces)

    def _count(self, kind: int, pieces: Spans) -> Ints:
        """How many values each piece holds."""
        sizes = pieces.ends - pieces.starts
        if kind == FLOATS:
            self.wrong[pieces.rows[sizes % 4 != 0]] = True
            return sizes // 4
        if kind != INTEGERS:
            return np.ones_like(sizes)
        self.wrong[pieces.rows[(sizes > 0) & (self._bytes[pieces.ends - 1] >= 0x80)]] = True
        last_bytes = np.flatnonzero(np.frombuffer(self._join(pieces), np.uint8) < 0x80)
        return np.diff(np.searchsorted(last_bytes, sizes.cumsum()), prepend=0)

    def _children(self, messages: Spans, highest: int, unpacked: int = protowire.DELIMITED) -> Spans:
        """The fields of these messages. One that the schema lacks makes its record wrong: any bytes might parse."""
        found = [np.empty((4, 0), np.int64)]
        at = messages.starts.copy()
        active = np.flatnonzero(at < messages.ends)
        slow: list[int] = []
        while len(active) >= _FEW:
            tags = self._bytes[at[active]].astype(np.int64)
            sizes, starts = self._lengths(at[active] + 1)
            usual = (tags & 0x87 == protowire.DELIMITED) & (starts + sizes <= messages.ends[active])
            slow += active[~usual].tolist()
            found.append(np.stack([active, tags >> 3, starts, starts + sizes]).compress(usual, axis=1))
            active = active[usual]
            at[active] = found[-1][3]
            active = active[at[active] < messages.ends[active]]
        for parent in slow + active.tolist():
            try:
                rest = list(
                    islice(protowire.entries(self._block, int(at[parent]), int(messages.ends[parent])), MAX_ENTRIES)
                )
            except DataError:
                rest = []
            if 0 < len(rest) < MAX_ENTRIES and all(each.kind in (protowire.DELIMITED, unpacked) for each in rest):
                found.append(np.array([(parent, each.number, each.start, each.end) for each in rest]).T)
            else:
                self.wrong[messages.rows[parent]] = True
        columns = np.concatenate(found, axis=1)
        parents, numbers, starts, ends = columns[:, columns[0].argsort(kind="stable")]
        children = Spans(messages.rows[parents], parents, numbers, starts, ends)
        known = (numbers >= 1) & (numbers <= highest)
        self.wrong[children.rows[~known]] = True
        return children if known.all() else children.where(known)

    def _lengths(self, at: Ints) -> tuple[Ints, Ints]:
        """The varints at these places, and where they end. One of over five bytes comes out past the block."""
        values, more, ends = np.zeros_like(at), np.ones(len(at), np.bool_), at.copy()
        for shift in range(0, 35, 7):
            byte = self._bytes.take(ends, mode="clip").astype(np.int64) * more
            values |= (byte & 0x7F) << shift
            ends += more
            more = byte >= 0x80
            if not more.any():
                break
        return values + more * len(self._bytes), ends
