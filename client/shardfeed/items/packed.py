"""Any item as bytes: a tree in JSON, and then the memory of its arrays. Reading one runs no code that it names.

In the tree, numbers, text, None and lists stand for themselves. Anything else is an object with one key, its tag.
"""

from __future__ import annotations

import collections
import functools
import importlib
import json
import pathlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from shardfeed.arrays import Array
from shardfeed.items import leaves

type Path = tuple[Any, ...]
"""The keys and positions that lead to a value within an item."""

PACKED = "item"
"""The `Field.given_as` of such bytes."""

_PLAIN = frozenset((int, float, str, bool, type(None)))
ALIGNMENT = 16
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Misfit(Exception):
    """An item cannot be sent, or has another form than the first ones. That is a fault of the code, not of a sample."""


def pack(item: Any, holes: Mapping[Path, str] | None = None) -> bytes:
    """`holes` names the values to leave out, since they travel as fields."""
    packer = _Packer(holes or {})
    tree = _encode(packer.node(item, ())).encode()
    tree += b" " * (-(8 + len(tree)) % ALIGNMENT)
    return b"".join([len(tree).to_bytes(8, "little"), tree, *packer.pieces])


def unpack(data: bytes | Array, fill: Callable[[str, dict[str, Any]], Any] | None = None) -> Any:
    """The item. `fill(field, details)` gives the value for a hole, or `ABSENT` to leave it out."""
    memory = np.frombuffer(data, np.uint8)
    start = 8 + int.from_bytes(memory[:8], "little")
    return _value(json.loads(memory[8:start].tobytes()), memory[start:], fill)


ABSENT: Any = object()


class _Packer:
    def __init__(self, holes: Mapping[Path, str]) -> None:
        self._holes = holes
        self.pieces: list[Any] = []
        self._size = 0

    def node(self, value: Any, path: Path, in_memory: bool = True) -> Any:
        """Numbers outside lists go with the arrays, so that items which are alike have one tree."""
        if path in self._holes:
            return {"field": [self._holes[path], leaves.details_of(value) if leaves.is_tensor(value) else {}]}
        if in_memory and (type(value) is float or (type(value) is int and -(2**63) <= value < 2**63)):
            return {"number": self._put(np.array(value))}
        if type(value) in _PLAIN:
            return value
        if isinstance(value, list | tuple):
            in_memory = in_memory and isinstance(value, tuple)
            plain = not (in_memory or self._holes) and _PLAIN.issuperset(map(type, value))
            nodes = list(value) if plain else [self.node(each, (*path, at), in_memory) for at, each in enumerate(value)]
            if hasattr(value, "_fields"):
                return {"named": [type(value).__name__, value._fields, nodes]}
            return nodes if isinstance(value, list) else {"tuple": nodes}
        if isinstance(value, Mapping):
            keys = [self.node(key, (ABSENT,), in_memory=False) for key in value]
            nodes = [self.node(each, (*path, key), in_memory) for key, each in value.items()]
            return {"dict": list(zip(keys, nodes, strict=True))}
        if (kind := leaves.kind_of(value)) is not None:
            return self._leaf(value, kind, path)
        if isinstance(value, bytes | bytearray):
            return {"bytes": self._put(np.frombuffer(value, np.uint8))}
        if isinstance(value, pathlib.PurePath):
            return {"path": str(value)}
        if isinstance(value, int | float | str):
            return value  # an enum, or another subclass
        raise _unsendable(type(value).__name__, path)

    def _leaf(self, value: Any, kind: str, path: Path) -> Any:
        if kind.startswith(leaves.PIL):
            palette = [value.palette.mode, value.getpalette(None)] if value.mode in ("P", "PA") else None
            return {"image": [value.mode, value.size, palette, self._put(np.frombuffer(value.tobytes(), np.uint8))]}
        if kind != leaves.ARRAY and str(value.dtype) == "torch.bfloat16":
            return {"bfloat16": self._leaf(value.view(importlib.import_module("torch").int16), kind, path)}
        array = leaves.to_array(value)
        if array.dtype.kind in "OV":
            raise _unsendable(f"NumPy array of {array.dtype}", path)
        if isinstance(value, np.generic):
            return {"scalar": self._put(array)}
        return {"array": [self._put(array), kind, leaves.details_of(value) if kind.startswith(leaves.TV_TENSOR) else 0]}

    def _put(self, array: Array) -> list[Any]:
        start, gap = self._size, -array.nbytes % ALIGNMENT
        self.pieces += [np.ascontiguousarray(array).reshape(-1).view(np.uint8), bytes(gap)]
        self._size += array.nbytes + gap
        return [array.dtype.str, array.shape, start]


def _unsendable(what: str, path: Path) -> Misfit:
    where = "item" + "".join("[key]" if key is ABSENT else f"[{key!r}]" for key in path)
    return Misfit(
        f"{where} is a {what}, which cannot come back from a worker; expected dicts, lists and tuples of tensors, "
        "arrays, PIL images, numbers, text and bytes. Convert it in __getitem__"
    )


def _value(node: Any, memory: Array, fill: Callable[[str, dict[str, Any]], Any] | None) -> Any:
    if type(node) is list:
        values = (each if type(each) in _PLAIN else _value(each, memory, fill) for each in node)
        return [value for value in values if value is not ABSENT]
    if type(node) is not dict:
        return node
    [(tag, body)] = node.items()
    match tag:
        case "array":
            return leaves.from_array(_array(memory, *body[0]).copy(), body[1], body[2])
        case "tuple":
            return tuple(_value(body, memory, fill))
        case "dict":
            pairs = ((_value(key, memory, fill), _value(each, memory, fill)) for key, each in body)
            return {key: value for key, value in pairs if value is not ABSENT}
        case "named":
            values, fields = _value(body[2], memory, fill), tuple(body[1])
            return _named(body[0], fields)(*values) if len(values) == len(fields) else tuple(values)
        case "number":
            return _array(memory, *body).item()
        case "scalar":
            return _array(memory, *body)[()]
        case "bytes":
            return _array(memory, *body).tobytes()
        case "path":
            return pathlib.Path(body)
        case "bfloat16":
            return _value(body, memory, fill).view(importlib.import_module("torch").bfloat16)
        case "image":
            mode, size, palette, data = body
            image = importlib.import_module("PIL.Image").frombytes(mode, tuple(size), _array(memory, *data))
            if palette:
                image.putpalette(palette[1], palette[0])
            return image
        case "field" if fill:
            return fill(*body)
    raise ValueError(f"an item holds a {tag!r}, which this version of shardfeed cannot read; upgrade the client")


def _array(memory: Array, dtype: str, shape: list[int], start: int) -> Array:
    if np.dtype(dtype).hasobject:
        raise ValueError(f"an item holds an array of {dtype}; expected numbers or text")
    return np.ndarray(shape, dtype, memory, start)


@functools.lru_cache(64)
def _named(name: str, fields: tuple[str, ...]) -> Any:
    """A class with the same name and fields. The user's own is not looked up, since a worker would be naming it."""
    return collections.namedtuple(name, fields, rename=True)
