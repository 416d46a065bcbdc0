"""How the REST API and the commands show a field: its description as JSON, and its values as small pictures."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from shardfeed.arrays import Array
from shardfeed.schema import fields
from shardfeed.v1.dataset_pb2 import Field

if TYPE_CHECKING:
    from PIL import Image


def field_json(field: Field, classes: int | None = None) -> dict[str, Any]:
    """With the shape as it is stored, and that many class names, or all."""
    shown = fields.Field.from_proto(field)
    shape = None if shown.shape is None else list(field.shape)
    return {"kind": shown.kind, "dtype": shown.dtype, "shape": shape, "classes": shown.classes[:classes]}


def may_be_picture(field: Field) -> bool:
    """Whether it holds images, or arrays that are shaped like them."""
    if field.kind != Field.ARRAY:
        return field.kind == Field.IMAGE
    if len(field.shape) == 3:
        return field.channels_last or not {field.shape[0], field.shape[2]}.isdisjoint({-1, 1, 3, 4})
    return len(field.shape) == 2 and field.dtype == "uint8"


def thumbnail(pixels: Array, width: int, height: int, enlarge: bool = False) -> Image.Image:
    """A picture within that size, of an array that is H x W, C x H x W or H x W x 4 at most, and not empty."""
    from PIL import Image  # slow to import, and seldom needed

    is_planar = pixels.ndim == 3 and not pixels.shape[2] <= 4 < len(pixels)
    pixels = np.atleast_3d(np.moveaxis(pixels, 0, -1)[..., :3] if is_planar else pixels)
    if pixels.dtype != np.uint8:  # stretched, since the range that the values should have is not known
        pixels = np.nan_to_num(pixels.astype(np.float64), posinf=0, neginf=0)
        pixels = (255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)).astype(np.uint8)
    picture = Image.fromarray(pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0])
    scale = min(width / picture.width, height / picture.height, np.inf if enlarge else 1)
    # Pillow's own `thumbnail` can round a thin picture's side down to nothing.
    size = max(1, round(picture.width * scale)), max(1, round(picture.height * scale))
    return picture.resize(size, Image.Resampling.NEAREST if scale > 1 else Image.Resampling.LANCZOS)
