"""Arrow's types and buffers, in NumPy's terms.

`pa.array`, `to_numpy` and Python values as arguments all make pyarrow import pandas, which takes longer than the scan
of 100 MB. So the usual paths go through buffers.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardfeed.arrays import Array, Bools, Ints
from shardfeed.transforms.padding import fits


class Numbers(NamedTuple):
    """All the values in a column of numbers or of nested lists of them, and what is known of each row."""

    values: Array
    bounds: Ints
    shapes: Ints
    holes: Bools
    """It is or holds a null that nothing stands for."""
    uneven: Bools


def flatten(column: Any, fill: float | None) -> Numbers:
    """`fill` stands for a null number. Within a list of floats, NaN does so by default."""
    rows = len(column)
    tensor = None
    if isinstance(column, pa.FixedShapeTensorArray):
        tensor, column = column.type.shape, column.storage
    bounds, dims = np.arange(rows + 1), []
    holes, uneven = np.zeros((2, rows), np.bool_)
    while is_list(column.type):
        if column.null_count:
            holes |= any_within(nulls_of(column), bounds)
        lengths = list_lengths(column)
        counts = np.diff(bounds)
        dims.append(np.where(counts > 0, np.append(lengths, 0)[bounds[:-1]], getattr(column.type, "list_size", 0)))
        uneven |= any_within(lengths != np.repeat(dims[-1], counts), bounds)
        bounds, column = np.append(0, lengths.cumsum())[bounds], column.flatten()
    values = numbers_of(column)
    if column.null_count:
        if fill is None and dims and values.dtype.kind == "f":
            fill = np.nan
        if fill is None:
            holes |= any_within(nulls_of(column), bounds)
        else:
            values = np.where(nulls_of(column), np.array(fill, values.dtype), values)
    shapes = np.array(dims, np.int64).reshape(len(dims), rows).T if tensor is None else np.tile(tensor, (rows, 1))
    return Numbers(values, bounds, shapes, holes, uneven)


def can_fill(dtype: str, value: Any) -> bool:
    return isinstance(value, int | float) and fits(value, np.dtype(dtype))


def numbers_of(column: Any) -> Array:
    """A column of single numbers, with any value for a null. It is a view, but for booleans."""
    if pa.types.is_boolean(column.type):
        return bools_of(column)
    dtype = np.dtype(dtype_of(column.type))
    if not len(column):
        return np.empty(0, dtype)
    return np.frombuffer(column.buffers()[1], dtype, len(column), column.offset * dtype.itemsize)


def strings_of(column: Any) -> tuple[Array, Ints]:
    """A view of all the bytes in a column of text or bytes, and the rows' bounds in them."""
    column = column.cast(pa.large_binary())
    _, ends, data = column.buffers()
    return np.frombuffer(data or b"", np.uint8), np.frombuffer(ends, np.int64, len(column) + 1, 8 * column.offset)


def list_lengths(column: Any) -> Ints:
    lengths: Ints = pc.list_value_length(column).fill_null(0).to_numpy().astype(np.int64)
    return lengths


def any_within(flags: Bools, bounds: Ints) -> Bools:
    found: Bools = np.diff(np.searchsorted(np.flatnonzero(flags), bounds)) > 0
    return found


def nulls_of(column: Any) -> Bools:
    return _bits(column.is_null())


def bools_of(column: Any) -> Bools:
    """A null is False."""
    return _bits(column) & ~nulls_of(column) if column.null_count else _bits(column)


def _bits(column: Any) -> Bools:
    first, skipped = divmod(column.offset, 8)
    packed = np.frombuffer(column.buffers()[1] or b"", np.uint8)[first:]
    return np.unpackbits(packed, count=skipped + len(column), bitorder="little")[skipped:].view(np.bool_)


def strings_from(text: Array, bounds: Array, present: Bools | None = None) -> Any:
    """A column that views this text, unchecked. Its type follows from that of `bounds`, int32 or int64."""
    valid = None if present is None else pa.py_buffer(np.packbits(present, bitorder="little"))
    kind = pa.string() if bounds.dtype == np.int32 else pa.large_string()
    return pa.Array.from_buffers(kind, len(bounds) - 1, [valid, pa.py_buffer(bounds), pa.py_buffer(text)])


def texts_from(values: Sequence[str]) -> Any:
    encoded = [each.encode() for each in values]
    return strings_from(np.frombuffer(b"".join(encoded), np.uint8), np.cumsum([0, *map(len, encoded)], dtype=np.int32))


def members_of(column: Any) -> dict[str, Any]:
    """A struct's members, which are null where it is. Nothing for any other column."""
    if not pa.types.is_struct(column.type):
        return {}
    return dict(zip((each.name for each in column.type), column.flatten(), strict=True))


def is_embedded_file(kind: Any) -> bool:
    """Whether it is the struct in which Hugging Face keeps an image or a sound."""
    return bool(pa.types.is_struct(kind)) and {each.name for each in kind} == {"bytes", "path"}


def innermost(kind: Any) -> tuple[Any, int]:
    """The type within any lists, and how many lists deep it is."""
    rank = 0
    if isinstance(kind, pa.FixedShapeTensorType) and (kind.permutation or []) == sorted(kind.permutation or []):
        kind = kind.storage_type
    while is_list(kind):
        kind, rank = kind.value_type, rank + 1
    return kind, rank


def is_list(kind: Any) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def is_text(kind: Any) -> bool:
    return str(kind) in ("string", "large_string", "string_view")


def is_binary(kind: Any) -> bool:
    return str(kind).startswith(("binary", "large_binary", "fixed_size_binary"))


def dtype_of(kind: Any) -> str:
    """NumPy's name for a type of numbers, or nothing."""
    if pa.types.is_boolean(kind):
        return "bool"
    if pa.types.is_floating(kind):
        return f"float{kind.bit_width}"
    if pa.types.is_integer(kind) or (pa.types.is_temporal(kind) and not pa.types.is_interval(kind)):
        return f"{'u' * pa.types.is_unsigned_integer(kind)}int{kind.bit_width}"
    return ""
