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
from shardfeed.hashing import derive, mix
from shardfeed.transforms.output_schema import Arrangement, output_schema
from shardfeed.v1 import worker_pb2
from shardfeed.v1.dataset_pb2 import Field
from shardfeed.v1.transform_pb2 import Operation
from shardfeed_services.runtime.resources import shortage
from shardfeed_services.worker.transforms.cache import ImageCache, Key
from shardfeed_services.worker.transforms.image.decode import decode_index, decode_rgb
from shardfeed_services.worker.transforms.image.pixels import contiguous
from shardfeed_services.worker.transforms.plugins.registry import Plugins
from shardfeed_services.worker.transforms.pool import FairPool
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
        plugins: Plugins,
        cache: ImageCache,
        pool: FairPool,
    ) -> None:
        if not inputs:
            raise ValueError("a transform names no fields, expected at least one")
        index = [one.name for one in inputs if one.form == worker_pb2.INDEX]
        schemas = output_schema({one.name: one.field for one in inputs}, index, operations)
        for one in inputs:
            if one.form not in (worker_pb2.VALUES, worker_pb2.INDEX):
                raise ValueError(f"field {one.name!r} is to be transformed but not decoded; leave out one of the two")
        self._names = [one.name for one in inputs]
        self._cache, self._pool = cache, pool
        self._channels_last = [schema.layout is Arrangement.HWC for schema in schemas[-1]]
        self._keys = [
            Key(one.dataset, one.field.name, one.form) if one.field.kind == Field.IMAGE else None for one in inputs
        ]
        self._upright = [one.field.upright for one in inputs]
        self._bgr_axes = [(2 if one.field.channels_last else 0) if one.field.bgr else None for one in inputs]
        self._legs, self._draws = build_legs(operations, schemas, plugins)
        # Other groups draw differently. Operations that draw nothing can come and go without changing the draws.
        self._salt = derive("transform", inputs[0].name)
        self._parallel = any(
            one.field.kind == Field.IMAGE or -1 in one.field.shape or np.prod(one.field.shape) >= _PARALLEL_VALUES
            for one in inputs
        ) or any(operation.HasField("plugin") for operation in operations)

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

        def reject(at: int, error: Exception) -> None:
            if shortage(error):
                raise error
            if not isinstance(error, DataError):  # never masked: it may not happen on another try
                raise ShardfeedError(f"{error} on sample {samples[0][at]}; see the worker's log")
            result.bad[rows[at]] = str(error)

        def keep(at: int, values: list[Array]) -> None:
            nonlocal size
            for key, value, column in zip(self._keys, values, result.values, strict=True):
                # A stored array is only lent to us.
                column[rows[at]] = contiguous(value) if key or value.flags.owndata else np.array(value, order="C")
                with lock:
                    size += value.nbytes
            if size > MAX_RESULT_BYTES:
                raise LimitError(
                    f"{len(rows):,} rows of {self._names} come to more than {MAX_RESULT_BYTES:,} bytes; "
                    "use a smaller batch, or Resize the images"
                )

        def work(some: list[int]) -> None:
            going: dict[int, list[Array] | None] = dict.fromkeys(some)
            for stages, plugin, draw in self._legs:
                waiting = {}
                for at, values in going.items():
                    try:
                        values = values or [load(number, at) for number in range(len(self._keys))]
                        for run, taken in stages:
                            values = run(values, draws[at][taken] if draws else [])
                    except DataError as error:
                        reject(at, error)
                        continue
                    if plugin:
                        waiting[at] = list(map(contiguous, values)), draws[at][draw]
                    else:
                        keep(at, values)
                going = {}
                for at, outcome in zip(waiting, plugin([*waiting.values()]) if plugin and waiting else (), strict=True):
                    if isinstance(outcome, Exception):
                        reject(at, outcome)
                    else:
                        going[at] = outcome

        self._pool.run(work, range(len(rows)), wanted, parallel=self._parallel)
        for name, column in zip(self._names, result.values, strict=True):
            if len(found := {value.ndim for value in column.values()}) > 1:
                raise ValueError(f"Plugin: rows of {name!r} have {sorted(found)} dimensions, expected the same in all")
        result.seconds = time.perf_counter() - started
        return result

    def _stored(self, number: int, value: Array) -> Array:
        if (axis := self._bgr_axes[number]) is None:
            return value
        return np.flip(value, axis) if value.ndim == 3 and value.shape[axis] == 3 else value

    def _uniform(self, seeds: Seeds, rows: list[int], count: int) -> list[list[float]]:
        """Each row's draws: the top 53 bits of a hash of its seed and the draw's number."""
        if not self._draws:
            return []
        if len(seeds) != count:
            raise ValueError(f"the request has {len(seeds)} seeds, expected one for each of its {count} rows")
        places = mix(self._salt, seeds[rows])[:, None] + np.arange(self._draws, dtype=np.uint64)
        bits = mix(self._salt, places.ravel()).reshape(places.shape) >> np.uint64(11)
        draws: list[list[float]] = (bits * 2.0**-53).tolist()
        return draws
