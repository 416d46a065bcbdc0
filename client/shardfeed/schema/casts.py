"""Changes of dtype on the host. An integer never changes its value, and floats round to nearest."""

from __future__ import annotations

from typing import Any

import numpy as np

from shardfeed.arrays import Array

DTYPES = (
    *("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
    *("float16", "bfloat16", "float32", "float64"),
)


def dtype_name(field: str, dtype: Any) -> str:
    """The name of a dtype that is given as NumPy's, torch's or JAX's, or by name."""
    name = (dtype.__name__ if isinstance(dtype, type) else str(dtype)).removeprefix("torch.")
    if name not in DTYPES:
        raise ValueError(f"dtype of {field!r} is {dtype!r}, expected one of {', '.join(DTYPES)}")
    return name


def storage(name: str) -> np.dtype[Any]:
    """NumPy and CuPy have no bfloat16: its bits are held as int16 until a framework takes them."""
    return np.dtype("int16" if name == "bfloat16" else name)


def needs_check(source: np.dtype[Any], target: str) -> bool:
    """Whether some values would not survive the cast, other than by a float's rounding."""
    return "float" not in target and not np.can_cast(source, target)


def cast(field: str, values: Array, target: str) -> Array:
    if needs_check(values.dtype, target):
        return exactly(field, values, target, "choose a wider dtype")
    with np.errstate(over="ignore"):
        if target != "bfloat16":
            return values.astype(target, copy=False)
        single = values.astype(np.float32, copy=False)
    bits = single.view(np.uint32)
    rounded = (bits + (np.uint32(0x7FFF) + (bits >> 16 & 1))) >> 16  # Ties go to the even neighbour.
    rounded[np.isnan(single)] = 0x7FC0
    result: Array = rounded.astype(np.uint16).view(np.int16)
    return result


def exactly(field: str, values: Array, target: str, advice: str) -> Array:
    """The same numbers as `target`, or ValueError."""
    with np.errstate(over="ignore", invalid="ignore"):
        result = values.astype(target)
    changed = result != values
    if result.dtype.kind == "f":
        changed &= ~np.isnan(values)
    if changed.any():
        raise ValueError(f"field {field!r} holds {values[changed][0]}, which {target} cannot; {advice}")
    return result
