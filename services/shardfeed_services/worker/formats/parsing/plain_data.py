"""Pickle and msgpack, read as plain data: None, numbers, text, bytes, lists, tuples, dicts and numeric arrays.

`pickle.Unpickler` is not used, even with its globals restricted: a damaged pickle can make it allocate gigabytes,
and NumPy's `__setstate__` trusts what it is given. The interpreter here imports nothing and calls nothing that a
pickle names. A result is never cyclic, and written out in full it is of the order of the pickle's size.
"""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgpack
import numpy as np

from shardfeed.arrays import Array
from shardfeed.errors import DataError

_MAX_EXPANSION = 64  # through items that a pickle refers to more than once
_UNCHECKED_BYTES = 4096  # lists of this length, nested as deep as msgpack allows, take 32 MiB
_OBJECT_OPCODES = b"\x81\x92\x8f\x90\x91\x82\x83\x84\x97PQio"  # instances, sets, and values kept elsewhere
_MALFORMED = (ValueError, TypeError, LookupError, OverflowError, AttributeError, struct.error)
_NUMERIC = re.compile(r"[<>|=]?(b1|[iu][1248]|f[248])")


class NotPlainError(DataError):
    """The value may be sound, but reading it would take running code."""


def unpickle(data: bytes | memoryview) -> Any:
    """The value of a binary pickle (protocols 1 to 5). DataError if it is damaged or is not plain."""
    try:
        machine = _Machine(bytes(data))
        value = machine.run()
        if machine.shares:
            _check_expansion(value, _MAX_EXPANSION * len(data))
        return value
    except _MALFORMED as error:
        raise DataError(f"the pickle is damaged ({type(error).__name__}: {error})") from None


def unpack_msgpack(data: bytes | memoryview) -> Any:
    """The value of a msgpack message, with msgpack-numpy's arrays. DataError if it is damaged or is not plain."""
    try:
        try:
            return _unpack(data, raw=False)
        except UnicodeDecodeError:  # writers before msgpack 1.0 stored bytes as strings
            return _unpack(data, raw=True)
    except (*_MALFORMED, msgpack.UnpackException) as error:
        raise DataError(f"the msgpack value is damaged ({type(error).__name__}: {error})") from None


def _unpack(data: bytes | memoryview, raw: bool) -> Any:
    # The library allocates a list from its stated length, at each level of nesting. Skipping allocates nothing, and
    # proves that the items are really there.
    if len(data) > _UNCHECKED_BYTES:
        checker = msgpack.Unpacker(max_buffer_size=len(data) + 1)
        checker.feed(data)
        checker.skip()
    return msgpack.unpackb(data, raw=raw, strict_map_key=False, object_hook=_msgpack_array, ext_hook=_extension)


def _extension(code: int, data: bytes) -> None:
    raise NotPlainError(f"the msgpack value has extension type {code}, which is not plain data")


def _msgpack_array(value: dict[Any, Any]) -> Any:
    parts = {_text(key): item for key, item in value.items()} if b"nd" in value or "nd" in value else {}
    if not {"nd", "type", "data"} <= parts.keys():
        return value
    data = parts["data"].encode() if isinstance(parts["data"], str) else parts["data"]
    return _array(data, _dtype(parts["type"]), parts["shape"] if parts["nd"] else ())[()]


def _text(value: Any) -> Any:
    return value.decode("latin-1") if isinstance(value, bytes) else value


def _dtype(code: Any) -> np.dtype[Any]:
    code = _text(code)
    if not isinstance(code, str) or not _NUMERIC.fullmatch(code):
        raise NotPlainError("it holds an array whose items are not plain numbers")
    return np.dtype(code)


@dataclass
class _Unbuilt:
    """A dtype or an array that waits for its state, and the memo slot that must then hold the result."""

    build: Callable[[Any], Any]
    slot: int | None = None


