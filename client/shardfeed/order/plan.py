"""The steps of every rank in every epoch, for one view and order."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Iterator

import numpy as np

from shardfeed.arrays import Ints
from shardfeed.order.by_length.best_fit import best_fit_rows
from shardfeed.order.by_length.buckets import Buckets
from shardfeed.order.by_length.budget import budget_steps
from shardfeed.order.by_length.concatenate import concatenated_count, concatenated_rows
from shardfeed.order.by_length.packed_rows import row_steps
from shardfeed.order.cuts import Cuts, cut, cut_portion, deal
from shardfeed.order.epoch import Epoch, Stream
from shardfeed.order.offset import NO_OFFSET, Offset
from shardfeed.order.options import Order
from shardfeed.order.steps import Cursor, Steps, Totals
from shardfeed.views.base import View

_BLOCK_ENTRIES = 2**15
_REMEMBERED_EPOCHS = 16


class Plan:
    """Safe to share between threads. `lengths(field, positions)` is asked for one window at a time.

    Under a budget or packing, `count` and `seek` plan the epoch from its start. Nothing else does.
    """

    def __init__(
        self, view: View, order: Order, lengths: Callable[[str, Ints], Ints], offset: Offset = NO_OFFSET
    ) -> None:
        order.check(view)
        self.view, self.order = view, order
        self._stream, self._lengths, self._field = Stream(view, order, offset), lengths, order.length_field(view)
        self._steps_vary = bool(order.max_tokens or order.pack)
        self._totals: dict[tuple[int, int], Totals] = {}  # by epoch and seed
        self._lock = threading.Lock()

    def count(self, epoch: int, epoch_seed: int) -> int:
        """The steps in the whole epoch, which are the same on every rank."""
        span = self._epoch(epoch, epoch_seed, 0)
        if not self._steps_vary:
            return self._cuts(span).steps
        if self.order.packing(self.view) == "concatenate" and self._fixed_length():
            rows = concatenated_count(self.order, span.length, int(self._measure(np.zeros(1, np.int64))[0]))
            if steps := cut(self.order, 0, rows).steps:
                return steps
        return self._planned_totals(epoch, epoch_seed).steps

    def dropped(self, epoch: int, epoch_seed: int, start: Cursor | None = None) -> int:
        """The samples that last_batch="drop" leaves out, over all ranks. A resume at another size gives its `start`."""
        order = self.order
        if order.last_batch != "drop":
            return 0
        if self._steps_vary:
            return self._planned_totals(epoch, epoch_seed).dropped
        span = self._epoch(epoch, epoch_seed, 0)
        if order.partition == "global":
            return (span.length - (start.offset if start else 0)) % order.global_size
        total = len(self.view) if order.epoch_size is None else span.length * order.world_size
        return total - self._cuts(span).steps * order.global_size

    def seek(self, epoch: int, step: int, epoch_seed: int) -> Cursor:
        """The cursor before `step` of an epoch that is read from its start. After its last step is allowed too."""
        if step == 0:
            return Cursor(epoch)
        if step > 0 and self._steps_vary:
            for block in self.steps(Cursor(epoch), 0, epoch_seed):
                if step <= block.first_step + len(block):
                    return block.cursor(step - block.first_step - 1)
        count = self.count(epoch, epoch_seed)
        if not 0 <= step <= count:
            raise ValueError(f"step is {step}; expected 0 to {count}, the number of steps in epoch {epoch}")
        if self.order.partition != "global":
            return Cursor(epoch, step)
        return Cursor(epoch, step, int(self._cuts(self._epoch(epoch, epoch_seed, 0)).edges(step, step)[0]))

    def steps(self, cursor: Cursor, rank: int, epoch_seed: int) -> Iterator[Steps]:
        """This rank's steps from `cursor` to the end of its epoch, in blocks that are never empty."""
        if not 0 <= rank < self.order.world_size:
            raise ValueError(f"rank is {rank}; expected 0 to {self.order.world_size - 1}")
        if not cursor.offset and not cursor.skip:
            cursor = self.seek(cursor.epoch, cursor.step, epoch_seed)
        epoch = self._epoch(cursor.epoch, epoch_seed, rank)
        if cursor.offset > epoch.length:
            raise ValueError(f"the state is at position {cursor.offset}; expected at most the epoch's {epoch.length}")
        return self._varying_steps(epoch, cursor, rank) if self._steps_vary else self._even_steps(epoch, cursor, rank)

    def _epoch(self, number: int, seed: int, rank: int) -> Epoch:
        turn = number + self._stream.offset.epochs
        portions = {"global": None, "sticky": rank, "rotate": (rank + turn) % self.order.world_size}
        return Epoch(self._stream, number, seed, portions[self.order.partition])

    def _cuts(self, epoch: Epoch, offset: int = 0) -> Cuts:
        order = self.order
        if order.partition == "global":
            return cut(order, offset, epoch.length)
        if order.epoch_size is not None:
            return cut_portion(order, epoch.length, epoch.length, epoch.length)
        size, ranks = len(self.view), order.world_size
        return cut_portion(order, epoch.length, size // ranks, -(-size // ranks))

    def _even_steps(self, epoch: Epoch, cursor: Cursor, rank: int) -> Iterator[Steps]:
        order, cuts = self.order, self._cuts(epoch, cursor.offset)
        portioned = order.partition != "global"
        positions, block = epoch.positions, max(_BLOCK_ENTRIES * order.world_size // order.global_size, 1)
        if order.bucket_by:
            buckets = Buckets(epoch, self._measure, order.global_size)
            positions, block = buckets.positions, min(block, buckets.window_steps)
        # Portions differ in length, so only the step's number says the same on every rank.
        first, step = cursor.step if portioned else 0, cursor.step
        while first < cuts.steps:
            # Blocks end where windows do, so that a resume plans only the window that it is in.
            stop = min(first + block - step % block, cuts.steps)
            edges = cuts.edges(first, stop)
            places, valid, bounds = (
                deal(order, edges, 0, 1) if portioned else deal(order, edges, rank, order.world_size)
            )
            offsets = np.zeros(stop - first, np.int64) if portioned else edges[1:]
            yield Steps(
                epoch.number, epoch.seed, step, positions(places), places + epoch.first_place, valid, bounds, offsets
            )
            first, step = stop, step + stop - first

    def _varying_steps(self, epoch: Epoch, cursor: Cursor, rank: int) -> Generator[Steps, None, Totals]:
        """Also notes the epoch's totals on reaching its end, so that reporting them plans nothing again."""
        if self.order.pack:
            packer = best_fit_rows if self.order.packing(self.view) == "best_fit" else concatenated_rows
            blocks = row_steps(self.order, epoch, packer(self.order, epoch, self._measure, cursor), cursor, rank)
        else:
            blocks = budget_steps(self.order, epoch, self._measure, cursor, rank)
        totals = yield from blocks
        with self._lock:
            self._totals[epoch.number, epoch.seed] = totals
            if len(self._totals) > _REMEMBERED_EPOCHS:
                del self._totals[next(iter(self._totals))]
        return totals

    def _planned_totals(self, epoch: int, seed: int) -> Totals:
        if totals := self._totals.get((epoch, seed)):
            return totals
        blocks = self._varying_steps(self._epoch(epoch, seed, 0), Cursor(epoch), 0)
        while True:
            try:
                next(blocks)
            except StopIteration as end:
                return Totals(*end.value)

    def _fixed_length(self) -> int | None:
        """The length of every sample, if the schema gives one."""
        assert self._field is not None
        shape = self.view.fields[self._field].shape
        return shape[0] if shape and shape[0] >= 0 else None

    def _measure(self, positions: Ints) -> Ints:
        assert self._field is not None
        if (length := self._fixed_length()) is not None:
            lengths = np.full(len(positions), length)
        else:
            lengths = np.asarray(self._lengths(self._field, positions), np.int64)
        # A bad sample has a negative length. It keeps a place in the plan, so that reading it raises or masks it.
        lengths = np.where(lengths < 0, 1, lengths)
        return np.minimum(lengths, self.order.max_length) if self.order.max_length else lengths
