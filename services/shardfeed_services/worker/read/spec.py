"""A ReadSpec, checked and compiled. A loader sends the same one with each request."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from shardfeed.transforms.padding import Pad
from shardfeed.transforms.sample import column_schemas, functions_of
from shardfeed.v1 import worker_pb2
from shardfeed.v1.dataset_pb2 import Dataset, Field
from shardfeed_services.worker.read.stages import Stages
from shardfeed_services.worker.transforms.processor import Input, Processor

MAX_COLUMNS = 4096


_VALUES = (worker_pb2.VALUES, worker_pb2.ENCODED, worker_pb2.INDEX)


@dataclass
class CompiledColumn:
    """One column. `dataset` is a position in the spec's datasets, and `field` is None unless it is stored there."""

    name: str
    form: worker_pb2.Form
    dataset: int
    field: Field | None
    pad: Pad | None = None


class CompiledSpec:
    """`columns` are those of a reply, and `others` are only read by the stages."""

    def __init__(self, spec: worker_pb2.ReadSpec, datasets: Sequence[Dataset], processor: Processor) -> None:
        batch, asked = spec.batch, [*spec.batch.columns, *spec.batch.others]
        if not (batch.columns and len(spec.inputs) == len(asked) <= MAX_COLUMNS):
            raise ValueError(
                f"the request has {len(asked)} columns and {len(spec.inputs)} inputs; "
                f"expected as many of each, from 1 to {MAX_COLUMNS}"
            )
        every = [_compiled(*pair, datasets, bool(batch.transforms)) for pair in zip(asked, spec.inputs, strict=True)]
        self.columns, self.others = every[: len(batch.columns)], every[len(batch.columns) :]
        self.functions = functions_of(batch.transforms)
        stored = {
            it.name: Input(datasets[it.dataset].id, it.name, it.field, it.form)
            for it in every
            if it.field is not None and it.form in _VALUES
        }
        named = [it.name for it in every if it.form in _VALUES]
        if len(set(named)) < len(named) or any(it.form not in _VALUES or it.field is None for it in self.others):
            raise ValueError(f"the request has the columns {named}; expected each once, and only stored others")
        for name in (name for each in batch.transforms for name in each.fields):
            if name not in named and any(name == it.name for it in every):
                raise ValueError(f"field {name!r} is to be transformed but not decoded; leave out one of the two")
        valued = [it for it in self.columns if it.form in _VALUES]
        self.stages = Stages(stored, batch.transforms, [it.name for it in valued], processor, asked, spec.bulk)
        schemas = column_schemas(batch, {name: each.field for name, each in stored.items()})
        for column, given, schema in zip(self.columns, batch.columns, schemas, strict=True):
            column.pad = (
                Pad.of(given, schema) if schema.kind in (Field.ARRAY, Field.IMAGE) and column.form in _VALUES else None
            )


def _compiled(
    column: worker_pb2.Column, stored: worker_pb2.ReadSpec.Input, datasets: Sequence[Dataset], staged: bool
) -> CompiledColumn:
    if stored.dataset >= len(datasets) or column.form not in worker_pb2.Form.values():
        raise ValueError(f"column {column.name!r} names a dataset or a form that there is not")
    if column.form == worker_pb2.KEYS or (staged and not stored.field and column.form in _VALUES):
        return CompiledColumn(column.name, column.form, stored.dataset, None)
    dataset = datasets[stored.dataset]
    field = next((field for field in dataset.fields if field.name == stored.field), None)
    if field is None:
        raise ValueError(f"{dataset.name!r} has no field {stored.field!r}, only {[f.name for f in dataset.fields]}")
    return CompiledColumn(column.name, column.form, stored.dataset, field)
