"""What a loader hands over at each step."""

from __future__ import annotations

import copy
import dis
import sys
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from shardfeed.arrays import Bools, Ints
from shardfeed.interop.convert import like, move
from shardfeed.order.steps import Cursor, Steps

_UNPACKING = (dis.opmap["UNPACK_SEQUENCE"], dis.opmap["UNPACK_EX"])


@dataclass(frozen=True)
class Padded:
    """How a field's rows sit in its array: which of a row's dimensions may hold padding, and on which side."""

    axes: tuple[int, ...]
    left: bool


@dataclass(slots=True)
class Receipt:
    """What travels with a batch from its plan to its caller: that it is step `index` of `steps`, and how it went."""

    steps: Steps
    index: int
    faults: Sequence[str | None] = ()
    """For each planned sample, why it was bad, or None. It is empty if none was."""
    ends_epoch: bool = False

    @property
    def cursor(self) -> Cursor:
        """Where the loader stands once the batch is handed over."""
        return self.steps.cursor(self.index)


class Batch(MutableMapping[str, Any]):
    """A mapping of field to array, or to a list for text and bytes. The arrays are writable and the caller's own.

    `ids` are the rows' ids in their dataset, `positions` their positions in the view, and `sources`, in a mix, the
    view that each came from. `valid` is False for filler rows. `shapes[field]` is rows x dimensions, before padding.
    These stay NumPy arrays wherever the fields go. With `pack`, `ids`, `positions` and `sources` list the segments.
    `padded[field]` says where the padding lies. With a transform, `seeds` has the seed of each row's first function.
    A batch of tuples has the fields "0", "1" and so on, and `x, y = batch` gives their values.
    """

    __slots__ = (
        "_fields",
        "epoch",
        "ids",
        "padded",
        "positions",
        "receipt",
        "seeds",
        "shapes",
        "sources",
        "step",
        "valid",
    )

    def __init__(
        self,
        fields: Mapping[str, Any],
        ids: Ints | None = None,
        positions: Ints | None = None,
        valid: Bools | None = None,
        shapes: Mapping[str, Ints] | None = None,
        padded: Mapping[str, Padded] | None = None,
        sources: Ints | None = None,
        epoch: int = 0,
        step: int = 0,
        seeds: Ints | None = None,
    ) -> None:
        self._fields = dict(fields)
        if ids is None or positions is None or valid is None:
            return  # frameworks rebuild a mapping from its items alone
        self.padded = padded or {}
        self.ids = ids
        self.positions = positions
        self.valid = valid
        self.shapes = shapes or {}
        self.sources = sources
        self.epoch = epoch
        self.step = step
        self.seeds = seeds
        self.receipt: Receipt | None = None  # taken off as the batch is handed over

    def mask(self, field: str) -> Any:
        """True where `field` holds data: False in padding and in filler rows.

        It is rows x length for a sequence and rows x H x W for images, and on the same device as the field.
        """
        if field not in self.shapes:
            raise KeyError(f"{field!r} is not one of this batch's array fields: {list(self.shapes)}")
        padded, sizes = self.padded[field], self[field].shape[1:]
        mask = self.valid.copy()
        for axis in padded.axes:
            places = np.arange(sizes[axis])
            inside = (places[::-1] if padded.left else places) < self.shapes[field][:, axis, None]
            mask = mask[..., None] & inside.reshape(len(mask), *[1] * (mask.ndim - 1), sizes[axis])
        return like(mask, self[field])

    def to(self, device: Any, **options: Any) -> Self:
        """A batch whose arrays are on `device`, with everything else kept."""
        moved = copy.copy(self)
        moved.update({name: move(value, device, **options) for name, value in self.items()})
        return moved

    def __copy__(self) -> Self:
        if not hasattr(self, "ids"):
            return type(self)(self)
        twin = type(self)(
            self,
            self.ids,
            self.positions,
            self.valid,
            self.shapes,
            self.padded,
            self.sources,
            self.epoch,
            self.step,
            self.seeds,
        )
        twin.receipt = getattr(self, "receipt", None)
        return twin

    if not TYPE_CHECKING:  # or no misspelt attribute would be found

        def __getattr__(self, name):
            if name not in Batch.__slots__:
                raise AttributeError(f"a batch has no attribute {name!r}; for a field, use batch[{name!r}]")
            raise AttributeError(
                f"this batch has no {name!r}: it was rebuilt from its fields alone, as Lightning does to change their "
                f"precision. Make it a field first, with loader.map(lambda batch: {{**batch, {name!r}: batch.{name}}})"
            )

    def __getitem__(self, field: str) -> Any:
        try:
            return self._fields[field]
        except KeyError:
            raise KeyError(f"this batch has no field {field!r}; it has {list(self._fields)}") from None

    def __setitem__(self, field: str, value: Any) -> None:
        self._fields[field] = value

    def __delitem__(self, field: str) -> None:
        del self._fields[field]

    def __iter__(self) -> Iterator[Any]:
        # A mapping must give its keys to a loop, so only the caller's instruction can tell `x, y = batch` from one.
        caller = sys._getframe().f_back
        if caller and caller.f_code.co_code[caller.f_lasti] in _UNPACKING and any(map(_is_place, self._fields)):
            return self._members()
        return iter(self._fields)

    def _members(self) -> Iterator[Any]:
        places = list(map(str, range(len(self))))
        if self._fields.keys() != set(places):
            raise TypeError(
                f"this batch cannot be unpacked as a tuple: it has the fields {list(self._fields)}, expected {places}. "
                "Take them by name, or give the loader a collate_fn, such as torch.utils.data.default_collate"
            )
        return map(self._fields.__getitem__, places)

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        fields = (
            f"{name}: {value.dtype}{list(value.shape)}"
            if hasattr(value, "shape")
            else f"{name}: {type(value).__name__}"
            for name, value in self.items()
        )
        place = f"epoch={self.epoch}, step={self.step}, rows={len(self.valid)}, " if hasattr(self, "ids") else ""
        return f"Batch({place}{{{', '.join(fields)}}})"


def _is_place(field: object) -> bool:
    """Whether it names a member of a tuple, or something within one."""
    return isinstance(field, str) and field.partition(".")[0].isdecimal()
