"""Makes a field of a column, by the column's encoding."""

from __future__ import annotations

import math
import re
import struct
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import accumulate, pairwise

import numpy as np

from shardfeed.arrays import Bools
from shardfeed.errors import DataError
from shardfeed.schema import image_lists
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.formats.mds.shard import Column, Values, numbers_at
from shardfeed_services.worker.formats.parsing.bad_samples import good_runs
from shardfeed_services.worker.index.images import IMAGE_HEAD_BYTES, is_image
from shardfeed_services.worker.index.writer import MAX_DIMENSIONS, FieldWriter, IndexWriter

DTYPES = {
    bits + code: f"{kind}{bits}"
    for bits in (8, 16, 32, 64)
    for code, kind in enumerate(("uint", "int", "float"))
    if (kind, bits) != ("float", 8)
}
"""By the byte that stands for each."""

_ARRAY = re.compile(rf"ndarray(?::({'|'.join(DTYPES.values())})?(?::(\d{{1,10}}(?:, ?\d{{1,10}})*))?)?")
_AS_STORED = {
    "str": (pb.Field.TEXT, ""),
    "str_decimal": (pb.Field.TEXT, ""),
    "json": (pb.Field.TEXT, "JSON"),
    **dict.fromkeys(("jpeg", "png", "pil"), (pb.Field.IMAGE, "")),
}
# By encoding, the unused bytes that come before the number of images.
_IMAGE_LISTS = {"list[jpeg]": 4, "list[png]": 4, "list[pil]": 4, "jpeg_array": 0, "jpegarray": 0}
_DAMAGED = "the sample is damaged: its columns do not add up to its size"


class Encoding(ABC):
    """Writes one column's values to its field."""

    def __init__(self, writer: FieldWriter) -> None:
        self.writer = writer

    @abstractmethod
    def add(self, values: Values) -> None:
        """Appends some samples."""

    def finish(self) -> None:  # noqa: B027
        """Completes the field."""

    def _runs(self, values: Values, *faults: tuple[Bools, str]) -> Iterator[slice]:
        return good_runs(self.writer, [(values.damaged, _DAMAGED), *faults])


def encoding_of(column: Column, dtype: str | None, out: IndexWriter) -> Encoding:
    """Declares a column's field. With a `dtype`, its bytes are a sequence of numbers."""
    name, encoding = column.name, "int64" if column.encoding == "int" else column.encoding

    def array(dtype: str, shape: list[int]) -> FieldWriter:
        if -1 not in shape and math.prod(shape) * np.dtype(dtype).itemsize != column.size:
            raise DataError(f"{out.source} is damaged: {name!r} is {encoding} in {column.size} bytes; copy it again")
        return out.field(pb.Field(name=name, dtype=dtype, shape=shape))

    if dtype:
        if encoding != "bytes":
            raise DataError(f"{out.source}: dtypes names {name!r}, which is {column.encoding}; expected a bytes column")
        return _Sequences(array(dtype, [-1]))
    if encoding in DTYPES.values():
        return _Scalars(array(encoding, []))
    if encoding in ("str_int", "str_float"):
        return _Written(out.field(pb.Field(name=name, dtype=f"{encoding[4:]}64")))
    if match := _ARRAY.fullmatch(encoding):
        if match[1] and match[2]:
            return _InPlace(array(match[1], [int(size) for size in match[2].split(",")]))
        return _Arrays(name, match[1], out)
    if encoding == "bytes":
        return _Bytes(out.field(pb.Field(name=name, kind=pb.Field.BYTES)))
    if encoding in _IMAGE_LISTS:
        return _ImageLists(out.field(pb.Field(name=name, kind=pb.Field.IMAGES)), _IMAGE_LISTS[encoding])
    if encoding in _AS_STORED:
        kind, written_as = _AS_STORED[encoding]
        return _InPlace(out.field(pb.Field(name=name, kind=kind, encoding=written_as)))
    why = "is pickled, and a pickle is never run" if encoding == "pkl" else f"has the encoding {encoding!a}"
    out.note(f"the column {name!r} {why}, so it is served as its bytes")
    return _InPlace(out.field(pb.Field(name=name, kind=pb.Field.BYTES)))


class _InPlace(Encoding):
    def add(self, values: Values, *faults: tuple[Bools, str]) -> None:
        for run in self._runs(values, *faults):
            self.writer.locate(values.file, values.starts[run], values.sizes[run])


class _Sequences(_InPlace):
    def add(self, values: Values, *faults: tuple[Bools, str]) -> None:
        dtype = np.dtype(self.writer.field.dtype)
        super().add(values, (values.sizes % dtype.itemsize != 0, f"its bytes are no whole number of {dtype} values"))


