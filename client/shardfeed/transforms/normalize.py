"""Normalize: the one operation that runs on arrival, as a multiply and an add for each channel."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from shardfeed.arrays import Array, Ints

# Values done at a time, so that the add finds them in the cache where the multiply left them.
_CHUNK = 1 << 16
# Noise or sharpening takes floats of 0..1 a little past 1, and never this far.
_FAR_PAST_ONE = 16
# The range of floats is judged by about this many lines and columns of each image.
_LOOKED_AT = 16
ONE_DEPTH = 'put ToDtype("uint8", scale=True) before Normalize, which brings each sample to 0..255'


class Normalize:
    """Gives `(x * scale - mean) / std` as float32, by channel.

    `scale` is 1/255 for uint8 and 1 for floats unless it is given. Other integers have no agreed range, and need it.
    """

    def __init__(
        self, mean: float | Sequence[float], std: float | Sequence[float], *, scale: float | None = None
    ) -> None:
        self.mean: tuple[float, ...] = tuple(np.ravel(mean).astype(float).tolist())
        self.std: tuple[float, ...] = tuple(np.ravel(std).astype(float).tolist())
        self.scale = scale
        if not self.mean or not all(map(math.isfinite, self.mean)):
            raise ValueError(f"Normalize: mean is {mean}, expected a finite number, or one for each channel")
        if not self.std or not all(0 < value < math.inf for value in self.std):
            raise ValueError(f"Normalize: std is {std}, expected a positive number, or one for each channel")
        if len({len(self.mean), len(self.std)} - {1}) > 1:
            raise ValueError(f"Normalize: mean has {len(self.mean)} values and std {len(self.std)}, expected as many")
        if scale is not None and not 0 < scale < math.inf:
            raise ValueError(f"Normalize: scale is {scale}, expected a positive number")
        if scale is None and max(self.mean) > 1:
            raise ValueError(
                f"Normalize: mean is {mean}, expected at most 1 since uint8 is divided by 255 first; "
                "pass scale=1 if mean and std are on the scale of the stored values"
            )

    def __repr__(self) -> str:
        return f"Normalize({self.mean}, {self.std}, scale={self.scale})"


def coefficients(op: Normalize, dtype: DTypeLike, channels: int) -> tuple[Array, Array]:
    """What to multiply each channel by, and then add, in float32. The CPU and the GPU use the same numbers."""
    dtype = np.dtype(dtype)
    given = max(len(op.mean), len(op.std))
    if given not in (1, channels):
        raise ValueError(f"Normalize: mean and std have {given} values, but the images have {channels} channels")
    scale = op.scale
    if scale is None:
        if dtype != np.uint8 and dtype.kind in "iu":
            raise ValueError(
                f"Normalize: the images are {dtype}, whose range is not known; "
                f"pass scale=, such as scale=1/{np.iinfo(dtype.name).max}. If other images have 8 bits, {ONE_DEPTH}"
            )
        scale = 1 / 255 if dtype == np.uint8 else 1
    elif scale > 1 and dtype.kind in "iu":
        raise ValueError(f"Normalize: scale is {scale}, but it multiplies the {dtype} values; pass 1/{scale} or 1")
    elif dtype == np.uint8 and scale * 255 < 0.1:
        raise ValueError(
            f"Normalize: scale is 1/{1 / scale:g}, but these images are uint8, so white would be nearly black; leave "
            f'out scale and {ONE_DEPTH}. If the stored values are meant, put ToDtype("uint16") there'
        )
    mean, std = (np.broadcast_to(values, channels) for values in (op.mean, op.std))
    return (scale / std).astype(np.float32), (-mean / std).astype(np.float32)


def check_range(op: Normalize, field: str, images: Array) -> None:
    """Raises ValueError for floats that are far from 0..1, if `op` takes them to be in it."""
    if images.dtype.kind != "f" or op.scale is not None or max(op.std) > 1:
        return
    down, across = (max(1, side // _LOOKED_AT) for side in with_channels(images).shape[2:])
    if len(far := (some := images[..., ::down, ::across])[some > _FAR_PAST_ONE]):
        raise ValueError(
            f"Normalize: {field!r} holds floats as large as {far.max():g}, but mean and std are for values in 0..1; "
            "pass scale=1/255 if they are in 0..255, or scale=1 to take them as they are"
        )


def with_channels(images: Array) -> Array:
    """A batch of images as N x C x H x W, which N x H x W is with one channel. Copies count as images."""
    if images.ndim == 5:
        return images.reshape(len(images) * images.shape[1], *images.shape[2:])
    if images.ndim not in (3, 4):
        raise ValueError(f"Normalize: the batch has shape {images.shape}, expected N x C x H x W or N x H x W")
    return images if images.ndim == 4 else images[:, None]


def apply(op: Normalize, images: Array, shapes: Ints | None, pad_value: float, left: bool = False) -> Array:
    """The normalized batch, in the memory order of `images`. What lies outside `shapes` holds `pad_value`.

    `left` says that padding comes before the values.
    """
    source = with_channels(images)
    count, channels, height, width = source.shape
    multiply, add = coefficients(op, source.dtype, channels)
    result: Array
    if channels > 1 and source.strides[1] < source.strides[3]:
        # With the channels last, NumPy would loop over three values at a time: give it whole lines.
        lines = (count * height, width * channels)
        flat = source.transpose(0, 2, 3, 1).reshape(lines)
        out = np.empty(lines, np.float32)
        result = out.reshape(count, height, width, channels).transpose(0, 3, 1, 2)
        multiply, add = np.tile(multiply, width), np.tile(add, width)
    else:
        flat = source.reshape(count, channels, height * width)
        out = np.empty(flat.shape, np.float32)
        result = out.reshape(source.shape)
        multiply, add = multiply[:, None], add[:, None]

    step = max(1, _CHUNK * len(out) // max(1, out.size))
    for start in range(0, len(out), step):
        chunk = out[start : start + step]
        chunk[...] = flat[start : start + step]
        chunk *= multiply
        chunk += add

    if shapes is not None:
        shapes = shapes.repeat(count // len(shapes), 0)
        inner = result[:, :, ::-1, ::-1] if left else result
        for row in np.flatnonzero((shapes[:, -2:] != (height, width)).any(axis=1)):
            rows, columns = shapes[row, -2:]
            inner[row, :, rows:] = pad_value
            inner[row, :, :rows, columns:] = pad_value
    return result.reshape(images.shape)
