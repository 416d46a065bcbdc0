"""A schema as users see it, and which of its fields are decoded."""

from __future__ import annotations

import dataclasses

from shardfeed.v1 import dataset_pb2, worker_pb2


@dataclasses.dataclass(frozen=True)
class Field:
    """One named value that every sample has."""

    name: str
    kind: str
    """One of "array", "image", "images" (a list of them), "text" and "bytes"."""
    dtype: str | None
    """An array's NumPy type."""
    shape: tuple[int, ...] | None
    """An array's dimensions in one sample, as batches present them, with -1 where samples differ."""
    classes: list[str] = dataclasses.field(repr=False)
    """A label's class names, by number, where they are known."""

    @classmethod
    def from_proto(cls, field: dataset_pb2.Field) -> Field:
        kind = dataset_pb2.Field.Kind.Name(field.kind).lower()
        shape = (field.shape[-1], *field.shape[:-1]) if field.channels_last else tuple(field.shape)
        return cls(field.name, kind, field.dtype or None, shape if kind == "array" else None, list(field.classes))


def decodes(column: worker_pb2.Column, field: dataset_pb2.Field) -> bool:
    """Whether the workers decode this column's images, alone or in lists."""
    return field.kind in (field.IMAGE, field.IMAGES) and column.form in (worker_pb2.VALUES, worker_pb2.INDEX)
