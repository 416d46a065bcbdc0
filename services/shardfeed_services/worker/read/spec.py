"""A ReadSpec, checked and compiled. A loader sends the same one with each request."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from shardfeed.schema.fields import decodes
from shardfeed.transforms.output_schema import column_schemas
from shardfeed.transforms.padding import Pad
from shardfeed.v1 import worker_pb2
from shardfeed.v1.dataset_pb2 import Dataset, Field
from shardfeed.v1.transform_pb2 import Operation
from shardfeed_services.worker.transforms.processor import Input, Pipeline, Processor

MAX_COLUMNS = 4096


@dataclass
class CompiledColumn:
    """One column. `dataset` is a position in the spec's datasets."""

    name: str
    form: worker_pb2.Form
    dataset: int
    field: Field
    is_array: bool
    pad: Pad | None = None
    longest: int | None = None
    processed: bool = False


@dataclass
class Group:
    """Columns that are decoded and transformed together."""

    columns: list[int]
    pipeline: Pipeline
    row_bytes: float = 4 << 20  # a cautious guess, until rows have been made


class CompiledSpec:
    def __init__(self, spec: worker_pb2.ReadSpec, datasets: Sequence[Dataset], processor: Processor) -> None:
        if not 0 < len(spec.inputs) == len(spec.batch.columns) <= MAX_COLUMNS:
            raise ValueError(
                f"the request has {len(spec.batch.columns)} columns and {len(spec.inputs)} inputs; "
                f"expected as many of each, from 1 to {MAX_COLUMNS}"
            )
        self.columns = [_compiled(*pair, datasets) for pair in zip(spec.batch.columns, spec.inputs, strict=True)]
        self.groups: list[Group] = []
        self._datasets = datasets
        self._processor = processor
        numbers = {column.name: number for number, column in enumerate(self.columns)}
        for transform in spec.batch.transforms:
            if not numbers.keys() >= set(transform.fields) or len(set(transform.fields)) < len(transform.fields):
                raise ValueError(f"a transform names {list(transform.fields)}; expected some of {list(numbers)}, once")
            self._add([numbers.pop(name) for name in transform.fields], transform.operations)
        for number in numbers.values():
            column = self.columns[number]
            if column.is_array and (column.field.kind == Field.IMAGE or column.field.bgr):
                self._add([number], ())
        schemas = column_schemas(spec.batch, [column.field for column in self.columns])
        for column, asked, schema in zip(self.columns, spec.batch.columns, schemas, strict=True):
            column.pad = Pad.of(asked, schema) if column.is_array else None

    def _add(self, numbers: list[int], operations: Sequence[Operation]) -> None:
        columns = [self.columns[number] for number in numbers]
        inputs = [Input(self._datasets[each.dataset].id, each.name, each.field, each.form) for each in columns]
        pipeline = self._processor.compile(inputs, operations)
        plain = all(each.field.kind == Field.ARRAY and not each.field.bgr for each in columns)
        if plain and all(operation.HasField("truncate") for operation in operations):
            # Reading less is all that it takes.
            for column in columns:
                column.longest = min((min(each.truncate.length, 1 << 62) for each in operations), default=None)
            return
        self.groups.append(Group(numbers, pipeline))
        for column in columns:
            column.processed = True


def _compiled(
    column: worker_pb2.Column, stored: worker_pb2.ReadSpec.Input, datasets: Sequence[Dataset]
) -> CompiledColumn:
    if stored.dataset >= len(datasets) or column.form not in worker_pb2.Form.values():
        raise ValueError(f"column {column.name!r} names a dataset or a form that there is not")
    if column.form == worker_pb2.KEYS:
        return CompiledColumn(column.name, column.form, stored.dataset, Field(), False)
    dataset = datasets[stored.dataset]
    field = next((field for field in dataset.fields if field.name == stored.field), None)
    if field is None:
        raise ValueError(f"{dataset.name!r} has no field {stored.field!r}, only {[f.name for f in dataset.fields]}")
    is_array = decodes(column, field) or (field.kind == Field.ARRAY and column.form != worker_pb2.LENGTHS)
    return CompiledColumn(column.name, column.form, stored.dataset, field, is_array)