class _Bytes(_InPlace):
    """They are images if most of those looked at are image files."""

    _majority = 0

    def add(self, values: Values, *faults: tuple[Bools, str]) -> None:
        super().add(values)
        for row in np.flatnonzero(values.sizes)[:64]:
            head = values.data[values.starts[row] :][: min(values.sizes[row], IMAGE_HEAD_BYTES)]
            self._majority += 1 if is_image(head.tobytes()) else -1

    def finish(self) -> None:
        if self._majority > 0:
            self.writer.field.kind = pb.Field.IMAGE


class _Scalars(Encoding):
    def add(self, values: Values) -> None:
        numbers = numbers_at(values.data, values.starts, np.dtype(self.writer.field.dtype).newbyteorder("<"))
        for run in self._runs(values):
            self.writer.store(numbers[run])


class _Written(Encoding):
    """Numbers as text."""

    def add(self, values: Values) -> None:
        dtype, data = self.writer.field.dtype, values.data.data
        parse = int if dtype == "int64" else float
        numbers, wrong = np.zeros(len(values.starts), dtype), np.zeros(len(values.starts), bool)
        for row, (start, size) in enumerate(zip(values.starts.tolist(), values.sizes.tolist(), strict=True)):
            try:
                numbers[row] = parse(data[start : start + size])
            except (ValueError, OverflowError):
                wrong[row] = True
        for run in self._runs(values, (wrong, f"it is no number that {dtype} can hold")):
            self.writer.store(numbers[run])


class _ImageLists(Encoding):
    """A value is the number of images and the size of each, as uint32, and then the images."""

    def __init__(self, writer: FieldWriter, unused: int) -> None:
        super().__init__(writer)
        self._unused = unused

    def add(self, values: Values) -> None:
        for run in self._runs(values):
            for start, size in zip(values.starts[run].tolist(), values.sizes[run].tolist(), strict=True):
                value = values.data[start + self._unused : start + size].tobytes()
                count = min(int.from_bytes(value[:4], "little"), len(value) // 4)
                sizes = struct.unpack_from(f"<{count}I", value + bytes(4), 4)
                edges = list(accumulate(sizes, initial=4 + 4 * count))
                if edges[-1] == len(value):
                    self.writer.store_one(image_lists.pack([value[a:b] for a, b in pairwise(edges)]))
                else:
                    self.writer.bad("its images do not add up to its size")


class _Arrays(Encoding):
    """Arrays that give their own shape, and their dtype unless the column does. Most samples decide the field's type.

    A value is the dtype's byte, a byte of 4 x the rank + w, each dimension in 2 ** w bytes, and then the numbers.
    """

    def __init__(self, name: str, dtype: str | None, out: IndexWriter) -> None:
        self._name, self._out = name, out
        self._code = next((code for code, each in DTYPES.items() if each == dtype), 0)
        self._type: tuple[int, int] | None = None

    def add(self, values: Values) -> None:
        data, starts = values.data, values.starts + (not self._code)
        codes = np.full(len(starts), self._code) if self._code else numbers_at(data, values.starts, "u1")
        ranks, widths = np.divmod(numbers_at(data, starts, "u1").astype(np.int64), 4)
        if self._type is None:
            sound = ~values.damaged & np.isin(codes, list(DTYPES)) & (ranks <= MAX_DIMENSIONS)
            self._declare(*divmod(int(np.bincount((codes.astype(np.int64) * 64 + ranks)[sound], None, 1).argmax()), 64))
        assert self._type
        (code, rank), dtype = self._type, np.dtype(self.writer.field.dtype)
        places = starts[:, None] + 1 + (np.arange(rank) << widths[:, None])
        # No dimension needs more than 32 bits, since no shard does.
        masks = (1 << (8 << widths.clip(max=2))) - 1
        shapes = numbers_at(data, places, "<u4") & masks[:, None]
        firsts = starts + 1 + (rank << widths)
        sizes = values.starts + values.sizes - firsts
        other = f"it is not {dtype} in {rank} dimensions, as the column's other arrays are"
        unfit = shapes.prod(axis=1, dtype=np.float64) * dtype.itemsize != sizes
        for run in self._runs(values, ((codes != code) | (ranks != rank), other), (unfit, "its shape is damaged")):
            self.writer.locate(values.file, firsts[run], sizes[run], shapes[run])

    def _declare(self, code: int, rank: int) -> None:
        self._type = code or self._code or min(DTYPES), rank
        self.writer = self._out.field(pb.Field(name=self._name, dtype=DTYPES[self._type[0]], shape=[-1] * rank))
