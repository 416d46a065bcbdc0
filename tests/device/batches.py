"""Batches made by hand, and a loader's use of a delivery."""

from contextlib import closing

import numpy as np

from shardfeed.batch import Batch, Padded
from shardfeed.device.delivery import open_delivery


def batch_of(shapes=None, left=False, step=0, **fields):
    count = len(next(iter(fields.values())))
    arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
    shapes = {name: np.tile(value.shape[1:], (count, 1)).astype(np.int64) for name, value in arrays.items()} | (
        shapes or {}
    )
    padded = {name: Padded(tuple(range(value.ndim - 1))[-2:], left) for name, value in arrays.items()}
    return Batch(fields, np.arange(count), np.arange(count), np.ones(count, bool), shapes, padded, step=step)


def opened(device="cpu", framework=None, normalize=None, cast=None, pad_values=None):
    return closing(open_delivery(device, framework, normalize or {}, cast or {}, pad_values or {}))


def deliver(batch, **options):
    with opened(**options) as delivery:
        (delivered,) = delivery.deliver(iter([delivery.stage(batch)]))
        return delivered


def placed(memory, offset, values):
    """A copy of `values` at this offset of a slot."""
    view = memory[offset : offset + values.nbytes].view(values.dtype).reshape(values.shape)
    view[...] = values
    return view
