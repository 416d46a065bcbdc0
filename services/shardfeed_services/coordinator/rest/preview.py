"""A look into a dataset, read through the workers as any client reads."""

from __future__ import annotations

import base64
import io
import threading
from fractions import Fraction
from itertools import pairwise
from typing import Any, Literal

import cachetools
import numpy as np
import pydantic

from shardfeed.arrays import Array, Ints
from shardfeed.cluster.client import Cluster
from shardfeed.errors import AccessError, DataError, LimitError
from shardfeed.loader import random_access
from shardfeed.permutation import permute
from shardfeed.transforms import Resize
from shardfeed.v1.dataset_pb2 import Dataset, Field
from shardfeed.views.whole import Whole
from shardfeed_services.coordinator.read_limit import READ_SECONDS, ReadLimit
from shardfeed_services.display import may_be_picture, thumbnail

_SAMPLED = 2048
_SHOWN = 10
_FIELDS = 12
_BARS = 32
_FEW = 10
_THUMBNAIL_SIDE = 96
_TEXT_LENGTH = 160
_LARGEST_SHOWN_BYTES = 8 << 20
_KEPT = 64


class Bar(pydantic.BaseModel):
    """One bar of a histogram."""

    label: str = pydantic.Field(examples=["cat"])
    count: int = pydantic.Field(examples=[204])


class FieldPreview(pydantic.BaseModel):
    """What the sample shows of one field."""

    name: str = pydantic.Field(examples=["label"])
    measure: Literal["values", "lengths"] | None = pydantic.Field(
        default=None, description="What the histogram counts."
    )
    histogram: list[Bar] = []
    thumbnails: list[str] = pydantic.Field(default=[], description="PNG files as data: URLs.")
    texts: list[str] = pydantic.Field(default=[], description="The start of a few values.")
    error: str | None = pydantic.Field(default=None, description="Why the field could not be read.")


class Preview(pydantic.BaseModel):
    """The first 12 fields of a dataset."""

    sampled: int = pydantic.Field(description="How many samples the histograms count.", examples=[2048])
    fields: list[FieldPreview]


class Previews:
    """A version never changes, so its preview is read once."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._read_limit = ReadLimit("previews")
        self._kept = cachetools.LRUCache[str, Preview](_KEPT)
        self._lock = threading.Lock()

    def of(self, dataset: Dataset) -> Preview:
        """The preview of one version."""
        with self._lock:
            if kept := self._kept.get(dataset.id):
                return kept
        with self._read_limit:
            positions = permute(dataset.count, 0, np.arange(min(dataset.count, _SAMPLED)))
            fields = [self._field(Whole(dataset), field, positions) for field in dataset.fields[:_FIELDS]]
        preview = Preview(sampled=len(positions), fields=fields)
        if not any(field.error for field in fields):
            with self._lock:
                self._kept[dataset.id] = preview
        return preview

    def _field(self, view: Whole, field: Field, positions: Ints) -> FieldPreview:
        shown = FieldPreview(name=field.name)
        small = field.total_bytes <= _LARGEST_SHOWN_BYTES * len(view)
        try:
            if may_be_picture(field) and (field.kind == Field.IMAGE or field.dtype == "uint8"):
                if small:
                    shown.thumbnails = self._thumbnails(view, field, positions[:_SHOWN])
            elif field.kind == Field.ARRAY and not field.shape:
                shown.measure, shown.histogram = "values", _histogram(self._read(view, field, positions), field)
            elif field.kind != Field.ARRAY or -1 in field.shape:
                lengths = random_access.lengths(self._cluster, view, field.name, positions, timeout=READ_SECONDS)
                shown.measure, shown.histogram = "lengths", _histogram(lengths, Field())
            if field.kind == Field.TEXT and small:
                shown.texts = [
                    it[:_TEXT_LENGTH] for it in self._read(view, field, positions[:_SHOWN]) if it is not None
                ]
        except (DataError, AccessError, LimitError, ValueError) as error:
            shown.error = str(error)
        return shown

    def _get(self, view: Whole, field: Field, positions: Ints, **options: Any) -> Any:
        options |= {"fields": [field.name], "on_error": "mask", "timeout": READ_SECONDS}
        return random_access.get(self._cluster, view, positions, **options)

    def _read(self, view: Whole, field: Field, positions: Ints) -> Array:
        batch = self._get(view, field, positions)
        values: Array = np.asarray(batch[field.name], object if field.kind == Field.TEXT else None)[batch.valid]
        return values

    def _thumbnails(self, view: Whole, field: Field, positions: Ints) -> list[str]:
        shrink = {field.name: [Resize(_THUMBNAIL_SIDE, max_size=3 * _THUMBNAIL_SIDE)]}
        batch = self._get(view, field, positions, transform=shrink if field.kind == Field.IMAGE else {})
        rows = zip(batch[field.name][batch.valid], batch.shapes[field.name][batch.valid], strict=True)
        return [_png(row[tuple(map(slice, shape))]) for row, shape in rows if shape.all()]


def _png(pixels: Array) -> str:
    file = io.BytesIO()
    thumbnail(pixels, 3 * _THUMBNAIL_SIDE, _THUMBNAIL_SIDE).save(file, "PNG")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()


def _histogram(values: Array, field: Field) -> list[Bar]:
    """A bar for each value if they are few, and else for each of some equal ranges."""
    values = values[np.isfinite(values)].real
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= (_BARS if field.classes else _FEW):
        names = dict(enumerate(field.classes))
        bars = zip(distinct.tolist(), counts.tolist(), strict=True)
        return [Bar(label=names.get(it, f"{it:.6g}" if isinstance(it, float) else str(it)), count=n) for it, n in bars]
    low, high = distinct[0].item(), distinct[-1].item()
    if isinstance(low, int):
        width = (high - low) // _BARS + 1
        labels = [f"{it} to {it + width - 1}" if width > 1 else str(it) for it in range(low, high + 1, width)]
        bins = [(it - low) // width for it in values.tolist()]
    else:
        start = Fraction(low)  # in floats, the range could overflow and a bar's width vanish
        step = (Fraction(high) - start) / _BARS
        edges = [f"{float(start + bar * step):.4g}" for bar in range(_BARS + 1)]
        labels = [f"{left} to {right}" for left, right in pairwise(edges)]
        bins = [min((Fraction(it) - start) // step, _BARS - 1) for it in values.tolist()]
    return [Bar(label=it, count=n) for it, n in zip(labels, np.bincount(bins).tolist(), strict=True)]
