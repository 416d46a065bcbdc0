"""WebDataset: a tar in which neighbouring files with one name, and different extensions, make a sample."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from shardfeed.errors import DataError, LimitError
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.formats.base import Format, Probe
from shardfeed_services.worker.formats.parsing import npy, tar
from shardfeed_services.worker.formats.parsing.bad_samples import good_runs
from shardfeed_services.worker.formats.parsing.compression import inflate, inflated_head, unpack
from shardfeed_services.worker.formats.parsing.plain_data import unpack_msgpack, unpickle
from shardfeed_services.worker.index.images import IMAGE_EXTENSIONS, IMAGE_HEAD_BYTES, is_image
from shardfeed_services.worker.index.records import Bad, Located, Records
from shardfeed_services.worker.index.writer import FieldWriter, IndexWriter, OpenFile

MAX_DECODED_BYTES = 256 << 20
"""Of one member that is inflated or parsed during the scan."""

_BLOCK_SAMPLES = 4096
_BUFFER_BYTES = 32 << 10
_INTEGERS = ("cls", "cls2", "index", "inx", "id")
_TEXTS = ("txt", "text", "transcript", "json", "jsn")
_PARSERS: dict[str, Callable[[bytes], Any]] = {
    **dict.fromkeys(("json", "jsn"), json.loads),
    **dict.fromkeys(("mp", "msg", "msgpack"), unpack_msgpack),
    **dict.fromkeys(("pkl", "pickle", "pyd"), unpickle),
}
_PAPERS = (b"README", b"LICENSE")
_METADATA = re.compile(rb"__[^/]*__($|/)")
_INTEGER = re.compile(rb"\s*[+-]?[0-9]{1,18}\s*")

Sample = dict[str, tuple[int, int]]
"""The offset and size of each of its members, by field."""


@dataclass(frozen=True)
class WebDatasetOptions:
    """`rename` maps extensions to field names. The members in `parse` are split into a field for each item."""

    rename: dict[str, str] = field(default_factory=dict)
    parse: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if wrong := [name for name in self.parse if _extension(name) not in _PARSERS]:
            raise ValueError(f"parse has {wrong}; expected fields that end in one of {', '.join(_PARSERS)}")


class WebDataset(Format[WebDatasetOptions]):
    """One source for each shard. Member names are only keys: no path is ever made from one."""

    name = "webdataset"
    options = WebDatasetOptions

    def recognises(self, probe: Probe, options: Mapping[str, Any]) -> bool:
        named = probe.is_file and probe.path.name.endswith((".tar", ".tgz", ".tar.gz"))
        return named or tar.is_header(probe.head[: tar.BLOCK]) or tar.is_header(inflated_head(probe.head))

    def scan(self, path: Path, options: WebDatasetOptions, out: IndexWriter) -> None:
        with out.open(path) as file:
            if file.stream.read(2) == b"\x1f\x8b":
                with unpack(file, out) as copy:
                    _scan(copy, options, out)
            else:
                _scan(file, options, out)


def _scan(file: OpenFile, options: WebDatasetOptions, out: IndexWriter) -> None:
    with file.new_stream(_BUFFER_BYTES) as stream:
        _add_samples(_samples(file, stream, options.rename, out), file, stream, options, out)
        if all(writer.bad_count for writer in out.fields.values()):  # as in a tar that was not sorted by name
            out.restart()
            _add_samples(_regrouped(_samples(file, stream, options.rename, out)), file, stream, options, out)


def _add_samples(
    samples: Iterator[tuple[bytes, Sample]],
    file: OpenFile,
    stream: BinaryIO,
    options: WebDatasetOptions,
    out: IndexWriter,
) -> None:
    shard = _Shard(file.number, stream, options, out)
    with Records(out) as records:
        while block := list(islice(samples, _BLOCK_SAMPLES)):
            out.progress(stream.tell(), file.size)
            out.keys([key for key, _ in block])
            shard.add([sample for _, sample in block], records)


def _samples(
    file: OpenFile, stream: BinaryIO, rename: dict[str, str], out: IndexWriter
) -> Iterator[tuple[bytes, Sample]]:
    key = b""
    sample: Sample = {}
    for path, offset, size in tar.members(stream, file.size, file.name):
        base = path.rfind(b"/") + 1
        dot = path.find(b".", base)
        if dot <= base or (path.startswith(b"__") and _METADATA.match(path)):
            continue
        if size == tar.LINK:
            out.note("links are left out; to keep them, write the tar with --dereference --hard-dereference")
            continue
        if path[base:dot] in _PAPERS:
            out.note(f"{path[base:].decode(errors='backslashreplace')} is no sample, and is left out")
            continue
        if path[:dot] != key:
            if sample:
                yield key, sample
            key, sample = path[:dot], {}
        name = path[dot + 1 :].decode(errors="backslashreplace").lower()
        if (name := rename.get(name, name)) in sample:
            raise DataError(f"{file.name}: the sample {key!r} has the field {name!r} twice; remove one of the members")
        sample[name] = offset, size
    if sample:
        yield key, sample


def _regrouped(parts: Iterator[tuple[bytes, Sample]]) -> Iterator[tuple[bytes, Sample]]:
    """Joins the members of one name wherever they lie. One that repeats a field starts another sample."""
    samples: list[tuple[bytes, Sample]] = []
    latest: dict[bytes, Sample] = {}
    for key, part in parts:
        if key in latest and latest[key].keys().isdisjoint(part):
            latest[key].update(part)
        else:
            latest[key] = part
            samples.append((key, part))
    return iter(samples)


def _extension(name: str) -> str:
    return name.removesuffix(".gz").rpartition(".")[2]


class _Shard:
    """Fields whose extension settles their type are written a block at a time; the others go through `Records`."""

    def __init__(self, number: int, stream: BinaryIO, options: WebDatasetOptions, out: IndexWriter) -> None:
        self._number, self._stream, self._options, self._out = number, stream, options, out
        self._stored_as = {name: extension for extension, name in options.rename.items()}
        self._plain: dict[str, FieldWriter] = {}
        self._decoded: set[str] = set()

    def add(self, samples: list[Sample], records: Records) -> None:
        for sample in samples:
            for name in sample:
                if name not in self._plain and name not in self._decoded:
                    self._declare(name, sample[name], records.count)
        for name, writer in self._plain.items():
            self._add_plain(writer, [sample.get(name, (-1, 0)) for sample in samples])
        for sample in samples:
            records.add({name: self._decode(name, *at) for name, at in sample.items() if name in self._decoded})

    def _declare(self, name: str, first: tuple[int, int], earlier: int) -> None:
        stored = self._stored_as.get(name, name)
        extension = _extension(stored)
        if stored.endswith(".gz") or extension == "npy" or stored in self._options.parse:
            self._decoded.add(name)
            return
        if extension in _INTEGERS:
            declared = pb.Field(name=name, dtype="int64")
        elif extension in _TEXTS:
            declared = pb.Field(name=name, kind=pb.Field.TEXT)
        elif extension in IMAGE_EXTENSIONS or is_image(self._read(first[0], min(first[1], IMAGE_HEAD_BYTES))):
            declared = pb.Field(name=name, kind=pb.Field.IMAGE)
        else:
            declared = pb.Field(name=name, kind=pb.Field.BYTES)
            advice = f"; parse=[{stored!r}] makes fields of its items" if extension in _PARSERS else ""
            self._out.note(f"the field {name!r} is served as bytes{advice}")
        self._plain[name] = self._out.field(declared)
        self._plain[name].bad("the sample has no such member", earlier)

    def _add_plain(self, writer: FieldWriter, places: list[tuple[int, int]]) -> None:
        offsets, sizes = np.array(places, np.int64).T
        faults = [(offsets < 0, "the sample has no such member")]
        if writer.field.kind == pb.Field.ARRAY:
            texts = [self._read(offset, size) if 0 < size <= 64 else b"" for offset, size in places]
            numbers = [int(text) if _INTEGER.fullmatch(text) else None for text in texts]
            faults.append((np.array([each is None for each in numbers]), "it is not a whole number"))
            for run in good_runs(writer, faults):
                writer.store(numbers[run])
            return
        if writer.field.kind == pb.Field.TEXT:
            faults.append((np.array([not self._is_text(*place) for place in places]), "it is not UTF-8"))
        for run in good_runs(writer, faults):
            writer.locate(self._number, offsets[run], sizes[run])

    def _is_text(self, offset: int, size: int) -> bool:
        try:
            self._read(max(offset, 0), size).decode()
        except UnicodeDecodeError:
            return False
        return True

    def _decode(self, name: str, offset: int, size: int) -> Any:
        stored = self._stored_as.get(name, name)
        extension = _extension(stored)
        try:
            if stored.endswith(".gz"):
                data = self._inflate(offset, size)
            elif extension == "npy":
                header = npy.parse_header(self._read(offset, min(size, npy.MAX_HEADER_BYTES)), size, "the member")
                if header.in_place:
                    array = pb.Field.ARRAY, header.dtype.name, header.shape
                    return Located(self._number, offset + header.start, header.size, *array)
                data = self._read(offset, size)
            else:
                data = self._read(offset, size)
            if stored in self._options.parse:
                return _PARSERS[extension](data)
            if extension == "npy":
                return npy.numbers(data, "the member")
            return int(data) if extension in _INTEGERS else data.decode() if extension in _TEXTS else data
        except (DataError, ValueError, RecursionError) as error:
            return Bad(str(error))

    def _inflate(self, offset: int, size: int) -> bytes:
        data = bytearray()
        for piece in inflate(io.BytesIO(self._read(offset, size)).read, "the member"):
            data += piece
            self._check(len(data))
        return bytes(data)

    def _read(self, offset: int, size: int) -> bytes:
        self._check(size)
        self._stream.seek(offset)
        return self._stream.read(size)

    def _check(self, size: int) -> None:
        if size > MAX_DECODED_BYTES:
            raise LimitError(
                f"{self._out.source} has a member that decodes to {size} bytes or more, and the limit is "
                f"{MAX_DECODED_BYTES}; store it uncompressed, under an extension that is served as bytes"
            )


FORMATS = [WebDataset()]
