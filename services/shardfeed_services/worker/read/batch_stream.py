"""Whole batches for a client that has only the proto. It is the Python library's order and read code, run here."""

from __future__ import annotations

import copy
import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np

from shardfeed.arrays import Array
from shardfeed.batch import Batch
from shardfeed.cluster.client import Cluster
from shardfeed.cluster.connection import DEFAULT_TIMEOUT_SECONDS
from shardfeed.cluster.slots import SlotPool
from shardfeed.collate.packing import packed_fields
from shardfeed.errors import BusyError, LimitError
from shardfeed.job import fetch_job
from shardfeed.limits import MAX_REPLY_BYTES
from shardfeed.loader.pipeline import BadStreak, Pipeline, fit_to_spec, open_plan
from shardfeed.loader.prefetch import Prefetcher
from shardfeed.order.options import Order
from shardfeed.transforms.sample import functions_of
from shardfeed.transport.fetcher import Fetcher
from shardfeed.v1 import worker_pb2
from shardfeed.v1.dataset_pb2 import Field
from shardfeed.v1.worker_pb2 import BatchesRequest, BatchSpec, Column, Tensor
from shardfeed.views.base import View

MAX_STREAMS = 64
_COPIES = 4  # of a batch: as arrays, as bytes, in its message and serialized
_PLANNED_BYTES = 16  # at the least, for each row or packed token


class Streams:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._places = threading.BoundedSemaphore(MAX_STREAMS)

    def batches(
        self, request: BatchesRequest, reserve: Callable[[int], None], on_end: Callable[[Callable[[], None]], object]
    ) -> Iterator[worker_pb2.Batch]:
        """`reserve` is told of memory before it is used. `on_end` takes what to call when the caller has gone."""
        if not self._places.acquire(blocking=False):
            raise BusyError(f"this worker already serves {MAX_STREAMS} streams of batches; ask another")
        gone = threading.Event()
        with ExitStack() as stack:
            # The place is held for as long as this thread works, and then until the call ends.
            stack.callback(self._places.release)
            if not on_end(gone.set):
                return
            view, prefetcher = self._start(request, reserve, gone, stack)
            if not on_end((ending := stack.pop_all()).close):
                ending.close()
        streak = BadStreak()
        for batch in prefetcher.epoch():
            assert batch.receipt
            list(streak.causes(batch.receipt.faults))
            yield _message(batch, view)

    def _start(
        self, request: BatchesRequest, reserve: Callable[[int], None], gone: threading.Event, stack: ExitStack
    ) -> tuple[View, Prefetcher]:
        view, order, offset, seed = fetch_job(self._cluster, request.job, request.epoch)
        if request.rank >= order.world_size:
            raise ValueError(f"rank is {request.rank}, but job {request.job!r} has ranks 0 to {order.world_size - 1}")
        cluster = copy.copy(self._cluster)
        cluster.slots = pool = _MeteredPool(reserve)
        stack.callback(pool.close)
        pool.expect(_PLANNED_BYTES * (order.batch_size or 1) * (order.pack or 1))
        spec = _complete(request.spec, view, order)
        # The job's view and order were fixed when it was joined, and GetStep answers by them.
        if fit_to_spec(cluster, view, order, spec, DEFAULT_TIMEOUT_SECONDS, gone)[0] is not view:
            raise ValueError(
                f"Truncate would change the proportions of job {request.job!r}, whose mix counts tokens before they "
                "are cut; join with a mix that has no token_field, and counts that suit the cut samples"
            )
        plan = open_plan(cluster, view, order, offset, DEFAULT_TIMEOUT_SECONDS, gone)
        steps = plan.steps(plan.seek(request.epoch, request.step, seed), request.rank, seed)
        fetcher = Fetcher(cluster, view, spec, place=(request.rank, order.world_size))
        blocks = itertools.chain(((each, False) for each in steps), [(None, True)])
        prefetcher = Prefetcher(blocks, Pipeline(fetcher, order), lambda batch: batch)
        stack.callback(prefetcher.stop)
        return view, prefetcher


class _MeteredPool(SlotPool):
    """One stream's memory. The most that it has held at once is reserved, until the stream ends."""

    def __init__(self, reserve: Callable[[int], None]) -> None:
        super().__init__()
        self._reserve = reserve
        self._reserved = 0
        self._lock = threading.RLock()

    def expect(self, size: int) -> None:
        """Makes room for a batch of this size."""
        if size > MAX_REPLY_BYTES:
            raise LimitError(f"a batch would take {size:,} bytes, and the limit in a stream is {MAX_REPLY_BYTES:,}")
        with self._lock:
            needed = sum(slot.size for slot in self._leased.copy()) + _COPIES * size
            if needed > self._reserved:
                self._reserve(needed - self._reserved)
                self._reserved = needed

    def lease(self, size: int) -> Array:
        with self._lock:
            self.expect(size)
            return super().lease(size)


def _complete(spec: BatchSpec, view: View, order: Order) -> BatchSpec:
    names = [column.name for column in spec.columns]
    forms = (worker_pb2.VALUES, worker_pb2.ENCODED, worker_pb2.INDEX)
    if functions_of(spec.transforms):  # this worker would read with its own token
        raise ValueError("a stream of batches cannot call code that was sent; install it, and call it with Plugin")
    added = [name for stage in spec.transforms for name in stage.to]
    if not {*view.fields, *added} >= set(names) or any(it.form not in forms for it in (*spec.columns, *spec.others)):
        raise ValueError(f"the columns are {names}; expected some of {list(view.fields)}, as VALUES, ENCODED or INDEX")
    usual = packed_fields(view.fields, names or None) if order.pack else dict.fromkeys([*view.fields, *added])
    columns = spec.columns or [Column(name=name) for name in usual]
    return BatchSpec(columns=columns, transforms=spec.transforms, mask_errors=spec.mask_errors, others=spec.others)


def _message(batch: Batch, view: View) -> worker_pb2.Batch:
    return worker_pb2.Batch(
        epoch=batch.epoch,
        step=batch.step,
        fields={name: _field(value, view.fields.get(name, Field()).kind) for name, value in batch.items()},
        shapes={name: _tensor(value) for name, value in batch.shapes.items()},
        ids=_tensor(batch.ids),
        positions=_tensor(batch.positions),
        valid=_tensor(batch.valid),
        sources=None if batch.sources is None else _tensor(batch.sources),
    )


def _field(value: Array | list[Any], kind: Field.Kind) -> Tensor:
    if isinstance(value, np.ndarray):
        return _tensor(value)
    nulls = [row for row, item in enumerate(value) if item is None]
    if kind == Field.IMAGES:
        return Tensor(dtype="list", tensors=[_images(row or []) for row in value], nulls=nulls)
    items = [item.encode() if isinstance(item, str) else item or b"" for item in value]
    return Tensor(dtype="text" if kind == Field.TEXT else "bytes", items=items, nulls=nulls)


def _images(images: list[Any]) -> Tensor:
    if images and isinstance(images[0], bytes):
        return Tensor(dtype="bytes", items=images)
    return Tensor(dtype="list", tensors=map(_tensor, images))


def _tensor(value: Array) -> Tensor:
    return Tensor(dtype=value.dtype.name, shape=value.shape, data=value.tobytes())
