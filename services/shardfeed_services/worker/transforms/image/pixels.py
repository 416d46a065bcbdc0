"""Arithmetic on one H x W x C image of any strides. Nothing here writes to its argument."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from PIL import Image

from shardfeed.arrays import Array, Ints
from shardfeed.errors import DataError
from shardfeed.schema.casts import exactly
from shardfeed.v1.transform_pb2 import Operation
from shardfeed_services.worker.transforms.image.limits import check_pixels
from shardfeed_services.worker.transforms.image.resizer import DTYPES, MAX_CHANNELS, resample

_OVERSHOOTING = (Operation.BICUBIC, Operation.LANCZOS)
_LUMA = np.array([0.299, 0.587, 0.114])


def contiguous(image: Array) -> Array:
    """The array in C order, copied only if it is not. Crops and flips are views until they get here."""
    if image.ndim == 3 and image.strides[1:] == (-3, 1) and image.shape[2] == 3 and image.dtype == np.uint8:
        # NumPy would copy a flipped RGB image three bytes at a time.
        lines = np.ascontiguousarray(image[:, ::-1]).reshape(len(image), -1)
        lines.flags.writeable = False  # One signature to compile.
        flipped = np.empty(image.shape, np.uint8)
        _mirror_rgb(lines, flipped.reshape(lines.shape))
        return flipped
    return np.asarray(image, order="C")


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def _mirror_rgb(source: Array, target: Array) -> None:
    # Unsigned, so that numba does not test each index for being negative.
    one, two, three = np.uint64(1), np.uint64(2), np.uint64(3)
    size = np.uint64(source.shape[1])
    for y in range(source.shape[0]):
        line, out = source[y], target[y]
        for x in range(size // three):
            at = np.uint64(x) * three
            back = size - three - at
            out[at], out[at + one], out[at + two] = line[back], line[back + one], line[back + two]


def resize(image: Array, height: int, width: int, interpolation: Operation.Interpolation) -> Array:
    """As Pillow does it, antialiased."""
    rows, columns, channels = image.shape
    if (rows, columns) == (height, width):
        return image
    check_pixels("the resized image", height, width)
    # The resizer goes one way and then the other, through an image of either of these sizes.
    check_pixels("the half-resized image", *max((height, columns), (rows, width), key=lambda size: size[0] * size[1]))
    if interpolation == Operation.NEAREST or image.dtype.kind == "b":
        return image.take(_nearest(rows, height), axis=0).take(_nearest(columns, width), axis=1)
    if channels > MAX_CHANNELS:
        groups = (image[:, :, at : at + MAX_CHANNELS] for at in range(0, channels, MAX_CHANNELS))
        return np.concatenate([resize(group, height, width, interpolation) for group in groups], axis=2)
    if image.dtype not in DTYPES:
        return _rounded(resize(image.astype(np.float32), height, width, interpolation), image.dtype)
    if interpolation in _OVERSHOOTING and rows != height and columns != width:
        # Overshoot is clipped between the two passes, so their order shows. Pillow goes across first.
        return resize(resize(image, rows, width, interpolation), height, width, interpolation)
    # The crop is cut first: given a box, the filter would reach outside it, which torchvision's does not.
    return resample(contiguous(image), height, width, interpolation)


def _nearest(size: int, count: int) -> Ints:
    # A running sum, as in Pillow, so that a centre on the border of two pixels falls to the same side.
    steps = np.full(count, size / count)
    steps[0] /= 2
    return np.minimum(np.cumsum(steps).astype(np.int64), size - 1)


def window(image: Array, top: int, left: int, height: int, width: int, mode: str, fill: Sequence[float]) -> Array:
    """A crop that may reach outside the image, where it finds what numpy.pad's `mode` would have put."""
    rows, columns, channels = image.shape
    if top >= 0 and left >= 0 and top + height <= rows and left + width <= columns:
        return image[top : top + height, left : left + width]
    check_pixels("the cropped image", height, width)
    if mode != "constant":
        return image[_extended(rows, top, height, mode)[:, None], _extended(columns, left, width, mode)]
    if len(fill) not in (1, channels):
        raise ValueError(f"RandomCrop: fill has {len(fill)} values, but the image has {channels} channels")
    out = np.empty_like(image, shape=(height, width, channels))
    out[...] = _colour(tuple(fill), image.dtype)
    inside = image[max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]
    y, x = max(-top, 0), max(-left, 0)
    out[y : y + inside.shape[0], x : x + inside.shape[1]] = inside
    return out


@functools.lru_cache(maxsize=64)
def _colour(fill: tuple[float, ...], dtype: np.dtype[Any]) -> Array:
    if dtype.kind in "iu" and not all(np.iinfo(dtype).min <= value <= np.iinfo(dtype).max for value in fill):
        raise ValueError(f"RandomCrop: fill is {list(fill)}, expected values that fit the image's {dtype}")
    return np.array(fill).astype(dtype)


@functools.lru_cache(maxsize=256)
def _extended(size: int, start: int, count: int, mode: Any) -> Ints:
    before = max(-start, 0)
    places: Ints = np.pad(np.arange(size), (before, max(start + count - size, 0)), mode)
    return places[start + before : start + before + count].copy()


def grayscale(image: Array, channels: int) -> Array:
    if image.shape[2] == 3 and image.dtype == np.uint8:
        image = np.asarray(Image.fromarray(contiguous(image)).convert("L"))[:, :, None]
    elif image.shape[2] == 3:
        image = _rounded(image @ _LUMA, image.dtype)[:, :, None]
    elif image.shape[2] != 1:
        raise DataError(f"Grayscale: the image has {image.shape[2]} channels, expected 1 or 3")
    return image if channels == 1 else np.repeat(image, channels, axis=2)


def to_dtype(values: Array, name: str, target: str, scale: bool) -> Array:
    """For an array of any shape."""
    dtype = np.dtype(target)
    if values.dtype == dtype or (dtype.kind == "f" and (values.dtype.kind == "f" or not scale)):
        return values.astype(dtype, copy=False)
    if not scale:
        return exactly(name, values, target, "pass scale=True to ToDtype, or a wider dtype")
    if values.dtype.kind == "f" and not (abs(values - 0.5) <= 1).all():
        raise ValueError(
            f"ToDtype: {name!r} holds floats from {values.min():g} to {values.max():g}, expected 0 to 1 for "
            "scale=True; scale them with a Plugin"
        )
    return _rounded(values.astype(np.float64) * _white(dtype) / _white(values.dtype), dtype)


def _white(dtype: np.dtype[Any]) -> int:
    return int(np.iinfo(dtype).max) if dtype.kind in "iu" else 1


def _rounded(values: Array, dtype: np.dtype[Any]) -> Array:
    if dtype.kind in "iu":
        values = np.clip(np.rint(values, dtype=np.float64), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.astype(dtype)
