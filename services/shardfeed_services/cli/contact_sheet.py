"""One picture of images from all through a dataset, each with its position and label."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from shardfeed.arrays import Array
from shardfeed.dataset import Dataset
from shardfeed.errors import DataError
from shardfeed.v1.dataset_pb2 import Field

_SAMPLES = 48
_COLUMNS = 8
_TILE = 144
_CAPTION = 20
_GAP = 6


def contact_sheet(data: Dataset) -> Image.Image:
    """Evenly spaced samples, with a tile for each of their images."""
    fields = data.view.fields
    names = [name for name, field in fields.items() if _is_image(field)]
    if not names:
        raise ValueError(f"a contact sheet needs a field of images, but the fields are {', '.join(fields)}")
    tiles: list[tuple[Image.Image | None, str]] = []
    for position in np.linspace(0, len(data) - 1, min(_SAMPLES, len(data))).astype(np.int64).tolist():
        try:
            sample = data[position]
        except DataError:
            tiles.append((None, f"{position}: unreadable"))
        else:
            tiles += [(_picture(sample[name]), f"{position}{_label(sample, fields)}") for name in names]
    columns, across, down = min(_COLUMNS, len(tiles)), _TILE + _GAP, _TILE + _CAPTION + _GAP
    sheet = Image.new("RGB", (columns * across + _GAP, math.ceil(len(tiles) / columns) * down + _GAP), "white")
    for number, (picture, caption) in enumerate(tiles):
        tile = Image.new("RGB", (_TILE, _TILE + _CAPTION), "whitesmoke")
        if picture:
            tile.paste(picture, ((_TILE - picture.width) // 2, (_TILE - picture.height) // 2))
        ImageDraw.Draw(tile).text((3, _TILE + 3), " ".join(caption[:60].split()), fill="black")
        sheet.paste(tile, (_GAP + number % columns * across, _GAP + number // columns * down))
    return sheet


def _is_image(field: Field) -> bool:
    if field.kind != Field.ARRAY:
        return field.kind == Field.IMAGE
    if len(field.shape) == 3:
        return not {field.shape[0], field.shape[2]}.isdisjoint({-1, 1, 3, 4})
    return len(field.shape) == 2 and field.dtype == "uint8"


def _picture(image: Array) -> Image.Image | None:
    pixels = np.atleast_3d(image.transpose(1, 2, 0) if image.ndim == 3 and image.shape[0] <= 4 else image)
    if not pixels.size:
        return None
    if pixels.dtype != np.uint8:  # stretched, since the range that the values should have is not known
        pixels = np.nan_to_num(pixels.astype(np.float64), posinf=0, neginf=0)
        pixels = (255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)).astype(np.uint8)
    picture = Image.fromarray(pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0])
    longest = max(picture.size)
    size = (max(1, picture.width * _TILE // longest), max(1, picture.height * _TILE // longest))
    return picture.resize(size, Image.Resampling.NEAREST if longest < _TILE else Image.Resampling.LANCZOS)


def _label(sample: Mapping[str, Any], fields: Mapping[str, Field]) -> str:
    label = sample.get("label")
    if label is None or np.ndim(label):
        return ""
    classes = fields["label"].classes
    return f": {classes[int(label)] if classes and 0 <= label < len(classes) else label}"
