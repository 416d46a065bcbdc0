"""The header of a .npy file. `numpy.load` is not used: nothing here unpickles, or allocates what a header claims."""

from __future__ import annotations

import ast
import functools
import math
import re
from typing import Any, NamedTuple

import numpy as np

from shardfeed.arrays import Array
from shardfeed.errors import DataError
from shardfeed_services.worker.index.writer import MAX_DIMENSIONS, OpenFile

MAGIC = b"\x93NUMPY"
MAX_HEADER_BYTES = 10_012

# NumPy warns of, or evaluates, some other spellings of a type.
_TYPE = re.compile(r"[<>|=]?(b1|[iufcSUV][0-9]{1,9}|O[48]?|[Mm]8(\[\w+\])?)")
# Python's parser warns of escapes, and of a number that runs into a word.
_NOT_LITERAL = re.compile(r"\\|[(, ][0-9][0-9.]*[a-zA-Z]")


class Header(NamedTuple):
    """What an array is, and where its `size` bytes start."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    fortran: bool
    start: int
    size: int

    @property
    def in_place(self) -> bool:
        """Whether the bytes are numbers in the order in which they are served."""
        return is_served_as_stored(self.dtype) and not self.fortran


def is_served_as_stored(dtype: np.dtype[Any]) -> bool:
    """Whether these are little-endian numbers."""
    return dtype.kind in "biufc" and dtype == dtype.newbyteorder("<")


def read_header(file: OpenFile, offset: int = 0, length: int | None = None, name: str = "") -> Header:
    """The header of the array that takes `length` bytes at `offset`. Its `start` counts from the start of the file."""
    length = file.size if length is None else length
    header = parse_header(file.read(offset, min(length, MAX_HEADER_BYTES)), length, name or file.name)
    return header._replace(start=offset + header.start)


def parse_header(head: bytes, length: int, name: str) -> Header:
    """The header at the start of an array of `length` bytes in all."""
    if len(head) < 12 or not head.startswith(MAGIC) or head[6] not in (1, 2, 3):
        raise DataError(f"{name} is truncated or is no .npy file: it starts with {head[:12]!r}")
    text_start = 10 if head[6] == 1 else 12
    start = text_start + int.from_bytes(head[8:text_start], "little")
    if start > len(head):
        raise DataError(f"{name} is truncated, or its header of {start} bytes is past the limit of {MAX_HEADER_BYTES}")
    try:
        dtype, shape, fortran = _describe(head[text_start:start].decode("utf-8" if head[6] == 3 else "latin-1"))
    except (ValueError, TypeError, LookupError, SyntaxError, RecursionError, MemoryError, OverflowError) as error:
        raise DataError(f"{name} has a damaged .npy header ({error}); copy or save it again") from None
    if dtype.hasobject:
        raise DataError(
            f"{name} holds Python objects, which only running a pickle could read; "
            "save numbers or text, with ragged rows as one file each or as Arrow"
        )
    size = math.prod(shape) * dtype.itemsize
    if start + size != length:
        raise DataError(
            f"{name} is truncated or damaged: it has {length} bytes, but {dtype} of the shape {shape} takes "
            f"{start + size}; copy or save it again"
        )
    return Header(dtype, shape, fortran and sum(each > 1 for each in shape) > 1, start, size)


def view(data: bytes | Array, header: Header) -> Array:
    """The array within the bytes of its file."""
    return np.ndarray(header.shape, header.dtype, data, header.start, order="F" if header.fortran else "C")


def numbers(data: bytes, name: str) -> Array:
    """The array in a whole .npy file, little-endian. It must hold numbers."""
    header = parse_header(data[:MAX_HEADER_BYTES], len(data), name)
    if header.dtype.kind not in "biufc":
        raise DataError(f"{name} holds {header.dtype}, expected numbers")
    return view(data, header).astype(header.dtype.newbyteorder("<"))


@functools.lru_cache(1024)
def _describe(text: str) -> tuple[np.dtype[Any], tuple[int, ...], bool]:
    text = re.sub(r"(?<=[0-9])L(?=[,)])", "", text)  # Python 2's long integers
    if _NOT_LITERAL.search(text):
        raise ValueError("it is not a plain dict")
    header = ast.literal_eval(text)
    shape = tuple(header["shape"])
    if len(shape) > MAX_DIMENSIONS or not all(type(each) is int and each >= 0 for each in shape):
        raise ValueError(f"the shape is {shape}")
    if math.prod(each or 1 for each in shape) >= 2**48:
        raise ValueError(f"the shape is {shape}")
    _check_type(header["descr"])
    return np.lib.format.descr_to_dtype(header["descr"]), shape, bool(header["fortran_order"])


def _check_type(description: Any) -> None:
    if isinstance(description, list):
        for member in description:
            _check_type(member[1])
    elif not _TYPE.fullmatch(description):
        raise ValueError(f"the type is {description!r}")
