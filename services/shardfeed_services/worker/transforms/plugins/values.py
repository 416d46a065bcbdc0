"""A field's values as a sent function takes them, and what it returns as plain arrays."""

from __future__ import annotations

import io
import math
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from shardfeed.arrays import Array
from shardfeed.items import leaves
from shardfeed.items.packed import PACKED, unpack
from shardfeed.v1.dataset_pb2 import Field
from shardfeed_services.worker.transforms.plugins.shared_arrays import Packed, SharedArrays, Ticket

_NUMBERS: dict[str, set[type]] = {"bool": {bool}, "int64": {int}, "float64": {float, int}}
_INT64 = 1 << 63
_LARGE_VALUES = 1 << 14
_ANY_SIDE = 128
_STRINGS = (str, bytes, bytearray)
_BYTES = np.dtype(np.uint8)
_NULL = (0, 0)  # the shape of a null among text or bytes
_NO_PICTURE = (TypeError, ValueError)


class Differs(Exception):
    """A function returned what cannot be a field, or what the first sample did not show."""


def converter(kind: int, given_as: str) -> Callable[[Any], Any]:
    """What makes a function's own copy of a value."""
    if kind == Field.TEXT:
        return lambda array: None if array.shape == _NULL else str(array.data, "utf-8")
    if given_as == PACKED:
        return unpack
    if kind == Field.BYTES:
        return lambda array: None if array.shape == _NULL else array.tobytes()
    if given_as.startswith(leaves.PIL):
        return lambda array: _picture(array, given_as)
    if given_as == leaves.ARRAY:
        return lambda array: array if type(array) is not np.ndarray else array.copy() if array.ndim else array[()]
    return lambda array: leaves.from_array(np.array(array), given_as)


def strings(kind: int, rows: Packed) -> Iterator[Any]:
    """A column of text or bytes, at a tenth of the cost of `converter`. Each is made in the memory of the last."""
    values = map(io.BytesIO(rows.data.data).read, rows.sizes.tolist())
    return map(bytes.decode, values) if kind == Field.TEXT else values


def _picture(array: Array, given_as: str) -> Any:
    """Pillow has no mode for colour of more than 8 bits, so such an image stays an array."""
    colour = array.shape[2:] == (3,)
    own = array if colour else array.copy()  # Pillow copies RGB, and may share anything else
    usual = leaves.PIL + ("RGB" if colour else "L")
    try:
        return leaves.from_array(own, usual if given_as == leaves.PIL else given_as)
    except _NO_PICTURE:
        return array.copy()


def describe(name: str, value: Any) -> Field:
    """The field that would hold this value."""
    kind, array = _plain(name, value)
    if kind != Field.ARRAY:
        return Field(name=name, kind=kind)
    given_as = leaves.kind_of(value)
    return Field(
        name=name, dtype=array.dtype.name, shape=array.shape, given_as=leaves.PYTHON if given_as is None else given_as
    )


def _plain(name: str, value: Any) -> tuple[Field.Kind, Array]:
    if isinstance(value, _STRINGS):
        text = isinstance(value, str)
        data = value.encode(errors="backslashreplace") if isinstance(value, str) else value
        return Field.TEXT if text else Field.BYTES, np.frombuffer(data, _BYTES)
    try:
        array = leaves.to_array(value)
    except (TypeError, ValueError) as error:
        what = f"returned a {type(value).__name__} as {name!r}, which is no NumPy array"
        raise Differs(f"{what}: {error}{_about_crops(value)}") from None
    if array.dtype.kind not in "biuf":
        raise Differs(
            f"returned a {type(value).__name__} as {name!r}, "
            "expected a PIL image, a tensor, an array or a list of numbers, a number, text or bytes"
            + _about_crops(value)
        )
    return Field.ARRAY, array


def _about_crops(value: Any) -> str:
    first = value[0] if isinstance(value, list | tuple) and value else None
    if getattr(first, "ndim", 0) < 2 and not (leaves.kind_of(first) or "").startswith(leaves.PIL):
        return ""
    return ". For several crops, return one and give T.On copies=, in a stage with to= for each size"