def _array(data: Any, dtype: Any, shape: Any, order: Any = "C") -> Array:
    if not isinstance(dtype, np.dtype):
        raise TypeError("an array has no dtype")
    if len(shape) > 32 or not all(isinstance(size, int) and 0 <= size < 2**63 for size in shape):
        raise ValueError("an array has an impossible shape")
    if 0 in shape and math.prod(shape[: shape.index(0)]) > 4096:  # it takes no bytes, but as lists it would
        raise NotPlainError("it holds an empty array of many rows")
    return np.frombuffer(data, dtype).reshape(shape, order=_text(order))


def _array_from_state(state: Any) -> Array:
    _, shape, dtype, fortran, data = state
    return _array(data, dtype, shape, "F" if fortran else "C")


def _new_dtype(code: Any, *_: Any) -> _Unbuilt:
    dtype = _dtype(code)
    return _Unbuilt(lambda state: dtype.newbyteorder(_text(state[1])))


def _bytes(value: Any = b"", encoding: Any = "latin1") -> bytes:
    if isinstance(value, str) and encoding in ("latin1", "latin-1"):
        return value.encode("latin-1")
    if not isinstance(value, bytes):
        raise TypeError("bytes are made from something other than text or bytes")
    return value


# Our own stand-ins for the globals that plain data needs.
_GLOBALS: dict[str, Callable[..., Any]] = {
    "_codecs.encode": _bytes,
    "builtins.bytes": _bytes,
    "builtins.bytearray": _bytes,
    "collections.OrderedDict": lambda: {},  # noqa: PIE807 (`dict` would accept arguments)
    "numpy.dtype": _new_dtype,
    "numpy.ndarray": lambda: None,
    "numpy.core.multiarray._reconstruct": lambda *_: _Unbuilt(_array_from_state),
    "numpy.core.multiarray.scalar": lambda dtype, data: _array(data, dtype, ())[()],
    "numpy.core.numeric._frombuffer": _array,
}

# Opcode -> the struct of its fixed-size argument.
_ARGUMENTS = {
    opcode: struct.Struct(layout)
    for layout, opcodes in {
        "<B": b"CU\x8c\x8aqh",
        "<H": b"M",
        "<i": b"J",
        "<I": b"BTX\x8brj",
        "<Q": b"\x8d\x8e\x96",
        ">d": b"G",
    }.items()
    for opcode in opcodes
}
_SKIPPED = {0x80: 1, 0x95: 8}  # PROTO and FRAME, and the sizes of their arguments
# Opcode -> what makes its value of the bytes that it counts: BINBYTES and Python 2's BINSTRING, BINUNICODE, LONG.
_STRINGS: dict[int, Callable[[bytes], Any] | None] = {
    **dict.fromkeys(b"CB\x8e\x96UT"),
    **dict.fromkeys(b"\x8cX\x8d", bytes.decode),
    **dict.fromkeys(b"\x8a\x8b", lambda data: int.from_bytes(data, "little", signed=True)),
}
_CONSTANTS = {ord("N"): None, 0x88: True, 0x89: False, ord(")"): ()}


