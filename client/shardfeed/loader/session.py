"""One rank's membership of a job: it joins, fetches ahead, hands batches over and keeps the tally."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import logging
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack

import numpy as np

from shardfeed.batch import Batch
from shardfeed.cluster.client import Cluster
from shardfeed.collate.batches import Assembler, too_many_bad
from shardfeed.device.delivery import Delivery
from shardfeed.errors import ConflictError
from shardfeed.job import Job, Tally
from shardfeed.job.ranks import Placement
from shardfeed.job.stats import Meter
from shardfeed.limits import MAX_BAD_IN_A_ROW
from shardfeed.loader import random_access
from shardfeed.loader.options import Contents
from shardfeed.loader.prefetch import Chunk, Prefetcher
from shardfeed.order.offset import Offset
from shardfeed.order.options import Order
from shardfeed.order.plan import Plan
from shardfeed.order.steps import Cursor, Steps
from shardfeed.views.base import View

log = logging.getLogger("shardfeed")

_LOGGED_BAD_SAMPLES = 10
_STALE_LENGTH = (
    "Epoch %d was left unfinished after %d steps, which is an earlier epoch's len(). Under max_tokens or pack, epochs "
    "differ in length: ask len() for each"
)


def plan_of(cluster: Cluster, view: View, order: Order, offset: Offset, timeout: float, stop: threading.Event) -> Plan:
    """A plan that reads its lengths from the cluster. Packing would drop a sample with none, so that is an error."""
    lengths = functools.partial(
        random_access.lengths, cluster, view, strict=bool(order.pack), timeout=timeout, stop=stop
    )
    return Plan(view, order, lengths, offset)


class Session:
    """Used by one thread at a time, but for `close`. It holds no reference to its loader."""

    def __init__(
        self,
        cluster: Cluster,
        view: View,
        order: Order,
        offset: Offset,
        placement: Placement,
        name: str | None,
        contents: Contents,
        delivery: Delivery,
    ) -> None:
        self.pid = os.getpid()
        self.job = Job(cluster, view, order, offset, placement, name, contents.timeout)
        self.order = dataclasses.replace(order, seed=self.job.seed)
        self.placement, self._rank = placement, placement.rank
        self._closed = threading.Event()
        self._plan_at = functools.partial(
            plan_of, cluster, view, self.order, timeout=contents.timeout, stop=self._closed
        )
        self._plan = self._plan_at(offset)
        fetcher = contents.fetcher(cluster, (placement.rank, placement.world_size))
        self.meter = Meter(fetcher.costs)
        self._assembler = Assembler(fetcher, self.order)
        self._delivery = delivery
        self._prefetcher: Prefetcher | None = None
        self._stopped: list[Prefetcher] = []
        self._next: Cursor | None = None  # where the prefetcher stands, if that is between two iterators
        self._unreported: Cursor | None = None  # the start of an epoch whose last batch is out, but not its end
        self._first_count: int | None = None
        self._bad_in_a_row = 0
        if not (order.max_tokens or order.pack):  # those would have to plan the whole epoch
            self.job.steps = self.count(0)
        self.job.meter = self.meter

    def move(self, offset: Offset) -> None:
        """Numbers epochs from another offset."""
        if offset != self.job.offset:
            self._report_end()
            self._stop_fetching()
            self._plan = self._plan_at(offset)
            self.job.move(offset)

    def count(self, epoch: int) -> int:
        """The steps in an epoch."""
        steps = self._plan.count(epoch, self.job.epoch_seed(epoch))
        self._first_count = self._first_count or steps
        return steps

    def end(self, cursor: Cursor) -> int:
        """The step at which the epoch ends, going on from `cursor`."""
        if self._on_plan(cursor):
            return self.count(cursor.epoch)
        return cursor.step + sum(map(len, self._plan.steps(cursor, self._rank, self.job.epoch_seed(cursor.epoch))))

    def before(self, cursor: Cursor) -> Cursor:
        """The point one step before `cursor`."""
        if not self._on_plan(cursor):
            raise ConflictError(
                f"step {cursor.step - 1} of epoch {cursor.epoch} was cut off, and cannot be taken again since the "
                "global batch has changed within that epoch; resume from a checkpoint that was saved between steps"
            )
        return self._plan.seek(cursor.epoch, cursor.step - 1, self.job.epoch_seed(cursor.epoch))

    def peek(self, cursor: Cursor) -> Batch:
        """The batch at `cursor`, or the next epoch's first if none is left."""
        with ExitStack() as stack:
            prefetcher = Prefetcher(self._blocks(cursor, one_step=True), self._assembler, self._delivery.stage)
            stack.callback(prefetcher.join)
            stack.callback(prefetcher.stop)
            with self.meter.waiting():
                chunk = prefetcher.take()
        if chunk.error:
            raise chunk.error
        [batch] = self._delivery.deliver(iter(chunk.batches))
        return batch

    def epoch(self, start: Cursor, moved: Callable[[Steps, int], None]) -> Generator[Batch, None, None]:
        """The batches from `start` to the end of its epoch. `moved` is told of each just before it is handed over."""
        self._report_end()
        if self._prefetcher is None or self._next != start:
            self._stop_fetching()
            self._prefetcher = Prefetcher(self._blocks(start), self._assembler, self._delivery.stage)
        prefetcher, job = self._prefetcher, self.job
        self._next = None
        self.meter.started = self.meter.started or self.meter.clock()
        self.meter.ended = 0.0
        tally = job.begin(start.epoch, start.step)
        # Delivery may look ahead, so what is known of a step waits here until its batch comes out.
        taken: deque[tuple[Chunk, int]] = deque()
        try:
            for batch in self._delivery.deliver(self._taken(prefetcher, taken)):
                chunk, index = taken.popleft()
                if job.failure:
                    raise job.failure
                assert chunk.steps
                self._count(tally, chunk, index, batch)
                moved(chunk.steps, index)
                if chunk.last and index == len(chunk.steps) - 1:
                    # Lightning takes len(loader) batches and never asks for one more.
                    self._next, self._unreported = Cursor(start.epoch + 1), start
                    job.reach_end(self._dropped(start))
                yield batch
            self._next, self._unreported = Cursor(start.epoch + 1), start
            self._report_end()
        finally:
            self.meter.ended = self.meter.clock()
            if self._next is None and prefetcher is self._prefetcher:
                self._stop_fetching()
                if tally.step == self._first_count and (self.order.max_tokens or self.order.pack):
                    log.warning(_STALE_LENGTH, start.epoch, tally.step)

    def close(self) -> None:
        if self.pid != os.getpid():
            return
        self._stop_fetching()
        self._closed.set()
        self.job.close()
        for prefetcher in self._stopped:
            prefetcher.join()

    def _on_plan(self, cursor: Cursor) -> bool:
        """Whether steps of this run's size lead from the epoch's start to `cursor`."""
        epoch, step = cursor.epoch, cursor.step
        return not step or (
            step <= self.count(epoch) and self._plan.seek(epoch, step, self.job.epoch_seed(epoch)) == cursor
        )

    def _report_end(self) -> None:
        start, self._unreported = self._unreported, None
        if start:
            self.job.finish(self._dropped(start))

    def _dropped(self, start: Cursor) -> int:
        return self._plan.dropped(start.epoch, self.job.epoch_seed(start.epoch), start)

    def _stop_fetching(self) -> None:
        prefetcher, self._prefetcher = self._prefetcher, None
        if prefetcher:
            prefetcher.stop()
            self._stopped = [each for each in (*self._stopped, prefetcher) if each.running]

    def _blocks(self, start: Cursor, one_step: bool = False) -> Iterator[tuple[Steps | None, bool]]:
        for cursor in itertools.chain([start], map(Cursor, itertools.count(start.epoch + 1))):
            held = None
            for steps in self._plan.steps(cursor, self._rank, self.job.epoch_seed(cursor.epoch)):
                if one_step:
                    yield steps[:1], False
                    return
                if held:
                    yield held, False
                held = steps
            if not one_step:
                yield held, True

    def _taken(self, prefetcher: Prefetcher, taken: deque[tuple[Chunk, int]]) -> Iterator[Batch]:
        while True:
            with self.meter.waiting():
                chunk = prefetcher.take()
            for index in range(len(chunk.batches)):
                taken.append((chunk, index))
                yield chunk.batches.popleft()
            if chunk.error:
                raise chunk.error
            if chunk.last:
                return

    def _count(self, tally: Tally, chunk: Chunk, index: int, batch: Batch) -> None:
        assert chunk.steps
        rows = len(batch.valid)
        delivered = int(np.count_nonzero(batch.valid))
        bad = 0
        if chunk.bad:
            for entry in range(*chunk.steps.bounds[index : index + 2]):
                if cause := chunk.bad.get(entry):
                    bad += 1
                    self._note_bad(tally, cause)
                elif chunk.steps.valid[entry]:
                    self._bad_in_a_row = 0
        else:
            self._bad_in_a_row = 0
        tally.step = batch.step + 1
        tally.delivered += delivered
        tally.filler += max(0, rows - delivered - bad)  # one row may stand for a whole step of bad samples
        self.meter.samples += delivered

    def _note_bad(self, tally: Tally, cause: str) -> None:
        tally.bad.append(cause)
        self.meter.bad_samples += 1
        self._bad_in_a_row += 1
        if self.meter.bad_samples <= _LOGGED_BAD_SAMPLES:
            log.warning("A bad sample became a filler row: %s", cause)
        if self._bad_in_a_row >= MAX_BAD_IN_A_ROW:
            raise too_many_bad(cause)
