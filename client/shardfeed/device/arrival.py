"""What is to be done to each field on arrival, and doing it on the host."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from shardfeed.batch import Batch
from shardfeed.interop.frameworks import Framework
from shardfeed.schema import casts
from shardfeed.transforms import normalize


class Arrival:
    def __init__(
        self,
        normalizations: Mapping[str, normalize.Normalize],
        cast: Mapping[str, str],
        pad_values: Mapping[str, int | float],
        framework: Framework | None,
    ) -> None:
        self.normalize = dict(normalizations)
        self.cast = {field: casts.dtype_name(field, dtype) for field, dtype in cast.items()}
        self._pad_values = dict(pad_values)
        self._framework = framework
        for field, dtype in self.cast.items():
            if field in self.normalize and "float" not in dtype:
                raise ValueError(f"dtype of {field!r} is {dtype}, expected a float since it is normalized")
            if framework:
                framework.check(field, dtype)
            elif dtype == "bfloat16":
                raise ValueError(f'dtype of {field!r} is bfloat16, which needs framework="torch" or framework="jax"')

    def padding(self, batch: Batch, field: str) -> tuple[float, bool]:
        """The value of a field's padding, and whether it is on the left."""
        padded = batch.padded.get(field)
        return self._pad_values.get(field, 0), bool(padded and padded.left)

    def narrow(self, batch: Batch) -> None:
        """Makes the checks and casts that must look at the values. They are the host's on either device."""
        for field, op in self.normalize.items():
            normalize.check_range(op, field, batch[field])
        for field, dtype in self.cast.items():
            if not isinstance(value := batch.get(field), np.ndarray):
                raise ValueError(f"dtype names {field!r}, expected one of this batch's arrays: {list(batch.shapes)}")
            if casts.needs_check(value.dtype, dtype):
                batch[field] = casts.cast(field, value, dtype)
        if self._framework:
            for field, value in batch.items():
                if isinstance(value, np.ndarray) and field not in self.cast and field not in self.normalize:
                    batch[field] = self._framework.narrow(field, value)

    def finish_on_host(self, batch: Batch) -> None:
        self.narrow(batch)
        for field, op in self.normalize.items():
            batch[field] = normalize.apply(op, batch[field], batch.shapes.get(field), *self.padding(batch, field))
        for field, dtype in self.cast.items():
            batch[field] = casts.cast(field, batch[field], dtype)
