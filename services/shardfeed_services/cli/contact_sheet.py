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
from shardfeed_services.display import may_be_picture, thumbnail

_SAMPLES = 48
_COLUMNS = 8
_TILE = 144
_CAPTION = 20
_GAP = 6


def contact_sheet(data: Dataset) -> Image.Image:
    """Evenly spaced samples, with a tile for each of their images."""
    fields = data.view.fields
    names = [name for name, field in fields.items() if may_be_picture(field)]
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


def _picture(pixels: Array) -> Image.Image | None:
    return thumbnail(pixels, _TILE, _TILE, enlarge=True) if pixels.size else None


def _label(sample: Mapping[str, Any], fields: Mapping[str, Field]) -> str:
    label = sample.get("label")
    if label is None or np.ndim(label):
        return ""
    classes = fields["label"].classes
    return f": {classes[int(label)] if classes and 0 <= label < len(classes) else label}"
