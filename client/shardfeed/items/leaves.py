"""Tensors, arrays and PIL images as NumPy arrays, and back. No library is imported until one of its values is made."""

from __future__ import annotations

import importlib
import sys
from typing import Any

import numpy as np

from shardfeed.arrays import Array

# What `Field.given_as` holds. A PIL image adds its mode, and a tv_tensor its class.
TENSOR, PYTHON, PIL, TV_TENSOR = "tensor", "python", "PIL ", "tv_tensors."
ARRAY = ""

_TV_CLASSES = ("Image", "Video", "Mask", "BoundingBoxes", "KeyPoints")
_BYTE_MODES = ("P", "PA", "CMYK", "YCbCr", "HSV", "LAB")
_TV_DETAILS = ("canvas_size", "clamping_mode")


def has_torch() -> bool:
    """Whether the program has imported torch."""
    return "torch" in sys.modules


def is_tensor(value: Any) -> bool:
    """Nothing can be of a library's type before the library is imported."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_image(value: Any) -> bool:
    """Whether it is a PIL image."""
    return isinstance(value, getattr(sys.modules.get("PIL.Image"), "Image", ()))


def kind_of(value: Any) -> str | None:
    """How an array of any library is given, or None for anything else."""
    if isinstance(value, np.ndarray | np.generic):
        return ARRAY
    if is_tensor(value):
        classes = (each for each in type(value).__mro__ if each.__module__.startswith("torchvision.tv_tensors"))
        return next((TV_TENSOR + each.__name__ for each in classes if each.__name__ in _TV_CLASSES), TENSOR)
    return PIL + value.mode if is_image(value) else None


def details_of(value: Any) -> dict[str, Any]:
    """What a tv_tensor knows besides its values, as plain data."""
    details = {name: getattr(value, name) for name in _TV_DETAILS if hasattr(value, name)}
    if "canvas_size" in details:
        details["canvas_size"] = [int(side) for side in details["canvas_size"]]
    return details | ({"format": value.format.name} if hasattr(value, "format") else {})


def to_array(value: Any) -> Array:
    """With no copy where it can. TypeError for a dtype that NumPy lacks."""
    array: Array = value.numpy(force=True) if is_tensor(value) else np.asarray(value)
    return array


def from_array(array: Array, kind: str, details: dict[str, Any] | None = None) -> Any:
    """The value as it was given. An image is H x W x C. Boxes and points need their `details`, or stay tensors."""
    if kind == ARRAY:
        return array
    if kind == PYTHON:
        return array.tolist()
    if kind.startswith(PIL):
        return _image(array, kind.removeprefix(PIL))
    tensor = importlib.import_module("torch").from_numpy(np.require(array, requirements=("C", "W", "A")))
    name = kind.removeprefix(TV_TENSOR)
    if name not in _TV_CLASSES or (name in ("BoundingBoxes", "KeyPoints") and not details):
        return tensor
    details = {key: tuple(each) if isinstance(each, list) else each for key, each in (details or {}).items()}
    return getattr(importlib.import_module("torchvision.tv_tensors"), name)(tensor, **details)


def _image(array: Array, mode: str) -> Any:
    module = importlib.import_module("PIL.Image")
    image = module.fromarray(np.ascontiguousarray(array[..., 0] if array.shape[2:] == (1,) else array))
    # Bytes do not tell P from L, or HSV from RGB.
    if mode in _BYTE_MODES and image.mode != mode and array.dtype == np.uint8:
        alike = module.getmodebands(mode) == len(image.getbands())
        return module.frombytes(mode, image.size, image.tobytes()) if alike else image
    return image
