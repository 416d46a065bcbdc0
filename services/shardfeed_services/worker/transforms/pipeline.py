"""One group of fields, from stored values to transformed rows."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shardfeed.arrays import Array, Ints, Seeds
from shardfeed.errors import DataError, LimitError, ShardfeedError
from shardfeed.hashing import call_seeds, derive, mix
from shardfeed.transforms.code import Shown
from shardfeed.transforms.output_schema import Arrangement, Schema, output_schema
from shardfeed.v1 import worker_pb2
from shardfeed.v1.dataset_pb2 import Field
from shardfeed.v1.transform_pb2 import Operation
from shardfeed_services.runtime.resources import shortage
from shardfeed_services.worker.transforms.cache import ImageCache, Key
from shardfeed_services.worker.transforms.image.decode import decode_index, decode_rgb
from shardfeed_services.worker.transforms.image.pixels import contiguous
from shardfeed_services.worker.transforms.plugins.functions import Functions, Unloadable
from shardfeed_services.worker.transforms.plugins.registry import Plugins
from shardfeed_services.worker.transforms.pool import FairPool, Pace
from shardfeed_services.worker.transforms.stages import build_legs

MAX_RESULT_BYTES = 2 << 30
# Below this many values a row is mostly Python, and a second thread would only fight for the GIL.
_PARALLEL_VALUES = 1 << 14


class Input(NamedTuple):
    """One field of a group: its dataset's id, its name in the view, its schema in that dataset, and what is wanted."""

    dataset: str
    name: str
    field: Field
    form: worker_pb2.Form


class Placing(NamedTuple):
    """Where a pipeline stands among a spec's stages."""

    schemas: list[list[Schema]]
    """Its fields as it gets them, and after each operation."""
    turn: int = 0
    """How many stages that draw have had the same first field."""
    first_call: int = 0
    """How many calls of sent functions come before it, for each sample."""
    copies: int = 0


class Fatal(Exception):
    """A sent function's failure on a row that ends the whole read, since it is no fault of that sample's."""

    def __init__(self, row: int, error: Exception) -> None:
        super().__init__(row, error)
        self.row, self._error = row, error

    def about(self, sample: str) -> Exception:
        """The error to raise, given the words for the row's sample."""
        if isinstance(self._error, Shown):
            return self._error
        if isinstance(self._error, Unloadable):
            return ValueError(str(self._error))
        if isinstance(self._error, ChildProcessError):
            return ShardfeedError(f"{self._error} on {sample}; see the worker's log")
        return type(self._error)(f"{sample}: {self._error}")


def checked(seeds: Seeds, count: int) -> Seeds:
    if len(seeds) != count:
        raise ValueError(f"the request has {len(seeds)} seeds, expected one for each of its {count} rows")
    return seeds


@dataclass
class Result:
    """For each input, its C-contiguous values by row; they may be read-only. A bad row is in none of them."""

    values: list[dict[int, Array]]
    channels_last: list[bool]
    bad: dict[int, str]
    seconds: float