class Collector:
    """The values of one output, which must be like `field`. Each is copied at once, since its buffer may be reused.

    Values go straight to the end of `tail` if that is given, and nothing else may be put there meanwhile.
    """

    def __init__(self, field: Field, tail: SharedArrays | None = None) -> None:
        self._tail, self._start = tail, tail.align() if tail else 0
        self.name = field.name
        self._field = field
        self._is_array = field.kind == Field.ARRAY
        self._dtype = np.dtype(field.dtype) if self._is_array else _BYTES
        self._ndim = len(field.shape) if self._is_array else 1
        self._numbers = set() if self._ndim else _NUMBERS.get(field.dtype, set())
        self._pack = struct.Struct(self._dtype.char).pack if self._numbers else bytes
        self._takes_integers = field.dtype == "int64" and self._ndim == 1 and not tail
        self._pieces: list[bytes] = []
        self._shapes: list[tuple[int, ...]] = []
        self._block: Array | None = None
        self._has_nulls = False

    def add(self, value: Any) -> None:
        if type(value) in self._numbers and -_INT64 <= value < _INT64:
            self._pieces.append(self._pack(value))
            self._shapes.append(())
            return
        if type(value) is list and self._takes_integers:
            with suppress(struct.error):  # as for tokens, which NumPy converts several times slower
                self._pieces.append(struct.pack(f"{len(value)}q", *value))
                self._shapes.append((len(value),))
                return
        if not (
            type(value) is np.ndarray and value.dtype is self._dtype and value.ndim == self._ndim and self._is_array
        ):
            if value is None and self._field.kind in (Field.TEXT, Field.BYTES):
                self._has_nulls = True
                self._shapes.append(_NULL)
                return
            value = self._conformed(value)
        if self._tail:
            self._tail.append(value)
        else:
            self._pieces.append(value.tobytes())
        self._shapes.append(value.shape)

    def take_all(self, values: Any) -> None:
        """In place of `add`: a list of all the values, or an array or tensor whose rows they are."""
        if self._field.kind == Field.BYTES and {bytes}.issuperset(map(type, values)):
            self._pieces, self._shapes = list(values), [(len(value),) for value in values]
            return
        if isinstance(values, list | tuple):
            for value in () if self.take_numbers(values) else values:
                self.add(value)
            return
        block = _plain(self.name, values)[1]
        self._block = np.array(block.reshape(len(block), *self._conformed(block[0]).shape), self._dtype, order="C")

    def take_numbers(self, values: Sequence[Any]) -> bool:
        """Takes all the values, if they are Python's numbers of the field's kind."""
        if not (values and self._numbers.issuperset(map(type, values))):
            return False
        self._block = np.frombuffer(struct.pack(f"{len(values)}{self._dtype.char}", *values), self._dtype)
        return True

    def __len__(self) -> int:
        return len(self._shapes if self._block is None else self._block)

    def content(self) -> tuple[bytes, list[tuple[int, ...]]]:
        """Equal for equal values."""
        if self._block is not None:
            return self._block.tobytes(), [self._block.shape[1:]] * len(self)
        return self._tail.view(self._ticket()).tobytes() if self._tail else b"".join(self._pieces), self._shapes

    def put(self, shared: SharedArrays) -> tuple[Ticket, Ticket]:
        """The values end to end, and their shapes: one for each, or one for all."""
        if self._block is not None:
            return shared.put(self._block.reshape(-1)), shared.put(np.array([self._block.shape[1:]], np.int64))
        shapes = self._shapes[:1] if len(set(self._shapes)) == 1 else self._shapes
        if self._has_nulls:  # each row is then a list of one string, or of none
            shapes = [shape if shape == _NULL else (1, *shape) for shape in shapes]
        table = np.array(shapes, np.int64).reshape(len(shapes), self._ndim + self._has_nulls)
        return self._ticket() if self._tail else shared.put_bytes(self._pieces, self._dtype), shared.put(table)

    def _ticket(self) -> Ticket:
        return (sum(map(math.prod, self._shapes)),), self._dtype.str, self._start

    def _conformed(self, value: Any) -> Array:
        field = self._field
        kind, array = _plain(self.name, value)
        if kind == field.kind:
            if array.ndim == self._ndim and array.dtype == self._dtype:
                return array
            if not array.size and self._ndim:  # [] and torch.tensor([]) stand for none of anything
                rest = array.shape[1:] if array.ndim == self._ndim else field.shape[1:]
                return np.empty((len(array) if not math.prod(rest) else 0, *rest), self._dtype)
            python = leaves.kind_of(value) is None and self._dtype.kind == "f"  # as 0 is, among 0.5 and 1.5
            if array.ndim == self._ndim and (python or array.dtype.name == field.dtype):
                return array.astype(self._dtype)
        raise Differs(
            f"returned {_words(describe(self.name, value))} as {self.name!r}, but {_words(field)} for the first "
            "sample; give every sample the same dtype and number of dimensions"
        )


def collectors_for(fields: Sequence[Field], shared: SharedArrays) -> list[Collector]:
    """One for each field. The one that looks largest is spared a copy, if it is large at all."""
    sizes = [math.prod(size if size >= 0 else _ANY_SIDE for size in field.shape) for field in fields]
    largest = sizes.index(max(sizes)) if sizes and max(sizes) >= _LARGE_VALUES else None
    return [Collector(field, shared if at == largest else None) for at, field in enumerate(fields)]


def _words(field: Field) -> str:
    return f"{field.dtype}{list(field.shape)}" if field.kind == Field.ARRAY else Field.Kind.Name(field.kind).lower()
