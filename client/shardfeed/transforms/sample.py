"""What a list of stages makes of a sample's fields. The client and the workers both ask here."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from shardfeed.transforms.checks import MAX_COPIES
from shardfeed.transforms.output_schema import Arrangement, Schema, output_schema, refusal_for_lists, returned_schema
from shardfeed.v1.dataset_pb2 import Field
from shardfeed.v1.transform_pb2 import Function, Operation, Transform
from shardfeed.v1.worker_pb2 import ENCODED, INDEX, KEYS, LENGTHS, BatchSpec, Column


class Sample:
    """A sample's fields, as they pass through the stages. `columns` says how the stored ones are decoded."""

    def __init__(self, fields: Mapping[str, Field], columns: Iterable[Column] = ()) -> None:
        forms = {column.name: column.form for column in columns if column.form in (ENCODED, INDEX)}
        self.index = {name for name, form in forms.items() if form == INDEX}
        self.fields: dict[str, Field | Schema] = {
            name: Field(kind=Field.BYTES) if field.kind == Field.IMAGE and forms.get(name) == ENCODED else field
            for name, field in fields.items()
        }

    def __getitem__(self, name: str) -> Schema:
        return self.group([name])[0][0]

    def group(self, names: Sequence[str], operations: Sequence[Operation] = ()) -> list[list[Schema]]:
        """The `output_schema` of some fields as they are now."""
        if not names or len(set(names)) < len(names) or not self.fields.keys() >= set(names):
            raise ValueError(f"transform names {list(names)}, expected some of the fields {list(self.fields)}, once")
        return output_schema({name: self.fields[name] for name in names}, self.index, operations)

    def apply(self, stage: Transform) -> list[Schema]:
        """Takes the fields through a stage, and gives those that it makes."""
        group = self.group(stage.fields, stage.operations)[-1]
        for name in (schema.name for schema in group if schema.kind == Field.IMAGES):
            if (
                len(group) > 1
                or stage.HasField("map")
                or stage.to
                or stage.copies
                or isinstance(self.fields[name], Schema)
            ):
                raise refusal_for_lists(name)
        if stage.HasField("map"):
            if stage.operations or stage.to or stage.copies:
                raise ValueError("a transform has a map and more, expected only its fields beside it")
            if stage.map.HasField("items"):
                self.fields |= {output.name: output for output in stage.map.outputs}
                return [self[output.name] for output in stage.map.outputs]
            made = [returned_schema(it, self[it.name] if it.name in stage.fields else None) for it in stage.map.outputs]
        elif stage.copies > MAX_COPIES:
            raise ValueError(f"copies is {stage.copies}, expected at most {MAX_COPIES}")
        elif not len(set(names := stage.to or stage.fields)) == len(names) == len(group):
            raise ValueError(f"to is {list(stage.to)}, expected a different name for each of {list(stage.fields)}")
        else:
            made = [_stacked(replace(it, name=name), stage.copies) for it, name in zip(group, names, strict=True)]
        self.fields |= {schema.name: schema for schema in made}
        return made


def column_schemas(spec: BatchSpec, fields: Mapping[str, Field]) -> list[Schema]:
    """Each of a spec's columns as the workers deliver it, given the stored fields by their names in the spec."""
    sample = Sample(fields, [*spec.columns, *spec.others])
    for stage in spec.transforms:
        sample.apply(stage)
    other = {KEYS: Field.TEXT, LENGTHS: Field.ARRAY}
    return [
        Schema(it.name, other[it.form], None, None, Arrangement.OTHER) if it.form in other else sample[it.name]
        for it in spec.columns
    ]


def functions_of(stages: Iterable[Transform]) -> list[Function]:
    """The sent functions that these stages call, in order."""
    found = []
    for stage in stages:
        found += [stage.map] if stage.HasField("map") else [op.call for op in stage.operations if op.HasField("call")]
    return found


def truncation(spec: BatchSpec, name: str) -> int | None:
    """The length to which a spec's transforms cut a field."""
    operations = [op for each in spec.transforms if name in each.fields and not each.to for op in each.operations]
    return min((op.truncate.length for op in operations if op.HasField("truncate")), default=None)


def _stacked(schema: Schema, copies: int) -> Schema:
    if not copies:
        return schema
    if schema.kind not in (Field.ARRAY, Field.IMAGE):
        raise ValueError(f"copies: {schema.name!r} holds text or bytes, expected images or arrays")
    if schema.layout is Arrangement.HWC:
        schema = replace(schema, layout=Arrangement.CHW, shape=schema.shape and (schema.channels, *schema.sides))
    return replace(schema, copies=copies, source_shape=schema.source_shape and (copies, *schema.source_shape))
