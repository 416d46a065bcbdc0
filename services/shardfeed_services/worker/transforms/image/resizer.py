"""The library that resamples images: cykooz.resizer, or Pillow where that has no wheel.

They use the same filters but round differently, so their pixels may differ by a level or two.
"""

from __future__ import annotations

import platform
import sys
import threading
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np
from PIL import Image

from shardfeed.arrays import Array
from shardfeed.v1.transform_pb2 import Operation

DTYPES: dict[np.dtype[Any], str] = {np.dtype(np.uint8): "U8", np.dtype(np.uint16): "U16", np.dtype(np.float32): "F32"}
MAX_CHANNELS = 4

# Where pyproject.toml requires it, its absence is an error: falling back would change the pixels.
_REQUIRED = sys.version_info < (3, 15) and (platform.machine() == "x86_64" or sys.platform == "darwin")
LIBRARY = "cykooz.resizer" if _REQUIRED or find_spec("cykooz_resizer") else "pillow"
"""The distribution whose code `resample` runs."""

# Pillow's filter, and cykooz.resizer's name for it.
_FILTERS = {
    Operation.BILINEAR: (Image.Resampling.BILINEAR, "bilinear"),
    Operation.BICUBIC: (Image.Resampling.BICUBIC, "catmull_rom"),
    Operation.LANCZOS: (Image.Resampling.LANCZOS, "lanczos3"),
    Operation.BOX: (Image.Resampling.BOX, "box"),
}


def with_pillow(image: Array, height: int, width: int, interpolation: Operation.Interpolation) -> Array:
    def resized(pixels: Array) -> Array:
        return np.asarray(Image.fromarray(pixels).resize((width, height), _FILTERS[interpolation][0]))

    if image.dtype == np.uint8 and image.shape[2] == 3:
        return resized(image)
    # Plane by plane, since Pillow takes a second or fourth channel for transparency, and has only grey floats.
    planes = np.moveaxis(image.astype(np.float32) if image.dtype == np.uint16 else image, 2, 0)
    out = np.stack([resized(plane) for plane in planes], axis=2)
    return np.rint(out).clip(0, 65535).astype(np.uint16) if image.dtype == np.uint16 else out


class _Cykooz(threading.local):
    """Each thread has its own resizer, which has scratch memory, and a lock around it."""

    def __init__(self) -> None:
        import cykooz_resizer as library

        self._resizer = library.Resizer()
        self._image = library.ImageData
        self._options = {
            interpolation: library.ResizeOptions(
                library.ResizeAlg.convolution(getattr(library.FilterType, name)), use_alpha=False
            )
            for interpolation, (_, name) in _FILTERS.items()
        }
        self._pixel_types: dict[tuple[np.dtype[Any], int], Any] = {
            (dtype, channels): library.PixelType[name if channels == 1 else f"{name}x{channels}"]
            for dtype, name in DTYPES.items()
            for channels in range(1, MAX_CHANNELS + 1)
        }

    def __call__(self, image: Array, height: int, width: int, interpolation: Operation.Interpolation) -> Array:
        rows, columns, channels = image.shape
        pixel = self._pixel_types[image.dtype, channels]
        target = self._image(width, height, pixel)
        self._resizer.resize(self._image(columns, rows, pixel, image.tobytes()), target, self._options[interpolation])
        return np.frombuffer(target.get_buffer(), image.dtype).reshape(height, width, channels)


resample: Callable[[Array, int, int, Operation.Interpolation], Array] = (
    with_pillow if LIBRARY == "pillow" else _Cykooz()
)
"""Resizes an H x W x C image in C order, of one of `DTYPES` and with up to `MAX_CHANNELS`, antialiased."""
