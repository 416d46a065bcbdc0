"""Steps through many protobuf messages at once, reading only the bytes around their tags."""

from __future__ import annotations

import numpy as np

from shardfeed.arrays import Bools, Ints
from shardfeed_services.worker.formats.lmdb.table import RecordTable
from shardfeed_services.worker.formats.lmdb.windows import read_windows
from shardfeed_services.worker.formats.parsing.protowire import DELIMITED, MAX_VARINT_BYTES, VARINT

_WINDOW = 64


class Cursors:
    """One place in each of a table's values. A step moves those that stand at the field asked for.

    Steps never fail: a cursor that meets nonsense is marked, and `at_end` is false for it.
    """

    def __init__(self, table: RecordTable) -> None:
        self.offsets: Ints = table["offset"].copy()
        self._file = table.file
        self._ends: Ints = self.offsets + table["size"]
        self._sound = np.ones(len(table), np.bool_)
        self._starts = self.offsets.copy()  # of the windows
        self._windows = read_windows(self._file, self._starts, _WINDOW)

    def next_is(self, tag: int) -> Bools:
        """Which stand at this one-byte tag."""
        self._refill()
        found: Bools = self._windows[np.arange(len(self._starts)), self.offsets - self._starts] == tag
        return found & (self.offsets < self._ends)

    def field(self, number: int, kind: int = VARINT) -> tuple[Ints, Bools]:
        """Steps over a tag and the varint after it. Gives the varint, or 0, and which had the field."""
        present = self.next_is(number << 3 | kind)
        self.offsets += present
        return self.varints(present), present

    def varints(self, which: Bools) -> Ints:
        """Steps these over a varint. Gives it, and 0 for the others."""
        self._refill()
        values, rows = np.zeros(len(which), np.int64), np.flatnonzero(which)
        for shift in range(0, 7 * MAX_VARINT_BYTES, 7):
            if not len(rows):
                break
            byte = self._windows[rows, self.offsets[rows] - self._starts[rows]].astype(np.int64)
            values[rows] |= (byte & 0x7F) << shift
            self.offsets[rows] += 1
            rows = rows[byte >= 0x80]
        self._sound[rows] = False
        return values

    def enter(self, number: int) -> Ints:
        """Steps into a length-delimited field that must be there. Gives the offset at which it ends."""
        sizes, present = self.field(number, DELIMITED)
        self._sound &= present
        return self.offsets + sizes

    def skip_delimited(self, number: int) -> tuple[Ints, Ints]:
        """Steps over a length-delimited field. Gives its payload's offset, and its size or 0."""
        return self.skip(self.field(number, DELIMITED)[0])

    def skip(self, sizes: Ints) -> tuple[Ints, Ints]:
        """Steps over bytes without reading them. Gives their offset and size."""
        self._sound &= (sizes >= 0) & (sizes <= self._ends - self.offsets)
        starts = self.offsets
        self.offsets = starts + np.where(self._sound, sizes, 0)
        return starts, sizes

    def at_end(self) -> Bools:
        """Which have been understood, from their first byte to their last."""
        done: Bools = self.offsets == self._ends
        return done & self._sound

    def _refill(self) -> None:
        stale = np.flatnonzero(self.offsets + MAX_VARINT_BYTES > self._starts + _WINDOW)
        self._starts[stale] = self.offsets[stale]
        self._windows[stale] = read_windows(self._file, self.offsets[stale], _WINDOW)
