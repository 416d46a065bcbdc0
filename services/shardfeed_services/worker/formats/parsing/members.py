"""Makes fields of small files by their extensions: a tar's members, or the files beside an image."""

from __future__ import annotations

import codecs
import io
import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import chain
from typing import Any, Protocol

import numpy as np

from shardfeed.arrays import Ints
from shardfeed.errors import DataError, LimitError
from shardfeed.schema.image_names import IMAGE_EXTENSIONS
from shardfeed.schema.nulls import NULL
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.formats.parsing import npy
from shardfeed_services.worker.formats.parsing.bad_samples import good_runs
from shardfeed_services.worker.formats.parsing.compression import inflate
from shardfeed_services.worker.formats.parsing.plain_data import unpack_msgpack, unpickle
from shardfeed_services.worker.index.images import IMAGE_HEAD_BYTES, is_image
from shardfeed_services.worker.index.records import Bad, Located, Records
from shardfeed_services.worker.index.writer import MAX_FIELDS, FieldWriter, IndexWriter

MAX_DECODED_BYTES = 256 << 20
"""Of one member that is inflated or parsed during the scan."""

Place = tuple[int, int, int]
"""A file's number, an offset and a size."""
Sample = dict[str, Place]
"""By field."""
MISSING: Place = (0, -1, 0)
REPEATED: Place = (0, -2, 0)

_SMALL_BYTES = 512
_TWICE = "the sample has several such members"
_INTEGERS = ("cls", "cls2", "index", "inx", "id")
_TEXTS = ("txt", "text", "transcript", "json", "jsn")
_PARSERS: dict[str, Callable[[bytes], Any]] = {
    **dict.fromkeys(("json", "jsn"), json.loads),
    **dict.fromkeys(("mp", "msg", "msgpack"), unpack_msgpack),
    **dict.fromkeys(("pkl", "pickle", "pyd"), unpickle),
}
_BOM = codecs.BOM_UTF8
_INTEGER = re.compile(rb"\s*[+-]?[0-9]{1,18}\s*")


class Reader(Protocol):
    """Where the members lie."""

    def read(self, file: int, offset: int, size: int) -> bytes:
        """One member, or its start."""

    def read_small(self, places: Ints) -> list[bytes]:
        """Many members of a few hundred bytes at most, given as rows of `Place`."""


def check_parse(names: Sequence[str]) -> None:
    """Raises unless each name is that of a member that can be parsed."""
    if wrong := [name for name in names if _extension(name) not in _PARSERS]:
        raise ValueError(f"parse has {wrong}; expected fields that end in one of {', '.join(_PARSERS)}")


def turn_upright(out: IndexWriter) -> None:
    """Applies the option `upright` to every field of images."""
    for writer in out.fields.values():
        writer.field.upright = writer.field.kind == pb.Field.IMAGE


def columns_of(samples: Sequence[Sample]) -> dict[str, Ints]:
    """What `Members.add` takes."""
    names = dict.fromkeys(chain.from_iterable(samples))
    if len(names) > MAX_FIELDS:
        raise LimitError(f"the samples have more than the limit of {MAX_FIELDS} fields, such as {[*names][:5]}")
    places = ((name, chain.from_iterable([sample.get(name, MISSING) for sample in samples])) for name in names)
    return {name: np.fromiter(each, np.int64, 3 * len(samples)).reshape(-1, 3) for name, each in places}


def is_typed(name: str) -> bool:
    """Whether a member's name says that it holds text, a number, an array or a structure."""
    return _extension(name) in (*_INTEGERS, *_TEXTS, *_PARSERS, "npy")


def _extension(name: str) -> str:
    return name.removesuffix(".gz").rpartition(".")[2]


