"""Runs a sent function on a handful of rows, in a process beside the worker.

Seeding three generators takes longer than a light function does. So for quick rows only the generators that the
function has been seen to use are seeded. The others are watched, and if one is used the handful is run again.

A Map's function may have a method `many`, which takes a dict of columns and returns one. It stands in for the calls
for each row for as long as it draws from no generator, once it has given the same values as they did. A dataset
object that draws has `each` for that, which is seeded item by item.
"""

from __future__ import annotations

import gc
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np
from google.protobuf.json_format import MessageToDict

from shardfeed.items import leaves
from shardfeed.items.packed import PACKED, Misfit
from shardfeed.limits import MAX_CODE_BYTES
from shardfeed.v1.dataset_pb2 import Field
from shardfeed.v1.transform_pb2 import Function
from shardfeed_services.runtime.os_errors import may_pass
from shardfeed_services.worker.allocator import Allocator
from shardfeed_services.worker.transforms.plugins.child import end_if_short
from shardfeed_services.worker.transforms.plugins.loading import Loaded, Refused, Stale
from shardfeed_services.worker.transforms.plugins.seeding import Generators
from shardfeed_services.worker.transforms.plugins.shared_arrays import Packed, SharedArrays, Ticket
from shardfeed_services.worker.transforms.plugins.values import (
    Collector,
    Differs,
    collectors_for,
    converter,
    describe,
    strings,
)

# Seeding everything is a fiftieth of this.
_QUICK_ROW_SECONDS = 1e-3
_MOST_FUNCTIONS = 32

Allocator()
_generators = Generators()
_loaded: dict[str, Loaded] = {}  # the one that ran last comes last


class _Ended(Exception):
    """Carries the answer for a handful that has no values."""


def answer(shared: SharedArrays, message: bytes, code: bytes | None, *handful: Any) -> Sequence[Any]:
    """The first item says what the others are. `code` is None until the answer has been that it is missing."""
    function = Function.FromString(message)
    try:
        if (loaded := _find(function.digest, code)) is None:
            return ["missing"]
        collectors, bad = _Handful(shared, loaded, function, *handful).run()
        loaded.check_modules()  # it may import as it runs
    except Refused as error:
        return "stale" if isinstance(error, Stale) else "refused", str(error)
    except _Ended as ended:
        return ended.args
    return "values", [collector.put(shared) for collector in collectors], list(bad.items())


