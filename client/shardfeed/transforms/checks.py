"""What makes a transform's messages valid. The client checks early, and the worker checks what anyone sends."""

from __future__ import annotations

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from shardfeed.v1.transform_pb2 import Operation

MAX_SIDE = 16_384
# Of an image as stored or as any operation leaves it: 240 MB of RGB.
MAX_PIXELS = 80_000_000
MAX_OPERATIONS = 64
MAX_COPIES = 1024
_IMAGE_DTYPES = ("uint8", "uint16", "float32")


def kind_of(operation: Operation) -> str:
    """The name of the member of Operation.kind that is set."""
    kind: str | None = operation.WhichOneof("kind")
    if kind is None:
        raise ValueError("an operation is empty, or is newer than this worker; set its kind, or upgrade the worker")
    return kind


def needs_images(operation: Operation) -> bool:
    return kind_of(operation) not in ("truncate", "plugin", "call", "layout", "to_dtype")


def check_operation(operation: Operation) -> None:
    """Raises ValueError for arguments that no image could satisfy."""
    kind = kind_of(operation)
    op = getattr(operation, kind)

    def require(holds: bool, argument: str, found: object, expected: str) -> None:
        if not holds:
            raise ValueError(f"{op.DESCRIPTOR.name}: {argument} is {found}, expected {expected}")

    if kind.endswith("crop") or (kind == "resize" and op.HasField("size")):
        size = (op.size.height, op.size.width)
        fits = min(size) >= 1 and max(size) <= MAX_SIDE and math.prod(size) <= MAX_PIXELS
        require(fits, "size", size, f"sides from 1 to {MAX_SIDE:,} and at most {MAX_PIXELS:,} pixels")
    if kind in ("resize", "random_resized_crop"):
        known = op.interpolation in Operation.Interpolation.values()
        require(known, "interpolation", op.interpolation, "a member of Interpolation")

    match kind:
        case "resize" if op.HasField("size"):
            require(not op.max_size, "max_size", op.max_size, "none when both sides are given")
        case "resize":
            target = op.WhichOneof("target") or "max_size"
            side = getattr(op, target)
            require(1 <= side <= MAX_SIDE, "the size", side, f"1 to {MAX_SIDE:,}")
            require(not 0 < op.max_size <= op.shorter, "max_size", op.max_size, f"more than the size, {op.shorter}")
        case "random_crop":
            fits = len(op.padding) in (0, 4) and max(op.padding, default=0) <= MAX_SIDE
            require(fits, "padding", list(op.padding), f"four numbers up to {MAX_SIDE:,}, or none")
            require(op.mode in Operation.RandomCrop.Mode.values(), "padding_mode", op.mode, "a member of Mode")
        case "random_resized_crop":
            scale, ratio = (op.min_scale, op.max_scale), (op.min_ratio, op.max_ratio)
            require(0 <= scale[0] <= scale[1] and 0 < scale[1] <= 1e3, "scale", scale, "(low, high), such as (0.08, 1)")
            require(1e-3 <= ratio[0] <= ratio[1] <= 1e3, "ratio", ratio, "(low, high), between 0.001 and 1000")
        case "random_horizontal_flip":
            require(0 <= op.probability <= 1, "p", op.probability, "0 to 1")
        case "grayscale":
            require(op.channels in (1, 3), "num_output_channels", op.channels, "1 or 3")
        case "truncate":
            require(1 <= op.length < 2**63, "length", op.length, "at least 1")
        case "layout":
            known = bool(op.kinds) and set(op.kinds) <= set(Operation.Layout.Kind.values())
            require(known, "kinds", list(op.kinds), "a member of Kind for each field")
        case "to_dtype":
            require(op.dtype in _IMAGE_DTYPES, "dtype", repr(op.dtype), f"one of {', '.join(_IMAGE_DTYPES)}")
        case "plugin":
            require(bool(op.name), "name", "empty", "the name of a function on the workers")


def to_argument(value: Any) -> Operation.Argument:
    """A plugin's argument as it travels."""
    argument = Operation.Argument
    match value:
        case None:
            return argument()
        case np.ndarray() | np.generic():
            return to_argument(value.tolist())
        case bool():
            return argument(flag=value)
        case Integral():
            return argument(integer=int(value))
        case Real():
            return argument(real=float(value))
        case str():
            return argument(text=value)
        case list() | tuple():
            return argument(items=argument.Items(items=[to_argument(item) for item in value]))
        case Mapping() if all(isinstance(key, str) for key in value):
            return argument(entries=argument.Entries(entries={key: to_argument(item) for key, item in value.items()}))
    raise TypeError(
        f"Plugin: an argument is {value!r}, expected numbers, text, None, or lists and str-keyed dicts of them; "
        "to send objects, use the function itself as the operation"
    )


def from_argument(argument: Operation.Argument) -> Any:
    match kind := argument.WhichOneof("value"):
        case None:
            return None
        case "items":
            return [from_argument(item) for item in argument.items.items]
        case "entries":
            return {key: from_argument(item) for key, item in argument.entries.entries.items()}
    return getattr(argument, kind)
