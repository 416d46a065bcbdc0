"""The rules of padding, which the client and the workers share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from shardfeed.arrays import Ints
from shardfeed.errors import DataError
from shardfeed.schema.roles import IGNORED_LABEL, LABELS, Role, role_of
from shardfeed.transforms.output_schema import Arrangement, Schema
from shardfeed.v1.dataset_pb2 import Field
from shardfeed.v1.worker_pb2 import INDEX, Column


def ignored_label(pad_value: float) -> float:
    """The label that a loss passes over. Labels that are padded with another negative number go to another loss."""
    return pad_value if pad_value < 0 else IGNORED_LABEL


def fits(value: float, dtype: np.dtype[Any]) -> bool:
    """Whether an array of `dtype` can hold `value`."""
    if dtype.kind not in "biu":
        return not np.isfinite(value) or abs(value) <= float(np.finfo(dtype).max)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low <= value <= high and value == int(value)


@dataclass(frozen=True)
class Pad:
    """How one column is padded."""

    name: str
    value: float
    to: tuple[int, ...]
    multiple: int
    left: bool
    sequence: bool
    """Its samples differ in their first dimension and in no other."""
    filler: float | None = None
    """What filler rows hold so that a loss passes over them, or None if they repeat their sample."""
    one_dtype: bool = False
    """Samples of different dtypes may not share a batch."""
    one_band_count: bool = False
    """Nor may images with different numbers of channels."""
    copies: bool = False
    """Its first dimension counts copies, and is never padded."""

    @classmethod
    def of(cls, column: Column, schema: Schema) -> Pad:
        padding = column.padding
        given = padding.WhichOneof("value")
        role, ignorable = role_of(column.name), _is_ignorable(column, schema)
        usual = IGNORED_LABEL if ignorable else int(role in (Role.SPECIAL_MASK, Role.PADDING_MASK))
        value = getattr(padding, given) if given else usual
        varying = [axis for axis, size in enumerate(schema.source_shape) if size < 0]
        sequence = varying == [0] and schema.layout is not Arrangement.HWC
        filler: float | None = 0 if role is Role.LOSS_MASK else None
        # Floats of a fixed size go to a loss that has no ignored value, and would be trained towards -100.
        if ignorable and (varying or "float" not in schema.source_dtype):
            filler = value if role is Role.TAGS else ignored_label(value)
        to, multiple = tuple(padding.to), padding.multiple or 1
        decoded = schema.kind == Field.IMAGE and schema.layout is Arrangement.HWC
        return cls(
            column.name,
            value,
            to,
            multiple,
            padding.left,
            sequence,
            filler,
            column.one_dtype,
            decoded,
            bool(schema.copies),
        )

    @property
    def fixes_size(self) -> bool:
        """Rows may need padding even if they are all alike."""
        return bool(self.to) or self.multiple > 1

    def axes(self, ndim: int, channels_last: bool) -> tuple[int, ...]:
        """The stored dimensions that `to`, `multiple` and masks apply to: a length, or a height and a width."""
        if channels_last:
            return (0, 1)
        if self.copies and ndim > 2:
            return (ndim - 2, ndim - 1)
        if self.sequence and ndim:
            return (0,)
        return (1, 2) if ndim == 3 else tuple(range(self.copies, ndim))

    def dtype(self, stored: np.dtype[Any]) -> np.dtype[Any]:
        """The stored dtype, or a wider one if that cannot hold the pad value or the filler."""
        if fits(self.value, stored) and fits(self.filler or 0, stored):
            return stored
        return np.dtype(np.int64 if stored.kind in "biu" and fits(self.value, np.dtype(np.int64)) else np.float64)

    def step_shapes(self, shapes: Ints, bounds: Ints, channels_last: bool) -> Ints:
        """For each step, the shape that its rows are padded to. Step i has rows bounds[i]:bounds[i + 1]."""
        longest: Ints = np.maximum.reduceat(shapes, bounds[:-1])
        if self.one_band_count and (np.minimum.reduceat(shapes[:, -1], bounds[:-1]) != longest[:, -1]).any():
            raise DataError(
                f"{self.name!r} has images of {np.unique(shapes[:, -1]).tolist()} channels, expected one number in a "
                "batch; a TIFF keeps all its bands and pages, so choose among them with a Plugin"
            )
        if not self.fixes_size:
            return longest
        axes = list(self.axes(shapes.shape[1], channels_last))
        sizes = longest[:, axes]
        if self.to:
            if len(self.to) not in (1, len(axes)):
                raise ValueError(f"pad_to for {self.name!r} has {len(self.to)} sizes, but it is padded in {len(axes)}")
            if (sizes > self.to).any():
                raise DataError(
                    f"{self.name!r} has a sample of size {' x '.join(map(str, sizes.max(0)))}, more than "
                    f"pad_to={' x '.join(map(str, self.to))}; raise pad_to, or cut samples with a transform "
                    "such as Truncate"
                )
            sizes[:] = self.to
        longest[:, axes] = -(-sizes // self.multiple) * self.multiple
        return longest


def _is_ignorable(column: Column, schema: Schema) -> bool:
    """Whether the column holds targets among which -100 means that there is none."""
    role = role_of(column.name)
    if schema.kind == Field.IMAGE:
        return role in (Role.LABELS, Role.TAGS) and column.form == INDEX
    classes = "int" in schema.source_dtype
    if role is Role.TAGS:
        return classes and -1 in schema.source_shape and (len(schema.source_shape) == 1 or column.form == INDEX)
    return role is Role.LABELS and (classes or column.name.lower() == LABELS)
