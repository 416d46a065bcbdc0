"""The way of a batch: plan, fetch, collate. A loader, `GetStep` and `StreamBatches` all open it here."""

from __future__ import annotations

import dataclasses
import functools
import threading
from collections.abc import Callable, Iterator, Sequence

from shardfeed.arrays import Ints
from shardfeed.batch import Batch, Receipt
from shardfeed.cluster.client import Cluster
from shardfeed.collate.batches import Budget, packed_batches, padded_batches
from shardfeed.errors import DataError
from shardfeed.items.form import refuse_lengths
from shardfeed.limits import MAX_BAD_IN_A_ROW
from shardfeed.loader import random_access
from shardfeed.order.offset import Offset
from shardfeed.order.options import Order
from shardfeed.order.plan import Plan
from shardfeed.order.steps import Steps
from shardfeed.transforms.sample import functions_of, truncation
from shardfeed.transport.fetcher import Fetcher
from shardfeed.transport.step_rows import fetch_steps
from shardfeed.v1.worker_pb2 import BatchSpec
from shardfeed.views.balancing import balanced
from shardfeed.views.base import View

type ReadLengths = Callable[[str, Ints], Ints]


def fit_to_spec(
    cluster: Cluster, view: View, order: Order, spec: BatchSpec, timeout: float, stop: threading.Event
) -> tuple[View, Order]:
    """The view and the order that count tokens as `spec` cuts and pads them. ValueError if they cannot go with it."""
    paddings = {column.name: column.padding for column in spec.columns}
    for option, used in (
        ("pad_to", any(padding.to for padding in paddings.values())),
        ("pad_multiple", any(padding.multiple > 1 for padding in paddings.values())),
        ("pad_side='left'", any(padding.left for padding in paddings.values())),
        ("on_error='mask'", spec.mask_errors),
        ("a function in transform (derive runs one ahead)", functions_of(spec.transforms)),
    ):
        if order.pack and used:
            raise ValueError(f"pack cannot go with {option}: its rows are laid out ahead; leave one out")
    lengths = functools.partial(random_access.lengths, cluster, timeout=timeout, stop=stop)
    view = balanced(view, functools.partial(truncation, spec), lengths)
    if measured := order.length_field(view):
        refuse_lengths(view, measured, "pack" if order.pack else "max_tokens" if order.max_tokens else "bucket_by")
        padding = paddings.get(measured)
        if order.max_tokens and padding and padding.to:
            raise ValueError("max_tokens cannot go with pad_to, which makes all rows one length; give a batch_size")
        multiple = padding.multiple if padding else 1
        order = dataclasses.replace(order, max_length=truncation(spec, measured), length_multiple=multiple or 1)
    return view, order


def open_plan(
    cluster: Cluster,
    view: View,
    order: Order,
    offset: Offset,
    timeout: float,
    stop: threading.Event,
    around: Callable[[ReadLengths], ReadLengths] = lambda lengths: lengths,
) -> Plan:
    """A plan that reads its lengths from the cluster, through whatever `around` puts in the way.

    Packing would drop a sample with no length, so that is an error.
    """
    lengths = functools.partial(
        random_access.lengths, cluster, view, strict=bool(order.pack), timeout=timeout, stop=stop
    )
    return Plan(view, order, around(lengths), offset)


class Pipeline:
    """Turns planned steps into batches. Safe for threads."""

    def __init__(self, fetcher: Fetcher, order: Order) -> None:
        self._fetcher, self._order = fetcher, order
        self.runs_code = bool(fetcher.functions)
        self.step_bytes = 0.0
        """What a recent step came to, as it was fetched."""
        self._budget = Budget(order.length_field(fetcher.view) or "", order.max_tokens) if order.max_tokens else None

    def batches(self, planned: Steps, stop: threading.Event) -> list[Batch]:
        """A batch for each step, with its receipt."""
        steps, fetched, bad = fetch_steps(self._fetcher, planned, stop)
        self.step_bytes = sum(part.data.nbytes for part in fetched.parts) / len(steps)
        if self._order.pack:
            batches = packed_batches(steps, fetched, self._order)
        else:
            batches = padded_batches(steps, fetched, self._fetcher.pool, self._budget, self._fetcher.seeded)
        for index, batch in enumerate(batches):
            batch.receipt = Receipt(planned, index, _faults(planned, index, bad) if bad else ())
        return batches


def _faults(planned: Steps, index: int, bad: dict[int, str]) -> list[str | None]:
    faults = [bad.get(entry) for entry in range(*planned.bounds[index : index + 2]) if planned.valid[entry]]
    return faults if any(faults) else []


class BadStreak:
    """Counts the bad samples in a row, over the batches that are handed over."""

    def __init__(self) -> None:
        self._length = 0

    def causes(self, faults: Sequence[str | None]) -> Iterator[str]:
        """Those of one batch's bad samples. It raises DataError after the one that is too many."""
        if not faults:
            self._length = 0
        for cause in faults:
            self._length = self._length + 1 if cause else 0
            if cause:
                yield cause
            if self._length >= MAX_BAD_IN_A_ROW:
                raise DataError(
                    f"{MAX_BAD_IN_A_ROW} samples in a row are bad, too many for on_error='mask'. The last: {cause}"
                )
