"""Views that take some positions of one parent."""

from __future__ import annotations

import hashlib
from abc import abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from shardfeed.arrays import Ints
from shardfeed.permutation import permute
from shardfeed.v1 import view_pb2
from shardfeed.views.base import Resolved, View, fingerprint_of


class Subset(View):
    """Has its parent's schema, and finds its samples through it."""

    def __init__(self, parent: View, size: int, *identity: str | int) -> None:
        super().__init__(size, [parent])
        self.parent = parent
        self.fields, self.branches, self.distinct = parent.fields, parent.branches, parent.distinct
        self.fingerprint = fingerprint_of(parent.fingerprint, *identity)

    @abstractmethod
    def in_parent(self, positions: Ints) -> Ints:
        """The parent's positions for these of ours."""

    def resolve(self, positions: Ints) -> list[Resolved]:
        return self.parent.resolve(self.in_parent(positions))


class Slice(Subset):
    """Evenly spaced positions."""

    def __init__(self, parent: View, start: int, step: int, count: int) -> None:
        last = start + step * (count - 1)
        if count and not (0 <= start < len(parent) and 0 <= last < len(parent)):
            raise ValueError(f"a slice runs from {start} to {last}, but its view has {len(parent)} samples")
        # One form for equal slices, so that their fingerprints agree.
        start, step = start if count else 0, step if count > 1 else 1
        super().__init__(parent, count, "slice", start, step, count)
        self.start, self.step = start, step

    def in_parent(self, positions: Ints) -> Ints:
        return self.start + self.step * positions

    def to_proto(self, arrays: dict[str, bytes]) -> view_pb2.View:
        parent = self.parent.to_proto(arrays)
        return view_pb2.View(
            slice=view_pb2.View.Slice(parent=parent, start=self.start, step=self.step, count=len(self))
        )


class Selection(Subset):
    """Listed positions."""

    def __init__(self, parent: View, positions: Ints, salt: int = 0) -> None:
        if len(positions) and not 0 <= positions.min() <= positions.max() < len(parent):
            found = f"{positions.min()} to {positions.max()}"
            raise ValueError(f"a selection has positions from {found}, but its view has {len(parent)} samples")
        self._data = positions.astype("<i8", copy=False).tobytes()
        self._digest = hashlib.sha256(self._data).hexdigest()
        super().__init__(parent, len(positions), "selection", self._digest)
        self._positions: Ints = np.frombuffer(self._data, "<i8")
        self.salt = salt or parent.salt
        self.distinct = parent.distinct and bool(np.all(positions[1:] > positions[:-1]))

    def in_parent(self, positions: Ints) -> Ints:
        return self._positions[positions]

    def to_proto(self, arrays: dict[str, bytes]) -> view_pb2.View:
        arrays[self._digest] = self._data
        parent = self.parent.to_proto(arrays)
        return view_pb2.View(selection=view_pb2.View.Selection(parent=parent, positions=self._digest, salt=self.salt))


class Split(Subset):
    """A run of a keyed permutation, which may wrap around its end. It needs no table."""

    def __init__(self, parent: View, key: int, start: int, count: int) -> None:
        if max(start, count) > len(parent):
            raise ValueError(f"a split takes {count} samples from place {start}, but its view has {len(parent)}")
        super().__init__(parent, count, "split", key, start, count)
        self.salt, self._start = key, start

    def in_parent(self, positions: Ints) -> Ints:
        size = len(self.parent)
        return permute(size, self.salt, (positions + self._start) % size) if len(positions) else positions

    def to_proto(self, arrays: dict[str, bytes]) -> view_pb2.View:
        parent = self.parent.to_proto(arrays)
        return view_pb2.View(
            split=view_pb2.View.Split(parent=parent, key=self.salt, start=self._start, count=len(self))
        )


def cut(view: View, where: slice) -> View:
    """`view[where]`. Slices of slices fold into one, so that a loop of them does not nest."""
    if isinstance(view, Slice):
        span = range(view.start, view.start + view.step * len(view), view.step)[where]
        view = view.parent
    else:
        span = range(len(view))[where]
    return view if span == range(len(view)) else Slice(view, span.start, span.step, len(span))


def select(view: View, positions: Ints, salt: int = 0) -> View:
    """The view of these positions. Selections of selections fold into one."""
    if isinstance(view, Selection):
        return Selection(view.parent, view.in_parent(positions), salt or view.salt)
    return Selection(view, positions, salt)


def positions_in(view: View, chosen: ArrayLike) -> Ints:
    """A user's positions (negative ones count from the end) or mask, as checked positions."""
    size, values = len(view), np.asarray(chosen)
    if values.ndim != 1 or (values.size and values.dtype.kind not in "biu"):
        raise TypeError(f"expected a list of positions or a boolean mask, got {values.dtype} of shape {values.shape}")
    if values.dtype.kind == "b":
        if len(values) != size:
            raise ValueError(f"the mask has {len(values)} entries, but the view has {size} samples")
        return np.flatnonzero(values)
    for extreme in (int(values.min()), int(values.max())) if values.size else ():
        if not -size <= extreme < size:
            raise PositionError(f"position {extreme} is out of range: the view has {size} samples")
    positions = values.astype(np.int64)
    positions[positions < 0] += size
    return positions


class PositionError(IndexError, ValueError):
    """A wrong argument, and also what Python expects of indexing past a sequence's end."""
