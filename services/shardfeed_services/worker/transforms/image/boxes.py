"""One sample's boxes. Between `to_corners` and `from_corners` they are rows of left, top, right, bottom in float64."""

from __future__ import annotations

import numpy as np

from shardfeed.arrays import Array
from shardfeed.errors import DataError
from shardfeed.transforms.output_schema import Arrangement


def to_corners(value: Array, layout: Arrangement) -> Array:
    if value.ndim not in (1, 2) or (value.size and value.shape[-1] < 4):
        raise DataError(f"the boxes have shape {value.shape}, expected rows of at least 4 numbers")
    boxes = value.reshape(-1, value.shape[-1])[:, :4].astype(np.float64) if value.size else np.empty((0, 4))
    if boxes.size and boxes.max() <= 1 and (boxes % 1).any():
        raise ValueError(
            f"the boxes look like fractions of the image, as in {boxes[0].tolist()}, and Layout expects pixels; "
            "multiply them by the image's size in a Plugin before it"
        )
    if layout is Arrangement.CXCYWH:
        boxes[:, :2] -= boxes[:, 2:] / 2
    if layout is not Arrangement.XYXY:
        boxes[:, 2:] += boxes[:, :2]
    return boxes


def from_corners(corners: Array, layout: Arrangement, given: Array) -> Array:
    """`given`, with its first four columns moved."""
    boxes, out = corners.copy(), given.astype(np.float64 if given.dtype == np.float64 else np.float32)
    if layout is not Arrangement.XYXY:
        boxes[:, 2:] -= boxes[:, :2]
    if layout is Arrangement.CXCYWH:
        boxes[:, :2] += boxes[:, 2:] / 2
    if out.size:
        out[..., :4] = boxes
    return out


def cropped(corners: Array, top: int, left: int, height: int, width: int) -> Array:
    """A box outside the window keeps its row, with no area, so that its label still belongs to it."""
    inside: Array = np.clip(corners - (left, top) * 2, 0, (width, height) * 2)
    return inside


def scaled(corners: Array, down: float, across: float) -> Array:
    return corners * ((across, down) * 2)


def mirrored(corners: Array, width: int) -> Array:
    left, top, right, bottom = corners.T
    return np.stack([width - right, top, width - left, bottom], axis=1)
