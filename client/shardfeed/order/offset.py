"""Where in the stream a loader's epoch 0 lies, when its samples go on from an earlier loader's."""

from __future__ import annotations

from typing import NamedTuple

from shardfeed.order.options import Order
from shardfeed.order.steps import Cursor


class Offset(NamedTuple):
    """A loader's epoch e is the stream's epoch e + `epochs`, begun `places` later. `places` may be negative."""

    epochs: int = 0
    places: int = 0


NO_OFFSET = Offset()


class Stop(NamedTuple):
    """How far a loader has come, in terms that hold for any batch size or epoch size, and on every rank."""

    epochs: int
    """The stream's first epoch that it has not begun."""
    place: int
    """The stream's first position that it has not passed."""


def epoch_start(order: Order, length: int, number: int) -> int:
    """The position in the stream at which its epoch `number` begins, where epochs have this length."""
    if not order.wrap:
        return number * length
    step = order.global_size
    return -(-number * length // step) * step if order.last_batch == "fill" else number * -(-length // step) * step


def stop_at(size: int, order: Order, offset: Offset, cursor: Cursor) -> Stop:
    """The stop of a loader over `size` samples that has begun the cursor's epoch, and handed over what precedes it.

    The rest of that epoch is left to the next loader only if what was read is a prefix of the stream, and the next
    epoch need not begin a pass.
    """
    length, number = _length(size, order), cursor.epoch + offset.epochs
    start, following = (epoch_start(order, length, each) + offset.places for each in (number, number + 1))
    if _begins_passes(size, order) or order.bucket_by or order.max_tokens or order.pack:
        return Stop(number + 1, following)
    step = order.global_size // _portions(order)
    taken = cursor.offset if order.partition == "global" else cursor.step * step
    left = (following - start if order.wrap and order.last_batch == "fill" else length) - taken
    return Stop(number + 1, start + taken if left >= (step if order.last_batch == "drop" else 1) else following)


def offset_after(size: int, order: Order, stop: Stop) -> Offset:
    """The offset that goes on from `stop`. An epoch that should hold every sample waits for the next whole pass."""
    length = _length(size, order)
    if not _begins_passes(size, order):
        return Offset(stop.epochs, stop.place - epoch_start(order, length, stop.epochs))
    return Offset(max(stop.epochs, -(-stop.place // length)) if order.sampling == "continue" else stop.epochs)


def repeats(size: int, order: Order) -> bool:
    """Whether every epoch has the same samples in the same order, so that an offset moves none."""
    return order.shuffle in (False, "once") and order.partition != "rotate" and _begins_passes(size, order)


def _portions(order: Order) -> int:
    return 1 if order.partition == "global" else order.world_size


def _length(size: int, order: Order) -> int:
    """An epoch's positions in one stream. Portions all count as the longest, so that the ranks agree."""
    return -(-order.epoch_length(size) // _portions(order))


def _begins_passes(size: int, order: Order) -> bool:
    whole = _length(size, order) % -(-size // _portions(order)) == 0
    return not order.wrap and (whole or order.sampling != "continue")
