"""The loader options that affect order, with their checks and their wire form."""

from __future__ import annotations

import dataclasses
import hashlib
import math
from collections.abc import Callable
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from shardfeed.arguments import choice, integer
from shardfeed.arrays import Array
from shardfeed.schema import sequences
from shardfeed.v1 import order_pb2
from shardfeed.views.base import View

# In the order of the proto's enum values.
_CHOICES: dict[str, tuple[bool | str | None, ...]] = {
    "shuffle": (True, False, "once", "blocks"),
    "partition": ("global", "sticky", "rotate"),
    "last_batch": ("partial", "fill", "drop"),
    "sampling": ("continue", "fresh", "fixed"),
    "pack_mode": (None, "concatenate", "best_fit"),
}
# Options that are None or a positive integer, with their limits. On the wire, 0 stands for None.
_COUNTS = {"batch_size": 2**24, "max_tokens": 2**30, "pack": 2**24, "max_length": 2**62}
_MAX_WORLD_SIZE = 2**20
_MAX_GLOBAL_BUDGET = 2**40
_MAX_PASSES = 100  # A larger float, such as 1e6, is a count that was mistyped.
MAX_PLACE = 2**62


@dataclasses.dataclass(frozen=True, eq=False)
class Order:
    """Everything besides the view and the epoch's seed that decides the samples of a step. It is valid once made."""

    batch_size: int | None
    world_size: int = 1
    shuffle: bool | str = True
    seed: int | None = 0
    partition: str = "global"
    last_batch: str = "partial"
    wrap: bool = False
    epoch_size: int | float | None = None
    sampling: str = "continue"
    weights: Array | None = None
    bucket_by: str | None = None
    max_tokens: int | None = None
    pack: int | None = None
    pack_mode: str | None = None
    pack_separator: int | None = None
    pack_overlap: bool = False
    max_length: int | None = None
    """The length to which a transform truncates the planned field."""
    length_multiple: int = 1
    """The multiple to which batches are padded, which `max_tokens` counts."""

    def __post_init__(self) -> None:
        plain = {name: choice(name, getattr(self, name), choices) for name, choices in _CHOICES.items()}
        ranges = {name: (1, limit) for name, limit in _COUNTS.items()}
        ranges |= {"seed": (0, 2**64 - 1), "pack_separator": (-(2**63), 2**63 - 1)}
        for name, (low, high) in ranges.items():
            if (value := getattr(self, name)) is not None:
                plain[name] = integer(name, value, low, high)
        plain["world_size"] = integer("world_size", self.world_size, 1, _MAX_WORLD_SIZE)
        plain["length_multiple"] = integer("length_multiple", self.length_multiple, 1, 2**30)
        plain |= {name: choice(name, getattr(self, name), (False, True)) for name in ("wrap", "pack_overlap")}
        plain |= {"epoch_size": _epoch_size(self.epoch_size), "weights": _weights(self.weights)}
        if self.bucket_by is not None and not (isinstance(self.bucket_by, str) and self.bucket_by):
            raise TypeError(f"bucket_by is {self.bucket_by!r}; expected a field's name")
        # Transforms and padding may change on a resume, so they count as settings only where they affect the order.
        if not (self.bucket_by or self.max_tokens or self.pack):
            plain["max_length"] = None
        if not self.max_tokens:
            plain["length_multiple"] = 1
        for name, value in plain.items():
            object.__setattr__(self, name, value)
        self._check_combination()

    def _check_combination(self) -> None:
        if (self.batch_size is None) == (self.max_tokens is None):
            raise ValueError(
                f"batch_size is {self.batch_size} and max_tokens is {self.max_tokens}; give exactly one of them"
            )
        if self.global_size > _MAX_GLOBAL_BUDGET:
            raise ValueError(f"a step over all ranks has size {self.global_size}; expected at most 2^40")
        if not self.pack and (self.pack_mode or self.pack_overlap or self.pack_separator is not None):
            raise ValueError("pack_mode, pack_separator and pack_overlap apply only to packing; give pack a row length")
        if self.pack == 1 and (self.pack_overlap or self.pack_separator is not None):
            raise ValueError("pack is 1; expected at least 2, to leave room beside a separator or an overlap")
        portioned = self.partition != "global"
        conflicts = (
            (portioned, "partition", "wrap", "each portion is read to its end"),
            (portioned, "partition", "weights", "weights draw from the whole view"),
            *((portioned, "partition", name, "ranks would make unequal steps") for name in ("max_tokens", "pack")),
            (portioned, "partition", "bucket_by", "buckets are shared by all ranks"),
            (self.shuffle in (False, "blocks"), "shuffle", "weights", "weights draw each sample at random"),
            (self.sampling == "fresh", "sampling", "wrap", "a fresh epoch does not go on from the last"),
            (self.last_batch != "partial", "last_batch", "max_tokens", "a budget has no full batch size"),
            *((self.wrap, "wrap", name, "the samples in a step vary in number") for name in ("max_tokens", "pack")),
            (self.pack, "pack", "max_tokens", "packed batches hold batch_size * pack tokens"),
            (self.pack, "pack", "bucket_by", "packed rows all have one length"),
            (self.pack_mode == "best_fit", "pack_mode", "pack_overlap", "whole samples are never cut"),
        )
        for applies, name, other, reason in conflicts:
            if applies and getattr(self, other) is not None and getattr(self, other) is not False:
                raise ValueError(f"{name}={getattr(self, name)!r} cannot go with {other}: {reason}; leave one out")

    @property
    def global_size(self) -> int:
        """The rows in a step over all ranks or, under `max_tokens`, its budget."""
        return (self.batch_size or self.max_tokens or 0) * self.world_size

    def epoch_length(self, size: int) -> int:
        """The positions in an epoch over a view of `size` samples."""
        if isinstance(self.epoch_size, float):
            return math.ceil(Fraction(str(self.epoch_size)) * size)
        return self.epoch_size or size

    def length_field(self, view: View) -> str | None:
        """The field whose lengths drive bucketing, the budget or packing."""
        if self.bucket_by:
            return sequences.bucket_field(view.fields, self.bucket_by)
        if self.max_tokens:
            return sequences.budget_field(view.fields)
        return sequences.packed_field(view.fields) if self.pack else None

    def packing(self, view: View) -> str | None:
        """`pack_mode`, with its default worked out; None without packing."""
        if not self.pack:
            return None
        return self.pack_mode or ("best_fit" if sequences.has_labels(view.fields) else "concatenate")

    def check(self, view: View) -> None:
        """Raises ValueError if these settings cannot read `view`. It reads no data."""
        if not len(view):
            raise ValueError("the view is empty; expected at least one sample")
        if self.weights is not None and len(self.weights) != len(view):
            raise ValueError(f"weights has {len(self.weights)} values; expected {len(view)}, one for each sample")
        self._check_sizes(len(view))
        if view.has_proportions:
            for option, used in (
                ("weights", self.weights is not None),
                (f"partition={self.partition!r}", self.partition != "global"),
                ("sampling='fixed'", self.sampling == "fixed"),
            ):
                if used:
                    raise ValueError(f"{option} would undo the proportions of a mix; leave it out")
        name = self.length_field(view)
        if self.pack_overlap and self.packing(view) == "best_fit":
            raise ValueError(
                "pack_overlap cuts samples, but a view with labels keeps them whole; "
                "leave it out, or pass pack_mode='concatenate'"
            )
        if name is not None and self.pack_separator is not None:
            dtype = np.dtype(view.fields[name].dtype)
            if dtype.kind in "iu" and not np.iinfo(dtype).min <= self.pack_separator <= np.iinfo(dtype).max:
                raise ValueError(f"pack_separator is {self.pack_separator}; expected a value of {name!r}, a {dtype}")

    def _check_sizes(self, size: int) -> None:
        length, ranks = self.epoch_length(size), self.world_size
        available = size
        if self.partition != "global":
            if size < ranks:
                raise ValueError(
                    f"partition={self.partition!r} needs a sample for each of {ranks} ranks, and the view has {size}; "
                    "use partition='global'"
                )
            available = size // ranks * ranks
            length = available if self.epoch_size is None else -(-length // ranks) * ranks
        if self.sampling == "fixed" and length > available and self.weights is None:
            raise ValueError(
                f"sampling='fixed' asks for a subset of {length} samples; expected at most {available}: "
                "lower epoch_size"
            )
        if (self.wrap or self.last_batch == "drop") and not self.pack and length < self.global_size:
            option = "wrap=True" if self.wrap else "last_batch='drop'"
            raise ValueError(
                f"{option} needs a whole step of {self.global_size} samples ({self.batch_size} on each of {ranks} "
                f"ranks), and an epoch has {length}; lower batch_size or leave the option out"
            )

    @cached_property
    def _weights_digest(self) -> str | None:
        return None if self.weights is None else hashlib.sha256(self.weights.data).hexdigest()

    def describe(self) -> dict[str, Any]:
        """The settings as JSON values. A fraction is given as text, so that 1.0 never equals the count 1."""
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        if isinstance(self.epoch_size, float):
            values["epoch_size"] = f"{self.epoch_size} of the view"
        return values | {"weights": self._weights_digest}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Order) and self.describe() == other.describe()

    def __hash__(self) -> int:
        return hash(tuple(self.describe().values()))

    def to_proto(self, arrays: dict[str, bytes]) -> order_pb2.Order:
        """The wire form. The weights go into `arrays`, under their digest."""
        values = self.describe()
        values.update((name, choices.index(values[name])) for name, choices in _CHOICES.items())
        del values["epoch_size"]
        values["epoch_fraction" if isinstance(self.epoch_size, float) else "epoch_count"] = self.epoch_size
        if self.weights is not None:
            arrays[values["weights"]] = self.weights.tobytes()
        if self.length_multiple == 1:
            del values["length_multiple"]
        return order_pb2.Order(**values, draw_seed=self.seed is None)

    @classmethod
    def from_proto(cls, message: order_pb2.Order, array: Callable[[str], bytes]) -> Order:
        """The settings in an untrusted message. `array` gives a stored array by its digest."""
        values: dict[str, Any] = {name: getattr(message, name) or None for name in (*_COUNTS, "bucket_by")}
        for name, choices in _CHOICES.items():
            if not 0 <= (number := getattr(message, name)) < len(choices):
                raise ValueError(f"{name} is {number}; expected an enum value from 0 to {len(choices) - 1}")
            values[name] = choices[number]
        epoch_size = message.WhichOneof("epoch_size")
        return cls(
            **values,
            world_size=message.world_size,
            seed=None if message.draw_seed else message.seed,
            wrap=message.wrap,
            epoch_size=getattr(message, epoch_size) if epoch_size else None,
            weights=np.frombuffer(array(message.weights), "<f8") if message.weights else None,
            pack_separator=message.pack_separator if message.HasField("pack_separator") else None,
            pack_overlap=message.pack_overlap,
            length_multiple=message.length_multiple or 1,
        )


def _epoch_size(value: object) -> int | float | None:
    if isinstance(value, float | np.floating):
        if not 0 < value <= _MAX_PASSES:
            raise ValueError(
                f"epoch_size is {value}; expected a fraction of the view above 0 and at most {_MAX_PASSES}, "
                "or an int to count samples"
            )
        return float(str(value))
    return None if value is None else integer("epoch_size", value, 1, MAX_PLACE)


def _weights(value: object) -> Array | None:
    if value is None:
        return None
    given = np.asarray(value)
    if given.dtype.kind not in "biuf" or given.ndim != 1:
        raise ValueError(f"weights is {given.dtype} of shape {given.shape}; expected one number for each sample")
    weights = given.astype("<f8")
    wrong = np.flatnonzero(~np.isfinite(weights) | (weights < 0))
    if len(wrong):
        raise ValueError(f"weights[{wrong[0]}] is {weights[wrong[0]]}; expected a finite number, 0 or more")
    if not weights.any():
        raise ValueError("weights has no value above 0; expected at least one sample that can be drawn")
    weights.flags.writeable = False
    return weights
