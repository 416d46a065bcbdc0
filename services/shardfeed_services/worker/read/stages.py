"""Takes a request's rows through its stages, in order: decoding, operations and sent functions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from shardfeed.arrays import Array, Ints, Seeds
from shardfeed.errors import DataError
from shardfeed.hashing import call_seeds
from shardfeed.transforms.output_schema import Arrangement, Schema
from shardfeed.transforms.sample import Sample, functions_of
from shardfeed.v1 import worker_pb2
from shardfeed.v1.dataset_pb2 import Field
from shardfeed.v1.transform_pb2 import Transform
from shardfeed.v1.worker_pb2 import BadSample
from shardfeed_services.worker.read.reply import LocatedRows
from shardfeed_services.worker.read.values import Access, StoredValues
from shardfeed_services.worker.transforms.image_lists import ImageListPipeline
from shardfeed_services.worker.transforms.pipeline import Fatal, Input, Pipeline, Placing, checked
from shardfeed_services.worker.transforms.plugins.functions import FunctionCall
from shardfeed_services.worker.transforms.plugins.shared_arrays import Packed
from shardfeed_services.worker.transforms.pool import FairPool, Pace
from shardfeed_services.worker.transforms.processor import Processor

# Rows are made this much at a time, so that memory is reserved as it is used.
_SLICE_BYTES = 64 << 20


class Made:
    """One field of a request's rows, as a stage has left it: arrays by row, or the pieces that a function gave."""

    def __init__(self, schema: Schema) -> None:
        self.channels_last = schema.layout is Arrangement.HWC
        self._is_string = schema.kind in (Field.TEXT, Field.BYTES)
        self.arrays: dict[int, Array] = {}
        self.pieces: list[tuple[Ints, Packed]] = []

    @property
    def size(self) -> int:
        return sum(it.nbytes for it in self.arrays.values()) + sum(it.data.nbytes for _, it in self.pieces)

    def by_row(self) -> dict[int, Array]:
        while self.pieces:
            rows, packed = self.pieces.pop()
            self.arrays.update(zip(rows.tolist(), packed.rows(), strict=True))
        return self.arrays

    def located(self, name: str, rows: Ints) -> LocatedRows:
        """These rows, which are in rising order."""
        if self.arrays or len({packed.shapes.shape[1] for _, packed in self.pieces}) > 1:
            arrays = list(map(self.by_row().__getitem__, rows.tolist()))
            if self._is_string and any(array.ndim == 2 for array in arrays):  # as where there are nulls
                arrays = list(map(np.atleast_2d, arrays))
            return LocatedRows.of_arrays(name, arrays, self.channels_last)
        self.pieces.sort(key=lambda piece: piece[0][0])  # each is a stretch of the rows
        having = np.concatenate([some for some, _ in self.pieces])
        located = LocatedRows.of_packed([packed for _, packed in self.pieces], self.channels_last)
        return located if len(having) == len(rows) else located.take(having.searchsorted(rows))


class Source(NamedTuple):
    """Where a request finds a stored field."""

    values: StoredValues
    ids: Ints


class _Stage(NamedTuple):
    work: Pipeline | ImageListPipeline | FunctionCall
    reads: Sequence[str]
    makes: Sequence[Schema]
    origin: str  # a stored field from which its values come, by which a sample is named
    first_call: int
    pace: Pace


class Stages:
    """A spec's transforms, compiled. `stored` has its stored fields, and `wanted` names those that batches hold."""

    def __init__(
        self,
        stored: Mapping[str, Input],
        transforms: Sequence[Transform],
        wanted: Collection[str],
        processor: Processor,
        columns: Sequence[worker_pb2.Column],
        bulk: bool = False,
    ) -> None:
        self.longest: dict[str, int] = {}
        """Stored sequences of which less is to be read."""
        self.processed: set[str] = set()
        """The stored fields that a stage reads."""
        self._stored, self._processor, self._bulk = stored, processor, bulk
        self._stages: list[_Stage] = []
        self._origins: dict[str, str] = {}  # for each field that has been made
        self._led: Counter[str] = Counter()
        self._calls = 0
        self._row_bytes: float = 4 << 20  # a cautious guess, until rows have been made
        self._sample = Sample({name: each.field for name, each in stored.items()}, columns)
        for transform in transforms:
            if transform.to or transform.HasField("map"):  # its fields may be read again
                self._decode(transform.fields)
            self._add(transform)
        self._decode(wanted)
        self.made = [name for name in wanted if name in self._origins]

    def __bool__(self) -> bool:
        return bool(self._stages)

    def _decode(self, names: Collection[str]) -> None:
        for name in names:
            if name in self._stored and name not in self._origins:
                _, _, field, form = self._stored[name]
                if (field.kind in (Field.IMAGE, Field.IMAGES) or field.bgr) and form in (
                    worker_pb2.VALUES,
                    worker_pb2.INDEX,
                ):
                    self._add(Transform(fields=[name]), counts=False)

    def _add(self, transform: Transform, counts: bool = True) -> None:
        names, sample = list(transform.fields), self._sample
        schemas = sample.group(names, transform.operations)
        makes = sample.apply(transform)
        inputs = [
            Input("", name, Field(), worker_pb2.VALUES) if name in self._origins else self._stored[name]
            for name in names
        ]
        work: Pipeline | ImageListPipeline | FunctionCall
        if transform.HasField("map"):
            work = FunctionCall(transform.map, schemas[0], self._processor.functions, is_map=True)
        elif inputs[0].field.kind == Field.IMAGES:
            work = ImageListPipeline(self._processor, inputs[0], transform.operations)
        else:
            placing = Placing(schemas, self._led[names[0]], self._calls, transform.copies)
            work = self._processor.compile(inputs, transform.operations, placing)
            # Stages that draw nothing can come and go without changing the draws.
            self._led[names[0]] += counts and work.draws
            if self._only_cuts(transform, inputs):
                for name, operation in ((name, op) for name in names for op in transform.operations):
                    self.longest[name] = min(operation.truncate.length, self.longest.get(name, 1 << 62))
                return
        origin = self._origins.get(names[0], names[0])
        self._stages.append(_Stage(work, names, makes, origin, self._calls, Pace.of_functions(self._bulk)))
        self._calls += len(functions_of([transform])) * (transform.copies or 1)
        self.processed.update(name for name in names if name not in self._origins)
        self._origins |= {schema.name: origin for schema in makes}

    def _only_cuts(self, transform: Transform, inputs: Sequence[Input]) -> bool:
        """Whether reading less is all that it takes."""
        plain = all(it.dataset and it.field.kind == Field.ARRAY and not it.field.bgr for it in inputs)
        in_place = not (transform.to or transform.copies) and self.processed.isdisjoint(transform.fields)
        return plain and in_place and all(operation.HasField("truncate") for operation in transform.operations)

    def run(
        self, sources: Mapping[str, Source], seeds: Seeds, count: int, access: Access, wanted: Callable[[], bool]
    ) -> dict[str, Made]:
        """The fields in `made`, for those of a request's `count` rows that are not in `access.bad` afterwards."""
        run = _Run(sources, seeds, count, access, wanted, self._processor.pool)
        kept: dict[str, Made] = {}
        start = 0
        while start < count:
            rows = np.arange(start, start := min(count, start + max(1, int(_SLICE_BYTES / self._row_bytes))))
            made, size = run.slice(self._stages, rows)
            self._row_bytes = max(self._row_bytes / 4, size / len(rows), 1024)
            for name in self.made:
                access.reserve(made[name].size)
                if (whole := kept.setdefault(name, made[name])) is not made[name]:
                    whole.arrays |= made[name].arrays
                    whole.pieces += made[name].pieces
        return kept