class Members:
    """Fields whose extension settles their type are written a block at a time; the others go through `Records`.

    `rename` gave the fields their names. A sample that lacks a field is bad in it, or null if the field is `optional`.
    """

    def __init__(
        self,
        reader: Reader,
        out: IndexWriter,
        parse: Collection[str],
        rename: Mapping[str, str],
        optional: Collection[str] = (),
        texts: Collection[str] = (),
    ) -> None:
        self._reader, self._out, self._parse, self._optional = reader, out, parse, optional
        self._texts = {*_TEXTS, *texts}
        self._stored_as = {name: extension for extension, name in rename.items()}
        self._plain: dict[str, FieldWriter] = {}
        self._decoded: set[str] = set()
        self._records = Records(out)
        self._count = 0

    def add(self, columns: Mapping[str, Ints], count: int) -> None:
        """Appends `count` samples. A field's column has a `Place` for each; one that all of them lack needs none."""
        for name, places in columns.items():
            if name not in self._plain and name not in self._decoded:
                self._declare(name, places[(places[:, 1] != MISSING[1]).argmax()].tolist())
        for name, writer in self._plain.items():
            self._add_plain(writer, columns[name] if name in columns else np.tile(MISSING, (count, 1)))
        decoded = {name: list(map(tuple, places.tolist())) for name, places in columns.items() if name in self._decoded}
        self._records.count = self._count
        for row in range(count if decoded else 0):
            self._records.add({name: self._decode(name, at[row]) for name, at in decoded.items() if at[row] != MISSING})
        self._records.count = self._count = self._count + count

    def close(self) -> None:
        """Completes the fields."""
        self._records.close()

    def _absence(self, name: str) -> str:
        return NULL if name in self._optional else "the sample has no such member"

    def _declare(self, name: str, first: Place) -> None:
        stored = self._stored_as.get(name, name)
        extension = _extension(stored)
        if stored.endswith(".gz") or extension == "npy" or stored in self._parse:
            self._decoded.add(name)
            return
        if extension in _INTEGERS:
            declared = pb.Field(name=name, dtype="int64")
        elif extension in self._texts:
            declared = pb.Field(name=name, kind=pb.Field.TEXT)
        elif extension in IMAGE_EXTENSIONS or is_image(self._read(first, IMAGE_HEAD_BYTES)):
            declared = pb.Field(name=name, kind=pb.Field.IMAGE)
        else:
            declared = pb.Field(name=name, kind=pb.Field.BYTES)
            advice = f"; parse=[{stored!r}] makes fields of its items" if extension in _PARSERS else ""
            self._out.note(f"the field {name!r} is served as bytes{advice}")
        self._plain[name] = self._out.field(declared)
        self._plain[name].bad(self._absence(name), self._count)

    def _add_plain(self, writer: FieldWriter, places: Ints) -> None:
        files, offsets, sizes = places.T
        faults = [(offsets == MISSING[1], self._absence(writer.field.name)), (offsets == REPEATED[1], _TWICE)]
        if writer.field.kind == pb.Field.ARRAY:
            texts = self._small(places, 64)
            known = {text: _integer(text.removeprefix(_BOM)) for text in set(texts)}
            numbers = [known[text] for text in texts]
            faults.append((np.array([each is None for each in numbers]), "it is not a whole number"))
            for run in good_runs(writer, faults):
                writer.store(numbers[run])
            return
        if writer.field.kind == pb.Field.TEXT:
            starts = np.array([0 if it.isascii() else _text_start(it) for it in self._small(places, _SMALL_BYTES)])
            for row in np.flatnonzero(sizes > _SMALL_BYTES):
                starts[row] = _text_start(self._read(places[row].tolist()))
            faults.append((starts < 0, "it is not UTF-8"))
            offsets, sizes = offsets + starts, sizes - starts
        for run in good_runs(writer, faults):
            writer.locate(files[run], offsets[run], sizes[run])

    def _small(self, places: Ints, limit: int) -> list[bytes]:
        """Each member, or nothing for one that is larger."""
        places = places.copy()
        places[places[:, 2] > limit, 2] = 0
        return self._reader.read_small(np.maximum(places, [-(2**62), 0, 0]))

    def _decode(self, name: str, place: Place) -> Any:
        if place == REPEATED:
            return Bad(_TWICE)
        file, offset, size = place
        stored = self._stored_as.get(name, name)
        extension = _extension(stored)
        try:
            if stored.endswith(".gz"):
                data = self._inflate(place)
            elif extension == "npy":
                header = npy.parse_header(self._read(place, npy.MAX_HEADER_BYTES), size, "the member")
                if header.in_place:
                    array = pb.Field.ARRAY, header.dtype.name, header.shape
                    return Located(file, offset + header.start, header.size, *array)
                data = self._read(place)
            else:
                data = self._read(place)
            if stored in self._parse:
                return _PARSERS[extension](data)
            if extension == "npy":
                return npy.numbers(data, "the member")
            if extension in _INTEGERS:
                return int(data.removeprefix(_BOM))
            return data.decode("utf-8-sig") if extension in self._texts else data
        except (DataError, ValueError, RecursionError) as error:
            return Bad(str(error))

    def _inflate(self, place: Place) -> bytes:
        data = bytearray()
        for piece in inflate(io.BytesIO(self._read(place)).read, "the member"):
            data += piece
            self._check(len(data))
        return bytes(data)

    def _read(self, place: Place, limit: int | None = None) -> bytes:
        file, offset, size = place
        self._check(size := min(size, limit or size))
        return self._reader.read(file, offset, size) if size else b""

    def _check(self, size: int) -> None:
        if size > MAX_DECODED_BYTES:
            raise LimitError(
                f"{self._out.source} has a member that decodes to {size} bytes or more, and the limit is "
                f"{MAX_DECODED_BYTES}; store it uncompressed, under an extension that is served as bytes"
            )


def _integer(text: bytes) -> int | None:
    return int(text) if _INTEGER.fullmatch(text) else None


def _text_start(data: bytes) -> int:
    """Past any byte-order mark; -1 if it is not UTF-8."""
    try:
        data.decode()
    except UnicodeDecodeError:
        return -1
    return len(_BOM) * data.startswith(_BOM)
