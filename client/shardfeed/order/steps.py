"""What a plan yields: blocks of one rank's steps, and the points between them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from shardfeed.arrays import Bools, Ints, Seeds
from shardfeed.hashing import derive, mix


@dataclass(frozen=True)
class Cursor:
    """A point between two steps, the same on every rank. `Cursor(e)` is the start of epoch e; `Plan.seek` gives others.

    `step` only numbers the next batch. Where the data goes on is told by `offset`, the positions of the epoch that lie
    wholly behind, and `skip`, what is used of the thing that starts there: steps of a budget's window, rows of a
    best-fit window, or tokens of a sample that was cut.
    """

    epoch: int
    step: int = 0
    offset: int = 0
    skip: int = 0


class Totals(NamedTuple):
    """What is known of an epoch under a budget or packing only once it is planned to its end."""

    steps: int
    dropped: int = 0


@dataclass(frozen=True, eq=False)
class Pieces:
    """Under packing, which tokens each entry takes and where they go. A step's entries run by row, then by column."""

    start: Ints
    """The first token, within the sample."""
    length: Ints
    """Tokens of the sample. It is 0 where only the sample's separator fell into this row."""
    column: Ints
    """It is 0 where a row begins."""
    separator: Bools
    """Whether the separator follows these tokens."""

    def __getitem__(self, entries: slice) -> Pieces:
        return Pieces(self.start[entries], self.length[entries], self.column[entries], self.separator[entries])


@dataclass(frozen=True, eq=False)
class Steps:
    """Consecutive steps of one rank in one epoch. An entry is a row of a batch or, under packing, a piece of one."""

    epoch: int
    epoch_seed: int
    first_step: int
    positions: Ints
    """Per entry: its position in the view."""
    places: Ints
    """Per entry: its position in the epoch."""
    valid: Bools
    """Per entry: False for filler."""
    bounds: Ints
    """Step i is entries bounds[i]:bounds[i + 1]. It starts at 0."""
    offsets: Ints
    """Per step: `Cursor.offset` once it has been handed over."""
    skips: Ints | None = None
    """Per step: `Cursor.skip` likewise, or None for 0."""
    pieces: Pieces | None = None

    @cached_property
    def seeds(self) -> Seeds:
        """Per entry: the seed of its random transforms."""
        return mix(derive(self.epoch_seed, "sample"), self.places)

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, steps: slice) -> Steps:
        start, stop, stride = steps.indices(len(self))
        if stride != 1:
            raise ValueError(f"steps are sliced with a stride of {stride}; expected 1, since they are consecutive")
        stop = max(start, stop)
        bounds = self.bounds[start : stop + 1]
        entries = slice(bounds[0], bounds[-1])
        return Steps(
            self.epoch,
            self.epoch_seed,
            self.first_step + start,
            self.positions[entries],
            self.places[entries],
            self.valid[entries],
            bounds - bounds[0],
            self.offsets[start:stop],
            None if self.skips is None else self.skips[start:stop],
            None if self.pieces is None else self.pieces[entries],
        )

    def cursor(self, index: int) -> Cursor:
        """The state once step `index` of these has been handed over. It stays in the epoch, even after the last."""
        skip = 0 if self.skips is None else self.skips.item(index)
        return Cursor(self.epoch, self.first_step + int(index) % len(self) + 1, self.offsets.item(index), skip)
