"""Which of a view's fields gives the lengths that buckets, budgets and packing plan with."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from shardfeed.schema.roles import LABELS, is_annotation
from shardfeed.v1 import dataset_pb2

TOKENS = ("input_ids", "tokens")


def is_sequence(field: dataset_pb2.Field) -> bool:
    """Whether each sample's value is an array of one dimension."""
    return field.kind == field.ARRAY and len(field.shape) == 1


def has_labels(fields: Mapping[str, dataset_pb2.Field]) -> bool:
    """Whether each sample has a sequence of labels."""
    return LABELS in fields and is_sequence(fields[LABELS])


def token_fields(names: Collection[str]) -> list[str]:
    """Those of these sequences that may be the tokens, as opposed to their labels and masks."""
    usual = [name for name in TOKENS if name in names]
    return usual[:1] or sorted(name for name in names if not is_annotation(name)) or sorted(names)


def packed_field(fields: Mapping[str, dataset_pb2.Field]) -> str:
    """The field that packing measures. The other packed fields are as long, so any choice gives the same rows."""
    return _candidates({name: field for name, field in fields.items() if is_sequence(field)}, fields, "pack")[0]


def budget_field(fields: Mapping[str, dataset_pb2.Field]) -> str:
    """The field that a budget counts when `bucket_by` names none."""
    arrays = {name: field for name, field in fields.items() if field.kind == field.ARRAY and field.shape}
    names = _candidates(arrays, fields, "max_tokens")
    if len(names) > 1:
        raise ValueError(f"max_tokens could count any of the fields {names}; name one with bucket_by")
    return names[0]


def bucket_field(fields: Mapping[str, dataset_pb2.Field], name: str) -> str:
    """`name`, if its samples have lengths."""
    if name not in fields:
        raise ValueError(f"bucket_by is {name!r}; expected one of the view's fields, {list(fields)}")
    field = fields[name]
    if field.kind in (field.IMAGE, field.IMAGES) or (field.kind == field.ARRAY and not field.shape):
        found = "a scalar" if field.kind == field.ARRAY else "an encoded image"
        raise ValueError(f"bucket_by is {name!r}, which is {found}; expected a sequence, text or bytes")
    return name


def _candidates(usable: Mapping[str, dataset_pb2.Field], fields: Collection[str], option: str) -> list[str]:
    if not usable:
        raise ValueError(f"{option} needs a field of sequences, and none of {list(fields)} is one; leave it out")
    likely = [name for name, field in usable.items() if field.shape[0] == -1 or name in TOKENS]
    return token_fields(likely or usable)