@contextmanager
def _no_collection() -> Iterator[None]:
    """Holding thousands of items at once would set off collections, each of which walks all that torch imports."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _find(digest: str, code: bytes | None) -> Loaded | None:
    if digest not in _loaded:
        if code is None:
            return None
        while (
            len(_loaded) >= _MOST_FUNCTIONS or sum(it.size for it in _loaded.values()) + len(code) > MAX_CODE_BYTES * 2
        ):
            del _loaded[next(iter(_loaded))]
        _loaded[digest] = Loaded(code)
        _generators.refresh()
    else:
        _loaded[digest] = _loaded.pop(digest)
    _loaded[digest].enter()
    return _loaded[digest]


class _Handful:
    """`inputs` has each field's name, kind and `given_as`, and `columns` its tickets."""

    def __init__(
        self,
        shared: SharedArrays,
        loaded: Loaded,
        function: Function,
        is_map: bool,
        inputs: Sequence[tuple[str, int, str]],
        columns: Sequence[Any],
        seeds: Ticket,
    ) -> None:
        self._loaded, self._outputs, self._is_map = loaded, function.outputs, is_map
        self._seeds = shared.view(seeds)
        self._function = loaded.function.making(function) if function.HasField("items") else loaded.function
        self._is_object = function.HasField("items")
        self._draws = set(loaded.draws) if self._is_object else set()
        self._key = (*function.item_fields, *sorted(self._draws))
        self._inputs = inputs
        self._names = [name for name, _, _ in inputs]
        self._converters = [converter(kind, given_as) for _, kind, given_as in inputs]
        self._shared, self._tickets = shared, columns

    @cached_property
    def _columns(self) -> list[Any]:
        return [self._shared.rows(column, len(self._seeds)) for column in self._tickets]

    def run(self) -> tuple[list[Collector], dict[int, str]]:
        """Each output's values for the good rows, and the cause for each bad one."""
        loaded = self._loaded
        tries_many = self._is_map and self._outputs and len(self._seeds) > 1 and hasattr(self._function, "many")
        together = self._together() if tries_many and loaded.many_agrees.get(self._key, True) else None
        if together is not None and loaded.many_agrees.get(self._key):
            return together, {}
        while True:
            seeded = loaded.draws if loaded.row_seconds < _QUICK_ROW_SECONDS and len(self._seeds) > 2 else None
            began = time.perf_counter()
            ended = None
            with _generators.watching(seeded, self._seeds.item(0)) as unseeded:
                try:
                    collectors, bad = self._each(seeded)
                except _Ended as error:
                    ended = error
            loaded.row_seconds = (time.perf_counter() - began) / len(self._seeds)
            loaded.draws |= unseeded
            if not (_generators.refresh() or unseeded):
                break
        if ended:
            raise ended
        if together is not None:
            loaded.many_agrees[self._key] = not bad and [it.content() for it in together] == [
                it.content() for it in collectors
            ]
        return collectors, bad

    def _together(self) -> list[Collector] | None:
        """None if `many` fails, so that the calls for each row can tell which is to blame."""
        collectors: list[Collector] | None = collectors_for(self._outputs, self._shared)
        with _generators.watching(self._draws, self._seeds.item(0)) as used, _no_collection():
            try:
                made = self._function.each(self._seeding()) if self._draws else self._function.many(self._by_name())
                for collector in collectors or ():
                    collector.take_all(made[collector.name])
                if len(made) != len(self._outputs) or {*map(len, collectors or ())} != {len(self._seeds)}:
                    collectors = None
            except Exception:
                collectors = None
        if used:
            self._loaded.many_agrees[self._key] = False
            self._loaded.draws |= used
        return None if _generators.refresh() or used else collectors

    def _seeding(self) -> Iterator[int]:
        """A dataset object's numbers. As each is taken, the generators that the object uses are seeded for it."""
        seeders, generators = _generators.seeders(self._draws), _generators
        for seed, number in zip(self._seeds.tolist(), np.asarray(self._columns[0]).tolist(), strict=True):
            generators.seed = seed
            generators.calls += 1
            for seeder in seeders:
                seeder(seed)
            yield number

    def _by_name(self) -> dict[str, Any]:
        columns = map(self._values, range(len(self._names)))
        return {
            name: it if isinstance(it, np.ndarray) else list(it) for name, it in zip(self._names, columns, strict=True)
        }

    def _values(self, number: int) -> Iterable[Any]:
        tickets, (_, kind, given_as) = self._tickets[number], self._inputs[number]
        if kind in (Field.TEXT, Field.BYTES) and given_as != PACKED and not isinstance(tickets, list):
            data, shapes = map(self._shared.view, tickets)
            if shapes.shape[1] == 1:  # else there are nulls
                return strings(kind, Packed(data, shapes, len(self._seeds)))
        column = self._shared.rows(tickets, len(self._seeds))
        if kind == Field.ARRAY and given_as == leaves.ARRAY and not isinstance(column, list):
            return column.copy()
        return map(self._converters[number], column)

    def _numbers(self) -> list[Collector] | None:
        """A Map that draws nothing and gives Python numbers, in a tight loop. None if any row needs more care."""
        function, names, collectors = self._function, self._names, list(map(Collector, self._outputs))
        take, count = itemgetter(*(it.name for it in collectors)), len(collectors)
        try:
            columns = list(map(self._values, range(len(names))))
            if len(names) == count == 1:
                [name], made = names, collectors[0].name
                rows = [it[made] if len(it := function({name: value})) == 1 else None for value in columns[0]]
            else:
                samples = (dict(zip(names, row, strict=False)) for row in zip(*columns, strict=True))
                rows = [take(it) if len(it := function(sample)) == count else None for sample in samples]
            outputs = [rows] if count == 1 else [list(map(itemgetter(at), rows)) for at in range(count)]  # type: ignore[arg-type]
            return collectors if all(map(Collector.take_numbers, collectors, outputs)) else None
        except Exception:
            return None

    def _each(self, seeded: Collection[str] | None) -> tuple[list[Collector], dict[int, str]]:
        numbers = self._outputs and all(it.given_as == leaves.PYTHON and not it.shape for it in self._outputs)
        if numbers and self._is_map and seeded is not None and not seeded and (quick := self._numbers()):
            return quick, {}
        collectors, bad = collectors_for(self._outputs, self._shared), dict[int, str]()
        seeders, generators, call = _generators.seeders(seeded), _generators, self._call()
        for row, (seed, *values) in enumerate(zip(self._seeds.tolist(), *self._columns, strict=True)):
            generators.seed = seed
            generators.calls += 1
            for seeder in seeders:
                seeder(seed)
            try:
                made = call(values)
            except Misfit as error:
                raise _Ended("differs", row, f"gave an item that cannot be used: {error}") from None
            except Exception as error:
                end_if_short(error)
                bad[row] = self._loaded.traceback(error)
                if may_pass(error):
                    raise _Ended("disturbed", row, bad[row]) from None
                continue
            try:
                self._collect(self._named(made), collectors)
            except Differs as error:
                raise _Ended("differs", row, str(error)) from None
        return collectors, bad

    def _call(self) -> Callable[[list[Any]], Any]:
        function, names, converters = self._function, self._names, self._converters
        if self._is_map and len(names) == 1:
            [name], [convert] = names, converters
            return lambda row: function({name: convert(row[0])})
        if self._is_map:
            return lambda row: function({name: own(it) for name, own, it in zip(names, converters, row, strict=False)})
        return lambda row: function(*[own(it) for own, it in zip(converters, row, strict=False)])

    def _named(self, made: Any) -> Mapping[str, Any]:
        names = self._names
        if self._is_map:
            if type(made) is not dict and not isinstance(made, Mapping):
                raise Differs(f"returned a {type(made).__name__}, expected a dict of the fields to add or replace")
            return made
        if len(names) > 1 and not (isinstance(made, list | tuple) and len(made) == len(names)):
            raise Differs(f"returned a {type(made).__name__}, expected a tuple with a value for each of {names}")
        return dict(zip(names, made if len(names) > 1 else [made], strict=True))

    def _collect(self, made: Mapping[str, Any], collectors: list[Collector]) -> None:
        if not collectors:
            if not made or not all(isinstance(name, str) and name for name in made):
                raise Differs(f"returned the keys {list(made)}, expected the name of at least one field")
            kinds = {name: kind for name, kind, _ in self._inputs if kind in (Field.TEXT, Field.BYTES)}
            shown = [
                Field(name=name, kind=Field.Kind.Name(kinds[name]))
                if value is None and name in kinds
                else describe(name, value)
                for name, value in made.items()
            ]
            raise _Ended("shown", list(map(MessageToDict, shown)))
        for collector in collectors:
            if len(made) != len(collectors) or collector.name not in made:
                raise Differs(
                    f"returned {list(made)}, but {[each.name for each in collectors]} for the first sample; "
                    "give every sample the same fields"
                )
            collector.add(made[collector.name])