class _Run:
    """One request's way through the stages."""

    def __init__(
        self,
        sources: Mapping[str, Source],
        seeds: Seeds,
        count: int,
        access: Access,
        wanted: Callable[[], bool],
        pool: FairPool,
    ) -> None:
        self._sources, self._seeds, self._count = sources, seeds, count
        self._access, self._wanted, self._pool = access, wanted, pool
        self._located: dict[str, LocatedRows] = {}

    def slice(self, stages: Sequence[_Stage], rows: Ints) -> tuple[dict[str, Made], int]:
        """Every field that the stages make of these rows, and the bytes that they have made."""
        made: dict[str, Made] = {}
        size = 0
        for stage in stages:
            results = [Made(schema) for schema in stage.makes]
            origin = self._sources[stage.origin].values
            try:
                if isinstance(stage.work, Pipeline | ImageListPipeline):
                    bad = self._operate(stage, stage.work, made, rows, results)
                else:
                    bad = self._map(stage, stage.work, made, rows, results)
            except Fatal as fatal:
                raise fatal.about(origin.describe(fatal.row)) from None
            for row, cause in bad.items():
                origin.reject(row, cause, BadSample.VALUE)
            made |= {schema.name: result for schema, result in zip(stage.makes, results, strict=True)}
            size += sum(result.size for result in results)
        return made, size

    def _good(self, rows: Ints) -> Ints:
        return rows[~np.isin(rows, list(self._access.bad))] if self._access.bad else rows

    def _operate(
        self,
        stage: _Stage,
        pipeline: Pipeline | ImageListPipeline,
        made: dict[str, Made],
        rows: Ints,
        results: list[Made],
    ) -> dict[int, str]:
        sources = self._sources
        readers = [
            made[name].by_row().__getitem__ if name in made else sources[name].values.value for name in stage.reads
        ]
        ids = [sources[stage.origin if name in made else name].ids for name in stage.reads]
        result = pipeline.run(
            ids, lambda number, row: readers[number](row), self._seeds, self._good(rows), self._wanted
        )
        for each, values in zip(results, result.values, strict=True):
            each.arrays = values
        return result.bad

    def _map(
        self, stage: _Stage, call: FunctionCall, made: dict[str, Made], rows: Ints, results: list[Made]
    ) -> dict[int, str]:
        for name in set(stage.reads) - made.keys() - self._located.keys():
            self._located[name] = self._sources[name].values.rows()
        columns = [made[name].by_row() if name in made else self._located[name] for name in stage.reads]
        seeds = call_seeds(checked(self._seeds, self._count), stage.first_call)
        rows, bad = self._good(rows), dict[int, str]()

        def work(some: range) -> None:
            taken = rows[some.start : some.stop]
            given = [
                [it[row] for row in taken.tolist()] if isinstance(it, dict) else it.take(taken).packed()
                for it in columns
            ]
            for good, outputs, failures in call(given, seeds[taken]):
                for at, failure in failures.items():
                    if not isinstance(failure, DataError):
                        raise Fatal(taken.item(at), failure)
                    bad[taken.item(at)] = str(failure)
                for result, packed in zip(results, outputs, strict=True) if good else ():
                    result.pieces.append((taken if len(good) == len(some) else taken[list(good)], packed))

        self._pool.run(work, range(len(rows)), self._wanted, parallel=True, pace=stage.pace)
        return bad