class Pipeline:
    """Immutable, so requests can share one."""

    def __init__(
        self,
        inputs: Sequence[Input],
        operations: Sequence[Operation],
        placing: Placing | None,
        plugins: Plugins,
        functions: Functions,
        cache: ImageCache,
        pool: FairPool,
    ) -> None:
        if not inputs:
            raise ValueError("a transform names no fields, expected at least one")
        index = [one.name for one in inputs if one.form == worker_pb2.INDEX]
        placing = placing or Placing(output_schema({one.name: one.field for one in inputs}, index, operations))
        schemas, self._first_call, self._copies = placing.schemas, placing.first_call, placing.copies
        decoded = (worker_pb2.VALUES, worker_pb2.INDEX)
        for one, schema in zip(inputs, schemas[0], strict=True):
            if one.form not in decoded and (one.form, schema.kind) != (worker_pb2.ENCODED, Field.BYTES):
                raise ValueError(f"field {one.name!r} is to be transformed but not decoded; leave out one of the two")
        self._names = [one.name for one in inputs]
        self._cache, self._pool = cache, pool
        self._channels_last = [schema.layout is Arrangement.HWC for schema in schemas[-1]]
        self._keys = [
            Key(one.dataset, one.field.name, one.form)
            if one.field.kind == Field.IMAGE and one.form in decoded
            else None
            for one in inputs
        ]
        self._upright = [one.field.upright for one in inputs]
        self._bgr_axes = [(2 if one.field.channels_last else 0) if one.field.bgr else None for one in inputs]
        self._legs, self._draws = build_legs(operations, schemas, plugins, functions)
        self.draws = bool(self._draws)
        self._calls = sum(leg.sent for leg in self._legs)
        self._pace = Pace.of_functions() if self._calls else None
        # Other groups draw differently. Operations that draw nothing can come and go without changing the draws.
        self._salt = derive("transform", inputs[0].name, *[placing.turn] * bool(placing.turn))
        self._parallel = (
            any(
                not schema.shape or -1 in schema.shape or np.prod(schema.shape) >= _PARALLEL_VALUES
                for schema in schemas[0]
                if schema.shape != ()
            )
            or len(self._legs) > 1
        )

    def run(
        self,
        ids: Sequence[Ints],
        read: Callable[[int, int], Array],
        seeds: Seeds,
        rows: Iterable[int],
        wanted: Callable[[], bool],
    ) -> Result:
        """Processes these rows of a request, which has an id for each input and a seed at every row.

        `read(input, row)` gives a stored value. It is called on several threads, and not for cached images.
        """
        started = time.perf_counter()
        rows = [int(row) for row in rows]
        result = Result([{} for _ in self._keys], self._channels_last, {}, 0.0)
        samples = [np.asarray(each)[rows].tolist() for each in ids]
        cached = [self._cache.find(key, each) if key else [] for key, each in zip(self._keys, samples, strict=True)]
        draws = self._uniform(seeds, rows, len(ids[0]))
        copies = self._copies or 1
        numbers = range(self._first_call, self._first_call + self._calls * copies)
        calls = [call_seeds(checked(seeds, len(ids[0]))[rows], number).tolist() for number in numbers]
        size, lock = 0, threading.Lock()

        def load(number: int, at: int) -> Array:
            key = self._keys[number]
            if key is None:
                return self._stored(number, read(number, rows[at]))
            image = cached[number][at]
            if image is None:
                decode = decode_index if key.form == worker_pb2.INDEX else decode_rgb
                image = decode(read(number, rows[at]), self._upright[number])
                self._cache.offer(key, samples[number][at], image)
            return image

        def reject(at: int, error: Exception, sent: bool = False) -> None:
            if shortage(error):
                raise error
            if sent and not isinstance(error, DataError):
                raise Fatal(rows[at], error)
            if not isinstance(error, DataError):  # never masked: it may not happen on another try
                raise ShardfeedError(f"{error} on sample {samples[0][at]}; see the worker's log")
            result.bad[rows[at]] = str(error)

        def keep(at: int, values: list[Array]) -> None:
            nonlocal size
            for key, value, column in zip(self._keys, values, result.values, strict=True):
                # A stored array is only lent to us.
                column[rows[at]] = (
                    contiguous(value) if key or calls or value.flags.owndata else np.array(value, order="C")
                )
                with lock:
                    size += value.nbytes
            if size > MAX_RESULT_BYTES:
                raise LimitError(
                    f"{len(rows):,} rows of {self._names} come to more than {MAX_RESULT_BYTES:,} bytes; "
                    "use a smaller batch, or Resize the images"
                )

        def work(some: range) -> None:
            # A unit is one copy of one row.
            going: dict[int, list[Array] | None] = dict.fromkeys(at * copies + n for at in some for n in range(copies))
            loaded: tuple[int, list[Array]] = -1, []
            finished: dict[int, list[list[Array]]] = {}
            for stages, plugin, draw, sent in self._legs:
                waiting: dict[int, tuple[list[Array], float]] = {}
                for unit, values in going.items():
                    at, copy = divmod(unit, copies)
                    try:
                        if values is None and loaded[0] != at:
                            loaded = at, [load(number, at) for number in range(len(self._keys))]
                        values = values or loaded[1]
                        for run, taken in stages:
                            values = run(values, draws[unit][taken] if draws else [])
                    except DataError as error:
                        reject(at, error)
                        continue
                    if plugin:
                        chance = calls[copy * self._calls + draw][at] if sent else draws[unit][draw]
                        waiting[unit] = list(map(contiguous, values)), chance
                    elif not self._copies:
                        keep(at, values)
                    else:
                        finished.setdefault(at, []).append(values)
                        if len(finished[at]) == copies:
                            keep(at, self._stack(finished.pop(at)))
                going = {}
                outcomes = plugin([*waiting.values()]) if plugin and waiting else ()
                for unit, outcome in zip(waiting, outcomes, strict=True):
                    if isinstance(outcome, Exception):
                        reject(unit // copies, outcome, sent)
                    else:
                        going[unit] = outcome

        self._pool.run(work, range(len(rows)), wanted, parallel=self._parallel, pace=self._pace)
        for name, column in zip(self._names, result.values, strict=True):
            if len(found := {value.ndim for value in column.values()}) > 1:
                raise ValueError(f"Plugin: rows of {name!r} have {sorted(found)} dimensions, expected the same in all")
        result.seconds = time.perf_counter() - started
        return result

    def _stack(self, copies: list[list[Array]]) -> list[Array]:
        stacks = []
        for name, last, values in zip(self._names, self._channels_last, zip(*copies, strict=True), strict=True):
            if len(shapes := {value.shape for value in values}) > 1:
                raise ValueError(f"copies of {name!r} have the shapes {sorted(shapes)}; crop or resize them to one")
            planes = [value.transpose(2, 0, 1) for value in values] if last else values
            stacks.append(np.stack(planes, out=np.empty((len(values), *planes[0].shape), values[0].dtype)))
        return stacks

    def _stored(self, number: int, value: Array) -> Array:
        if (axis := self._bgr_axes[number]) is None:
            return value
        return np.flip(value, axis) if value.ndim == 3 and value.shape[axis] == 3 else value

    def _uniform(self, seeds: Seeds, rows: list[int], count: int) -> list[list[float]]:
        """The draws of each copy of each row: the top 53 bits of a hash of its seed and the draw's number."""
        if not self._draws:
            return []
        places = mix(self._salt, checked(seeds, count)[rows])[:, None] + np.arange(
            self._draws * (self._copies or 1), dtype=np.uint64
        )
        bits = mix(self._salt, places.ravel()).reshape(-1, self._draws) >> np.uint64(11)
        draws: list[list[float]] = (bits * 2.0**-53).tolist()
        return draws
