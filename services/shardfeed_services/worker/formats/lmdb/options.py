"""What a user can say about an LMDB."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class LmdbOptions:
    """The options of `register` for an LMDB. With none, the layout is recognised from the records."""

    layout: Literal["datum", "caffe2", "ocr", "images", "pickle", "msgpack", "plain"] | None = None
    dtype: str | None = None
    """The type of plain values; with layout="datum", of the bytes in `data`."""
    shape: tuple[int, ...] | int | None = None
    """The shape of plain values, with at most one -1."""
    channels: Literal["rgb", "bgr"] = "rgb"
    """The order in which raw images are stored."""
    channels_last: bool | None = None
    """Whether raw images are stored as H x W x C, if not as their layout usually has it."""
    database: str | None = None
    """A named sub-database, or "" for the main one."""
    skip_keys: tuple[str, ...] | None = None
    """Exactly the keys that are no samples, in place of those that are recognised as bookkeeping."""
    size: int | None = None
    """Which resolution of a StyleGAN database."""
    label_type: Literal[0, 1, 2, 3, 4] | None = None
    """What Caffe2's label tensor means."""
    num_labels: int | None = None
    """How many classes there are, for label types 1 and 3."""

    def __post_init__(self) -> None:
        if self.dtype is not None:
            try:
                numeric = np.dtype(self.dtype).kind in "biufc"
            except (TypeError, SyntaxError):
                numeric = False
            if not numeric or self.layout not in (None, "plain", "datum"):
                raise ValueError(
                    f'dtype is {self.dtype!r}; expected a number type such as "uint16", for plain values or Datums'
                )
        if self.shape is not None:
            if self.dtype is None or self.layout == "datum":
                raise ValueError("shape is for plain values, and needs a dtype too")
            if self.dimensions.count(-1) > 1 or not all(0 < size < 2**32 or size == -1 for size in self.dimensions):
                raise ValueError(f"shape is {self.shape}; expected positive sizes and at most one -1")
        if (self.label_type in (1, 3)) != (self.num_labels is not None) or not 0 < (self.num_labels or 1) <= 1 << 20:
            raise ValueError("num_labels, from 1 to 2**20, goes with label_type 1 or 3, and they need it")

    @property
    def dimensions(self) -> tuple[int, ...]:
        """`shape` in full."""
        return (-1,) if self.shape is None else (self.shape,) if isinstance(self.shape, int) else self.shape
