"""Makes batches ahead of the caller, in order, with a bounded amount in flight."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from shardfeed.batch import Batch
from shardfeed.errors import ShardfeedError, UnavailableError
from shardfeed.loader.pipeline import Pipeline
from shardfeed.order.steps import Steps

DEPTH = 4
# Steps are fetched several at a time, so that a request's fixed cost is shared by about this much data.
# With 8 MiB, that cost was half of all the work.
_CHUNK_BYTES = 32 << 20
# Each string is a new object. In smaller chunks they reuse freed memory, and fresh pages cost more than the requests.
_TEXT_WEIGHT = 4
CHUNK_STEPS = 128
_CHUNK_ROWS = 1 << 15
# A user's code may take long over few bytes, and each request has a deadline.
_CODE_SECONDS = 1.0
_MOST_BYTES_IN_FLIGHT = 1 << 30
_BLOCKS_AHEAD = 2
_JOIN_SECONDS = 5.0


@dataclass
class Chunk:
    """Consecutive steps that are fetched together. If `error` is set, it comes after the batches that there are."""

    steps: Steps | None  # None for an epoch with nothing left in it, or a failure to plan
    last: bool  # of its epoch
    batches: deque[Batch] = field(default_factory=deque)
    error: Exception | None = None
    done: bool = False


class Prefetcher:
    """One thread plans and the others fetch. `blocks` gives (steps, whether they end an epoch), epoch after epoch.

    The threads hold no reference to the loader, so dropping a loader stops them.
    """

    def __init__(
        self, blocks: Iterator[tuple[Steps | None, bool]], pipeline: Pipeline, stage: Callable[[Batch], Batch]
    ) -> None:
        self._pipeline = pipeline
        self._step_bytes = 0.0  # of a recent batch, or 0 before the first
        self._most_steps = float(CHUNK_STEPS)
        self._stage = stage
        self._planned: deque[Chunk] = deque()
        self._chunks: deque[Chunk] = deque()
        self._stop = threading.Event()
        lock = threading.RLock()  # `stop` may be called by the garbage collector, in a thread that holds it
        self._can_plan, self._can_fetch, self._can_take = (threading.Condition(lock) for _ in range(3))
        self._threads = [threading.Thread(target=self._plan, args=(blocks,), name="shardfeed-plan", daemon=True)]
        self._threads += [
            threading.Thread(target=self._fetch, name="shardfeed-fetch", daemon=True) for _ in range(DEPTH)
        ]
        for thread in self._threads:
            thread.start()

    def epoch(self, waiting: Callable[[], AbstractContextManager[None]] = nullcontext) -> Iterator[Batch]:
        """The staged batches up to the next end of an epoch. Each wait for more lies within a `waiting()`."""
        while True:
            with waiting():
                chunk = self._take()
            if chunk.last and chunk.batches and not chunk.error and (receipt := chunk.batches[-1].receipt):
                receipt.ends_epoch = True
            while chunk.batches:
                yield chunk.batches.popleft()
            if chunk.error:
                raise chunk.error
            if chunk.last:
                return

    def _take(self) -> Chunk:
        """The next chunk. Every fetch has a deadline of its own."""
        with self._can_take:
            while not (self._chunks and self._chunks[0].done):
                if self._stop.is_set():
                    raise ShardfeedError("the loader was closed")
                self._can_take.wait()
            self._can_fetch.notify()
            return self._chunks.popleft()

    def stop(self) -> None:
        """The threads end as soon as their calls do."""
        with self._can_take:
            self._stop.set()
            self._chunks.clear()
            for condition in (self._can_plan, self._can_fetch, self._can_take):
                condition.notify_all()

    @property
    def running(self) -> bool:
        return any(thread.is_alive() for thread in self._threads)

    def join(self) -> None:
        if threading.current_thread() not in self._threads:
            for thread in self._threads:
                thread.join(_JOIN_SECONDS / len(self._threads))

    def _plan(self, blocks: Iterator[tuple[Steps | None, bool]]) -> None:
        try:
            for steps, last in blocks:
                if not self._offer(Chunk(steps, last)):
                    return
        except Exception as error:
            self._offer(Chunk(None, False, error=error))

    def _offer(self, block: Chunk) -> bool:
        with self._can_plan:
            self._planned.append(block)
            self._can_fetch.notify_all()
            self._can_plan.wait_for(lambda: len(self._planned) < _BLOCKS_AHEAD or self._stop.is_set())
            return not self._stop.is_set()

    def _has_work(self) -> bool:
        count = len(self._chunks)
        return bool(self._planned) and count < DEPTH and count * self._step_bytes < _MOST_BYTES_IN_FLIGHT

    def _fetch(self) -> None:
        while self._fetch_one():
            pass

    def _fetch_one(self) -> bool:
        with self._can_fetch:
            self._can_fetch.wait_for(lambda: self._stop.is_set() or self._has_work())
            if self._stop.is_set():
                return False
            chunk = self._cut()
            self._chunks.append(chunk)
        if chunk.steps:
            try:
                self._fill(chunk, chunk.steps)
            except Exception as error:
                if self._stop.is_set():  # kept in the chunk, the error would hold this frame and all that was read
                    return False
                chunk.error = error
        with self._can_take:
            chunk.done = True
            if self._chunks and self._chunks[0] is chunk:
                self._can_take.notify()
        return True

    def _cut(self) -> Chunk:
        block = self._planned[0]
        if block.steps and (count := self._chunk_steps(block.steps)) < len(block.steps):
            # Equal shares, so that no chunk is left with a step or two.
            count = -(-len(block.steps) // -(-len(block.steps) // count))
            first, block.steps = block.steps[:count], block.steps[count:]
            return Chunk(first, False)
        self._can_plan.notify()
        return self._planned.popleft()

    def _chunk_steps(self, steps: Steps) -> int:
        """The most of these steps to fetch at once."""
        by_rows = _CHUNK_ROWS * len(steps) / len(steps.positions)
        return (
            max(1, int(min(CHUNK_STEPS, self._most_steps, _CHUNK_BYTES / self._step_bytes, by_rows)))
            if self._step_bytes
            else 1
        )

    def _fill(self, chunk: Chunk, steps: Steps) -> None:
        began = time.monotonic()
        try:
            batches = self._pipeline.batches(steps, self._stop)
        except (ShardfeedError, ValueError) as error:
            if len(steps) == 1 or isinstance(error, UnavailableError) or self._stop.is_set():
                raise
        else:
            if self._pipeline.runs_code:
                self._most_steps = len(steps) * _CODE_SECONDS / (time.monotonic() - began + 1e-6)
            self._step_bytes = 1 + max((_size(batches[0]) + _size(batches[-1])) / 2, self._pipeline.step_bytes)
            chunk.batches.extend(map(self._stage, batches))
            return
        # An error belongs to one step, whatever steps happened to be fetched with it.
        for index in range(len(steps)):
            self._fill(chunk, steps[index : index + 1])


def _size(batch: Batch) -> int:
    """That of its arrays, with their padding, and the weight of its text."""
    return sum(
        _TEXT_WEIGHT * sum(len(it) for it in value if isinstance(it, str)) if isinstance(value, list) else value.nbytes
        for value in batch.values()
    )
