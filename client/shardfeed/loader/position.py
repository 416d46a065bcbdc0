"""Where a loader stands: what it has handed over, and where its next iterator starts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from shardfeed.batch import Receipt
from shardfeed.order.offset import NO_OFFSET, Offset, Stop, stop_at
from shardfeed.order.options import Order
from shardfeed.order.steps import Cursor


@dataclass(slots=True)
class IteratorProgress:
    """How far one iterator has come. It keeps each receipt, and works the rest out only when someone asks."""

    size: int
    order: Order
    offset: Offset
    last: Cursor | Receipt

    @property
    def cursor(self) -> Cursor:
        last = self.last
        return last if isinstance(last, Cursor) else last.cursor

    @property
    def stop(self) -> Stop:
        return stop_at(self.size, self.order, self.offset, self.cursor)


class Position:
    """All that a loader knows of its place. It plans and reads nothing."""

    def __init__(self) -> None:
        self.upcoming = Cursor(0)
        """Where the next iterator starts."""
        self.offset: Offset | None = None
        """None until an epoch is begun, set or loaded. Until then, earlier loaders decide."""
        self.loaded: Mapping[str, Any] | None = None
        """A state from which no iterator has begun yet."""
        self._handed_over: Cursor | IteratorProgress = self.upcoming

    @property
    def cursor(self) -> Cursor:
        """The point after the last batch that was handed over."""
        handed_over = self._handed_over
        return handed_over if isinstance(handed_over, Cursor) else handed_over.cursor

    def move_to(self, cursor: Cursor) -> None:
        self._handed_over = self.upcoming = cursor

    def set_epoch(self, epoch: int) -> None:
        """A position that was loaded is kept if it lies in this epoch. An offset that is in use or was loaded stays."""
        if self.offset is None:
            self.offset = NO_OFFSET
        if self.upcoming.epoch != epoch:
            self.upcoming, self.loaded = Cursor(epoch), None
        self.move_to(self.upcoming)

    def load(self, state: Mapping[str, Any], cursor: Cursor, offset: Offset) -> None:
        self.move_to(cursor)
        self.loaded, self.offset = state, offset

    def follow(self, progress: IteratorProgress) -> None:
        """Moves with an iterator that begins now. The next one gives the epoch after it."""
        self._handed_over, self.offset, self.loaded = progress, progress.offset, None
        self.upcoming = Cursor(progress.cursor.epoch + 1)
