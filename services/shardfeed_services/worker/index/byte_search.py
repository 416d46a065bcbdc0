"""Finds and copies runs of bytes 16 at a time, for compiled code. Text is mostly long runs between special bytes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numba.extending
from llvmlite import ir

_Function = TypeVar("_Function")
step: Callable[[_Function], _Function] = numba.extending.register_jitable(_nrt=False)
"""For a function that only compiled code calls, and that allocates nothing. Counting references would cost more than
its work. Unlike `njit`, it is not compiled again for each constant that it is passed, nor wrapped for Python."""

_LANES = 16
_VECTOR = ir.VectorType(ir.IntType(8), _LANES)


def _vector_at(context: Any, builder: Any, kind: Any, array: Any, at: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [at]), _VECTOR.as_pointer())


@numba.extending.intrinsic  # type: ignore[untyped-decorator]
def _first_lane(_: Any, data: Any, at: Any, one: Any, other: Any, below: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        found = builder.load(_vector_at(context, builder, data, *arguments[:2]), align=1)
        bits, flags = ir.IntType(_LANES), ir.Constant(ir.VectorType(ir.IntType(1), _LANES), None)
        for test, value in zip(("==", "==", "<"), arguments[2:], strict=True):
            lane = builder.insert_element(_VECTOR(None), builder.trunc(value, ir.IntType(8)), ir.IntType(32)(0))
            wanted = builder.shuffle_vector(lane, lane, ir.VectorType(ir.IntType(32), _LANES)(None))
            flags = builder.or_(flags, builder.icmp_unsigned(test, found, wanted))
        return builder.zext(builder.cttz(builder.bitcast(flags, bits), ir.IntType(1)(0)), ir.IntType(64))

    return numba.int64(data, *[numba.int64] * 4), generate


@numba.extending.intrinsic  # type: ignore[untyped-decorator]
def _copy_lanes(_: Any, data: Any, at: Any, copy: Any, to: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        found = builder.load(_vector_at(context, builder, data, *arguments[:2]), align=1)
        builder.store(found, _vector_at(context, builder, copy, *arguments[2:]), align=1)
        return context.get_dummy_value()

    return numba.void(data, numba.int64, copy, numba.int64), generate


@numba.extending.intrinsic  # type: ignore[untyped-decorator]
def prefetch(_: Any, address: Any) -> Any:
    """Starts to load a line into the processor's cache. Any address is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, number = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(function, [builder.inttoptr(arguments[0], pointer), number(0), number(3), number(1)])
        return context.get_dummy_value()

    return numba.void(numba.intp), generate


@numba.extending.intrinsic  # type: ignore[untyped-decorator]
def pointer_to(_: Any, address: Any) -> Any:
    """The bytes at an address, as `numba.carray` takes them."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return numba.types.CPointer(numba.uint8)(numba.intp), generate


@step
def find(data: Any, at: int, end: int, one: int, other: int, below: int) -> int:
    """The first place from `at` whose byte is `one`, `other` or less than `below`; or else `end`."""
    while at + _LANES <= end:
        lane = _first_lane(data, at, one, other, below)
        if lane < _LANES:
            return at + int(lane)
        at += _LANES
    while at < end and data[at] != one and data[at] != other and data[at] >= below:
        at += 1
    return at


@step
def copy_until(data: Any, at: int, end: int, one: int, below: int, copy: Any, to: int) -> int:
    """Copies up to the first byte that is `one` or less than `below`, and gives the count.

    `copy` must have room for all up to `end`, and what it holds past the count may be overwritten.
    """
    start = at
    while at + _LANES <= end:
        _copy_lanes(data, at, copy, to + at - start)
        lane = _first_lane(data, at, one, one, below)
        if lane < _LANES:
            return at + int(lane) - start
        at += _LANES
    while at < end and data[at] != one and data[at] >= below:
        copy[to + at - start] = data[at]
        at += 1
    return at - start
