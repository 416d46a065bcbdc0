"""Turns planned steps into batches: fetches their rows, stands filler in for bad ones, and pads or packs."""

from __future__ import annotations

import threading
from itertools import pairwise, starmap
from typing import Any

import numpy as np

from shardfeed.arrays import Ints
from shardfeed.batch import Batch, Padded
from shardfeed.collate.packing import pack
from shardfeed.errors import DataError
from shardfeed.limits import MAX_BAD_IN_A_ROW
from shardfeed.order.options import Order
from shardfeed.order.steps import Steps
from shardfeed.schema.fields import decodes
from shardfeed.transforms.padding import Pad
from shardfeed.transport.fetcher import Fetched, Fetcher
from shardfeed.transport.filler import with_filler
from shardfeed.v1.dataset_pb2 import Field

# Steps are fetched several at a time, so that a request's fixed cost is shared by about this much data.
# With 8 MiB, that cost was half of all the work.
_CHUNK_BYTES = 32 << 20
CHUNK_STEPS = 128
_CHUNK_ROWS = 1 << 15
_PACKED_TOKENS = 1 << 19  # at a time: enough to share the cost of calling NumPy, and few enough to stay in the cache


class Assembler:
    """Safe for threads. `order` is needed only for packing."""

    def __init__(self, fetcher: Fetcher, order: Order | None = None) -> None:
        self._fetcher = fetcher
        self._order = order
        self._columns = list(zip(fetcher.spec.columns, fetcher.fields, strict=True))
        self._pads = [Pad.of(column, field) for column, field in self._columns]
        self.step_bytes = 0.0
        """The size of a recent batch, or 0 before the first."""

    def chunk_steps(self, steps: Steps) -> int:
        """The most of these steps to fetch at once."""
        by_rows = _CHUNK_ROWS * len(steps) / len(steps.positions)
        return max(1, int(min(CHUNK_STEPS, _CHUNK_BYTES / self.step_bytes, by_rows))) if self.step_bytes else 1

    def batches(self, steps: Steps, stop: threading.Event) -> tuple[list[Batch], dict[int, str]]:
        """A batch for each step, and the cause for each entry of `steps` that was bad and is now filler."""
        bad: dict[int, str] = {}
        if steps.pieces is not None:
            batches = self._packed(steps, stop)
        else:
            steps, fetched, bad = self._fetch_good(steps, stop)
            batches = self._padded(steps, fetched)
        values = [value for batch in (batches[0], batches[-1]) for value in batch.values()]
        self.step_bytes = 1 + sum(getattr(value, "nbytes", None) or sum(map(len, value)) for value in values) / 2
        return batches, bad

    def _fetch_good(self, steps: Steps, stop: threading.Event) -> tuple[Steps, Fetched, dict[int, str]]:
        seeds = steps.seeds if self._fetcher.spec.transforms else None
        fetched = self._fetcher.fetch(steps.positions, stop, seeds=seeds, steps=np.diff(steps.bounds).tolist())
        if not fetched.bad:
            return steps, fetched, {}
        if not self._fetcher.spec.mask_errors:
            raise DataError(f"{next(iter(fetched.bad.values()))}. To train past bad samples, pass on_error='mask'")
        bad = {entry: cause for entry, cause in fetched.bad.items() if steps.valid[entry]}
        return *with_filler(self._fetcher, steps, seeds, fetched, stop), bad

    def _padded(self, steps: Steps, fetched: Fetched) -> list[Batch]:
        spans = [slice(*span) for span in pairwise(steps.bounds.tolist())]
        values: dict[str, list[Any]] = {}
        shapes: dict[str, Ints] = {}
        padded: dict[str, Padded] = {}
        for number, ((column, field), pad) in enumerate(zip(self._columns, self._pads, strict=True)):
            name = column.name
            if field.kind != Field.ARRAY and not decodes(column, field):
                items = self._fetcher.items(fetched, number)
                values[name] = [items[span] for span in spans]
                continue
            joined = self._fetcher.join(fetched, number)
            values[name], shapes[name] = joined.padded(steps.bounds, pad, self._fetcher.pool), joined.shapes
            axes = pad.axes(joined.shapes.shape[1], joined.channels_last)
            if joined.channels_last:
                values[name] = [array.transpose(0, 3, 1, 2) for array in values[name]]
                shapes[name], axes = joined.shapes[:, (2, 0, 1)], (1, 2)
            padded[name] = Padded(axes, pad.left)
            if pad.filler is not None and not steps.valid.all():
                for array, span in zip(values[name], spans, strict=True):
                    array[~steps.valid[span]] = pad.filler
        for index in self._over_budget(steps, values):
            spans[index] = slice(spans[index].start, spans[index].start + 1)
            for each in values.values():
                each[index] = each[index][:1]
        # Copies, so that a batch that is kept or changed has nothing to do with the plan's arrays.
        positions, valid = steps.positions.copy(), steps.valid.copy()
        return [
            Batch(
                {name: each[index] for name, each in values.items()},
                fetched.ids[span],
                positions[span],
                valid[span],
                {name: each[span] for name, each in shapes.items()},
                padded,
                None if fetched.sources is None else fetched.sources[span],
                steps.epoch,
                steps.first_step + index,
            )
            for index, span in enumerate(spans)
        ]

    def _over_budget(self, steps: Steps, values: dict[str, list[Any]]) -> list[int]:
        """The steps of nothing but filler that pass max_tokens, since it is longer than the rows that were planned."""
        if not (self._order and self._order.max_tokens) or steps.valid.all():
            return []
        arrays = values.get(self._order.length_field(self._fetcher.view) or "", [])
        has_sample = np.logical_or.reduceat(steps.valid, steps.bounds[:-1])
        return [
            index
            for index, rows in enumerate(arrays)
            if not has_sample[index] and len(rows) * len(rows[0]) > self._order.max_tokens
        ]

    def _packed(self, steps: Steps, stop: threading.Event) -> list[Batch]:
        assert steps.pieces is not None and self._order and self._order.pack
        windows = np.stack([steps.pieces.start, steps.pieces.length], 1)
        fetched = self._fetcher.fetch(steps.positions, stop, windows=windows)
        columns = {}
        for number, pad in enumerate(self._pads):
            joined = self._fetcher.join(fetched, number)
            columns[pad.name] = joined.end_to_end().astype(pad.dtype(joined.dtype), copy=False)
        edges = np.concatenate([[0], steps.pieces.length.cumsum()])[steps.bounds].tolist()
        pad_values = {pad.name: pad.value for pad in self._pads}
        batches = []
        at_once = max(1, _PACKED_TOKENS // (self._order.pack * (self._order.batch_size or 1)))
        for start in range(0, len(steps), at_once):
            some = steps[start : start + at_once]
            values = {name: column[edges[start] : edges[start + len(some)]] for name, column in columns.items()}
            packed = pack(some, values, self._order, pad_values)
            for index, rows in enumerate(starmap(slice, pairwise(packed.bounds.tolist())), start):
                entries = slice(*steps.bounds[index : index + 2])
                batches.append(
                    Batch(
                        {name: array[rows] for name, array in packed.fields.items()},
                        fetched.ids[entries],
                        steps.positions[entries].copy(),
                        packed.valid[rows],
                        dict.fromkeys(packed.fields, packed.lengths[rows, None]),
                        dict.fromkeys(packed.fields, Padded((0,), left=False)),
                        None if fetched.sources is None else fetched.sources[entries],
                        steps.epoch,
                        steps.first_step + index,
                    )
                )
        return batches


def too_many_bad(cause: str) -> DataError:
    return DataError(f"{MAX_BAD_IN_A_ROW} samples in a row are bad, too many for on_error='mask'. The last: {cause}")
