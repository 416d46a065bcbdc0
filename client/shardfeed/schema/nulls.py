"""Which fields can give a null, and what is said of the others."""

from __future__ import annotations

from shardfeed.v1.dataset_pb2 import Field

NULL = "it is null"
"""The cause under which an index records a null. It is a stored format."""
HOLDS_NULL = "it holds a null"
_WAY_OUT = "leave the field out with fields=[...]"


def gives_nulls(field: Field) -> bool:
    """Whether a null is served: as None in text and bytes, or as NaN in single floats. Elsewhere it is a bad sample."""
    if field.kind == Field.ARRAY:
        return not field.shape and field.dtype.startswith("float")
    return field.kind != Field.IMAGE


def with_advice(cause: str, field: Field) -> str:
    """The cause of a bad sample, and for a null, what to do about it."""
    if cause not in (NULL, HOLDS_NULL):
        return cause
    if field.kind != Field.ARRAY:
        return f"{cause}; {_WAY_OUT}, or pass on_error='mask' to train past such samples"
    value = "[...]" if cause == NULL and field.shape else "..."
    return f"{cause}; {_WAY_OUT}, or register the table with fill={{{field.name!r}: {value}}}"


def has_advice(message: str) -> bool:
    """Whether the message for a bad sample already says what to do."""
    return _WAY_OUT in message
