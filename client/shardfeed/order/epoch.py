"""The stream of passes over a view, and the stretch of it that is one epoch."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from shardfeed.arrays import Ints, Seeds
from shardfeed.hashing import derive, epoch_seeds, mix
from shardfeed.order.offset import NO_OFFSET, Offset, epoch_start
from shardfeed.order.options import MAX_PLACE, Order
from shardfeed.order.shuffles import WeightedDraws, permute_blocks
from shardfeed.permutation import permute
from shardfeed.views.base import View


class Stream:
    """What all epochs of one view and order share."""

    def __init__(self, view: View, order: Order, offset: Offset = NO_OFFSET) -> None:
        if order.seed is None:
            raise ValueError("seed is None; a plan needs the seed that the coordinator drew")
        self.view, self.order, self.seed, self.offset = view, order, order.seed, offset
        self.epoch_length = order.epoch_length(len(view))
        self.permute = permute_blocks if order.shuffle == "blocks" else permute
        self.choose = self.permute if order.weights is None else WeightedDraws(order.weights)


class Epoch:
    """One epoch of the stream, or of one portion's stream. Its places run from 0 to `length`.

    `number` is the loader's own, from which the stream's offset leads to the stream's.
    """

    def __init__(self, stream: Stream, number: int, seed: int, portion: int | None = None) -> None:
        self.number, self.seed = number, seed
        self._stream, self._portion = stream, portion
        order = stream.order
        self._low, self._size, self.length = 0, len(stream.view), stream.epoch_length
        self.first_place = 0
        """Where this portion's places begin among those of the whole epoch."""
        if portion is not None:
            self._low, high = (bound * self._size // order.world_size for bound in (portion, portion + 1))
            self._size = high - self._low
            self.length = self._size if order.epoch_size is None else -(-self.length // order.world_size)
            self.first_place = self._low if order.epoch_size is None else portion * self.length
        # A pass covers the view or the portion, or else the fixed subset of it.
        self._pass_length = self.length if order.sampling == "fixed" else self._size
        earlier, moved = stream.offset
        self._start, end = (epoch_start(order, self.length, number + earlier + each) + moved for each in (0, 1))
        if order.wrap and order.last_batch == "fill":
            self.length = end - self._start
        if number < 0 or not 0 <= self._start <= MAX_PLACE - self.length:
            raise ValueError(f"epoch is {number}; expected 0 or more, and an epoch within the stream's 2^62 positions")
        # An epoch that begins a pass of its own is keyed by the issued seed. One that shares passes with its neighbours
        # needs theirs too. Pass p has epoch p's seed, so both ways give the same stream.
        whole_pass = self.length == self._pass_length and not (order.wrap or stream.view.has_proportions or moved)
        self._own_pass = order.sampling == "fresh" or whole_pass
        if self._own_pass:
            self._start = 0

    def positions(self, places: Ints) -> Ints:
        """The view positions at these places."""
        stream, places = self._stream, places + self._start
        if stream.order.shuffle in (False, "once"):
            places %= self._pass_length
        tag = "" if self._portion is None else f"slice {self._portion}"  # stored orders hash this word
        if stream.order.sampling == "fixed":
            members = self._passes(stream.permute, self._pass_length, places, tag)
            positions = stream.choose(self._size, mix(derive(stream.seed, "subset", tag), 0), members)
        elif self._portion is None:
            return stream.view.draw(places, self._shuffler)
        else:
            positions = self._shuffler(self._size, places, tag)
        return positions + self._low

    def shuffled(self, count: int, window: int) -> Ints:
        """The order in which the `count` steps or rows of the window at this place are handed out."""
        shuffle = self._stream.order.shuffle
        if shuffle is False:
            return np.arange(count)
        seed = self._stream.seed if shuffle == "once" else self.seed
        return mix(derive(seed, "window", window), np.arange(count)).argsort()

    def _shuffler(self, size: int, places: Ints, tag: str) -> Ints:
        return self._passes(self._stream.choose, size, places, tag)

    def _passes(self, arrange: Callable[[int, Seeds, Ints], Ints], size: int, places: Ints, tag: str) -> Ints:
        shuffle = self._stream.order.shuffle
        if shuffle is False or not len(places):
            return places % size
        passes = places // size
        offsets = places - passes * size
        if passes.min() == passes.max():
            passes = passes[:1]
        if self._own_pass and shuffle != "once":
            seeds = passes.astype(np.uint64) + np.uint64(self.seed)
        else:
            seeds = epoch_seeds(self._stream.seed, passes)
        return arrange(size, mix(derive("pass", tag), seeds), offsets)
