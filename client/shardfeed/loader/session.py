"""One rank's membership of a job: it joins, fetches ahead, hands batches over and keeps the tally."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import logging
import os
import threading
from collections.abc import Generator, Iterator
from contextlib import ExitStack

import numpy as np

from shardfeed.batch import Batch, Receipt
from shardfeed.cluster.client import Cluster
from shardfeed.device.delivery import Delivery
from shardfeed.errors import ConflictError
from shardfeed.job import Job, Tally
from shardfeed.job.ranks import Placement
from shardfeed.job.stats import Meter
from shardfeed.loader.options import BatchRecipe
from shardfeed.loader.pipeline import BadStreak, Pipeline, open_plan
from shardfeed.loader.prefetch import Prefetcher
from shardfeed.order.offset import Offset
from shardfeed.order.options import Order
from shardfeed.order.steps import Cursor, Steps
from shardfeed.views.base import View

log = logging.getLogger("shardfeed")

_LOGGED_BAD_SAMPLES = 10
_STALE_LENGTH = (
    "Epoch %d was left unfinished after %d steps, which is an earlier epoch's len(). Under max_tokens or pack, epochs "
    "differ in length: ask len() for each"
)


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
        recipe: BatchRecipe,
        delivery: Delivery,
    ) -> None:
        self.pid = os.getpid()
        self.job = Job(cluster, view, order, offset, placement, name, recipe.timeout)
        self.order = dataclasses.replace(order, seed=self.job.seed)
        self.placement, self._rank = placement, placement.rank
        self._closed = threading.Event()
        self._plan_at = functools.partial(
            open_plan, cluster, view, self.order, timeout=recipe.timeout, stop=self._closed
        )
        self._plan = self._plan_at(offset)
        fetcher = recipe.fetcher(cluster, (placement.rank, placement.world_size))
        self.meter = Meter(fetcher.costs)
        self._pipeline = Pipeline(fetcher, self.order)
        self._delivery = delivery
        self._prefetcher: Prefetcher | None = None
        self._stopped: list[Prefetcher] = []
        self._next: Cursor | None = None  # where the prefetcher stands, if that is between two iterators
        self._unreported: Cursor | None = None  # the start of an epoch whose last batch is out, but not its end
        self._first_count: int | None = None
        self._bad_streak = BadStreak()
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
            prefetcher = Prefetcher(self._blocks(cursor, one_step=True), self._pipeline, self._delivery.stage)
            stack.callback(prefetcher.join)
            stack.callback(prefetcher.stop)
            staged = next(prefetcher.epoch(self.meter.waiting))
        staged.receipt = None
        [batch] = self._delivery.deliver(iter([staged]))
        return batch

    def epoch(self, start: Cursor) -> Generator[tuple[Batch, Receipt], None, None]:
        """The batches from `start` to the end of its epoch, each with the receipt that it carried."""
        self._report_end()
        if self._prefetcher is None or self._next != start:
            self._stop_fetching()
            self._prefetcher = Prefetcher(self._blocks(start), self._pipeline, self._delivery.stage)
        prefetcher, job = self._prefetcher, self.job
        self._next = None
        self.meter.started = self.meter.started or self.meter.clock()
        self.meter.ended = 0.0
        tally = job.begin(start.epoch, start.step)
        try:
            for batch in self._delivery.deliver(prefetcher.epoch(self.meter.waiting)):
                if job.failure:
                    raise job.failure
                receipt, batch.receipt = batch.receipt, None
                assert receipt
                self._count(tally, batch, receipt)
                if receipt.ends_epoch:
                    # Lightning takes len(loader) batches and never asks for one more.
                    self._next, self._unreported = Cursor(start.epoch + 1), start
                    job.reach_end(self._dropped(start))
                yield batch, receipt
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
        """Whether steps of this session's size lead from the epoch's start to `cursor`."""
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

    def _count(self, tally: Tally, batch: Batch, receipt: Receipt) -> None:
        delivered, bad = int(np.count_nonzero(batch.valid)), 0
        for cause in self._bad_streak.causes(receipt.faults):
            bad += 1
            tally.bad.append(cause)
            self.meter.bad_samples += 1
            if self.meter.bad_samples <= _LOGGED_BAD_SAMPLES:
                log.warning("A bad sample became a filler row: %s", cause)
        tally.step = batch.step + 1
        tally.delivered += delivered
        tally.filler += max(0, len(batch.valid) - delivered - bad)  # one row may stand for a whole step of bad samples
        self.meter.samples += delivered
