"""Reads a dataset object: its code becomes the first stage of each read, and makes the fields from a number."""

from __future__ import annotations

from collections.abc import Mapping

from shardfeed.schema.pieces import NUMBER_FIELD
from shardfeed.v1.dataset_pb2 import Field
from shardfeed.v1.transform_pb2 import Function, Transform
from shardfeed.v1.worker_pb2 import BatchSpec, Column, ReadSpec
from shardfeed.views.base import Branch, renamed_field


def with_objects(spec: ReadSpec, branch: Branch, fields: Mapping[str, Field]) -> ReadSpec:
    """`spec`, which reads a branch as if all its `fields` were stored, as the workers can serve it."""
    makers: dict[int, Function] = {}
    batch, inputs = BatchSpec(columns=spec.batch.columns, mask_errors=spec.batch.mask_errors), []
    for at, (column, stored) in enumerate(zip([*spec.batch.columns, *spec.batch.others], spec.inputs, strict=True)):
        dataset, is_other = branch.datasets[stored.dataset], at >= len(batch.columns)
        if stored.field and dataset.HasField("items"):
            items = dataset.items
            maker = makers.setdefault(stored.dataset, Function(digest=items.digest, name=items.name, items=items))
            own = next((field for field in dataset.fields if field.name == stored.field), fields[column.name])
            maker.outputs.append(renamed_field(own, column.name))
            maker.item_fields.append(stored.field)
            inputs += [] if is_other else [ReadSpec.Input(dataset=stored.dataset)]
        else:
            batch.others.extend([column] * is_other)
            inputs.append(stored)
    for number, maker in makers.items():
        batch.others.append(Column(name=f"__{NUMBER_FIELD}_{number}__"))
        inputs.append(ReadSpec.Input(dataset=number, field=NUMBER_FIELD))
        batch.transforms.append(Transform(fields=[batch.others[-1].name], map=maker))
    batch.transforms.extend(spec.batch.transforms)
    return ReadSpec(datasets=spec.datasets, batch=batch, inputs=inputs) if makers else spec