class _Machine:
    """Pickle's stack machine, less everything that makes objects. `pickletools` documents the opcodes."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.shares = False
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}
        self.encoded = 0

    def run(self) -> Any:
        """The opcodes of which most pickles are made come first, since each test takes time."""
        data, stack, memo, at = self.data, self.stack, self.memo, 0
        push = stack.append
        argument: Any = None
        while True:
            opcode = data[at]
            at += 1
            if opcode == 0x94:  # MEMOIZE
                memo[len(memo)] = top = stack[-1]
                if type(top) is _Unbuilt:
                    top.slot = len(memo) - 1
            elif opcode == 0x4B:  # BININT1
                push(data[at])
                at += 1
            elif opcode in _SKIPPED:
                at += _SKIPPED[opcode]
            elif opcode == 0x2E:  # STOP
                if at != len(data) or len(stack) != 1:
                    raise ValueError("it does not end with one value")
                return stack[0]
            elif opcode == 0x86:  # TUPLE2
                push((stack.pop(-2), stack.pop()))
            elif opcode in _ARGUMENTS:
                layout = _ARGUMENTS[opcode]
                (argument,) = layout.unpack_from(data, at)
                at += layout.size
                if opcode in _STRINGS:
                    if len(part := data[at : at + argument]) < argument:
                        raise ValueError(f"it claims {argument} bytes where {len(part)} are left")
                    at += argument
                    push(convert(part) if (convert := _STRINGS[opcode]) else part)
                elif opcode in b"qr":  # BINPUT
                    memo[argument] = top = stack[-1]
                    if type(top) is _Unbuilt:
                        top.slot = argument
                elif opcode in b"MJG":  # BININT, BINFLOAT
                    push(argument)
                else:  # BINGET
                    push(memo[argument])
                    self.shares = True
            elif opcode == 0x63:  # GLOBAL
                module, name, _ = data[at : at + 512].split(b"\n", 2)
                at += len(module) + len(name) + 2
                push(_stand_in(module.decode(), name.decode()))
            else:
                self.step(opcode)

    def step(self, opcode: int) -> None:
        stack = self.stack
        if opcode in b"\x85\x87t":  # TUPLE
            stack.append(tuple(self.pop(None if opcode == ord("t") else opcode - 0x84)))
        elif opcode == ord("("):  # MARK
            self.marks.append(len(stack))
        elif opcode in _CONSTANTS:
            stack.append(_CONSTANTS[opcode])
        elif opcode in b"]}":  # EMPTY_LIST, EMPTY_DICT
            stack.append([] if opcode == ord("]") else {})
        elif opcode in b"ae":  # APPEND
            items = self.pop(1 if opcode == ord("a") else None)
            list.extend(stack[-1], items)
        elif opcode in b"su":  # SETITEM
            items = self.pop(2 if opcode == ord("s") else None)
            dict.update(stack[-1], zip(map(_key, items[::2]), items[1::2], strict=True))
        elif opcode == 0x93:  # STACK_GLOBAL
            stack.append(_stand_in(*self.pop(2)))
        elif opcode == ord("R"):  # REDUCE
            stack.append(self.call(*self.pop(2)))
        elif opcode == ord("b"):  # BUILD
            unbuilt, state = self.pop(2)
            stack.append(unbuilt.build(state))
            if unbuilt.slot is not None:
                self.memo[unbuilt.slot] = stack[-1]
        elif opcode in _OBJECT_OPCODES:
            raise NotPlainError("the pickle holds a set or an object, which is not plain data")
        elif opcode != 0x98:  # READONLY_BUFFER changes nothing here
            raise ValueError(f"it has the opcode {opcode:#04x}")

    def call(self, function: Any, arguments: Any) -> Any:
        """Only stand-ins are callable: nothing else that the machine makes is."""
        if function is _bytes and arguments and isinstance(arguments[0], str):
            self.encoded += len(arguments[0])
            if self.encoded > len(self.data):
                raise NotPlainError("the pickle expands past its own size")
        return function(*arguments)

    def pop(self, count: int | None) -> list[Any]:
        """The top `count` items, or those above the last mark."""
        start = self.marks.pop() if count is None else len(self.stack) - count
        if start < 0:
            raise ValueError("its stack runs out")
        items = self.stack[start:]
        del self.stack[start:]
        return items


def _check_expansion(value: Any, budget: int) -> None:
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, list | tuple | dict | bytes | str):
            budget -= len(item)
        budget -= item.nbytes if isinstance(item, np.ndarray) else 0
        if budget < 0:
            raise NotPlainError(f"the pickle is cyclic, or expands to over {_MAX_EXPANSION} times its size")
        if isinstance(item, list | tuple | dict):
            pending.extend([*item, *item.values()] if isinstance(item, dict) else item)


def _key(key: Any) -> Any:
    """Hashing nested tuples can take exponential time or overflow the C stack, so keys are scalars."""
    if not isinstance(key, str | bytes | int | float | np.generic | None):
        raise NotPlainError(f"the pickle has a dict whose key is a {type(key).__name__}")
    return key


def _stand_in(module: Any, name: Any) -> Callable[..., Any]:
    named = ".".join((module, name))
    function = _GLOBALS.get(named.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins"))
    if function is None:
        raise NotPlainError(f"the pickle names {named[:100]!r}, which is not plain data")
    return function
