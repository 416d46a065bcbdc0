"""NumPy's files: a .npy, whose rows are the samples; a .npz; and a folder of .npy."""

from __future__ import annotations

import math
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from shardfeed.arrays import Array
from shardfeed.errors import DataError, LimitError
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.merging import natural_key
from shardfeed_services.worker.formats.base import Format, Probe
from shardfeed_services.worker.formats.parsing import npy
from shardfeed_services.worker.index.images import is_image_name
from shardfeed_services.worker.index.records import Located, Records
from shardfeed_services.worker.index.writer import MAX_FIELDS, FieldWriter, IndexWriter, OpenFile

_BLOCK_BYTES = 4 << 20
_ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OSError, OverflowError)

Named = dict[str, tuple[OpenFile, npy.Header]]


@dataclass(frozen=True)
class NumpyOptions:
    """`arrays` picks from a .npz or a folder. `each` says what a file of a folder is."""

    arrays: tuple[str, ...] | None = None
    each: Literal["field", "sample"] | None = None


class Numpy(Format[NumpyOptions]):
    """Little-endian arrays in C order are served in place, and take no room in the index."""

    name = "numpy"
    options = NumpyOptions
    priority = -2

    def recognises(self, probe: Probe, options: Mapping[str, Any]) -> bool:
        if probe.is_dir:
            arrays = sum(name.endswith(".npy") for name in probe.names)
            others = sum(is_image_name(name) or name.endswith((".idx", ".npz", ".tar")) for name in probe.names)
            return arrays > others and "length" not in options
        zipped = probe.head.startswith(b"PK\3\4") and b".npy" in probe.head[:512]
        return zipped or probe.head.startswith(npy.MAGIC) or (probe.is_file and probe.path.suffix in (".npy", ".npz"))

    def scan(self, path: Path, options: NumpyOptions, out: IndexWriter) -> None:
        with ExitStack() as files:
            if out.probe(path).is_dir:
                stems = [name.removesuffix(".npy") for name in out.listdir(path) if name.endswith(".npy")]
                stems = _chosen(sorted(stems, key=natural_key), options, path)
                numbered = options.arrays is None and _are_numbered(stems)
                if options.each == "sample" or (numbered and options.each is None):
                    _add_files(path, stems, out)
                    if options.each is None:
                        out.note(f"each file is one sample; to take their rows as samples, register {path / '*.npy'}")
                    return
                opened = {stem: files.enter_context(out.open(path / f"{stem}.npy")) for stem in _few(stems, path)}
                arrays = {stem: (file, npy.read_header(file)) for stem, file in opened.items()}
            else:
                file = files.enter_context(out.open(path))
                if file.stream.read(2) == b"PK":
                    arrays = _members(file, options, files, out)
                else:
                    arrays = {"": (file, npy.read_header(file))}
            _add_rows(arrays, path, out)


def _are_numbered(stems: list[str]) -> bool:
    """The number that all names share, as in cifar10_images and cifar10_labels, counts nothing."""
    numbers = {tuple(re.findall(r"\d+", stem)) for stem in stems}
    return () not in numbers and (len(numbers) > 1 or len(stems) == 1)


def _chosen(names: list[str], options: NumpyOptions, path: str | Path) -> list[str]:
    if options.arrays is None:
        return names
    if unknown := sorted(set(options.arrays) - set(names)):
        raise ValueError(f"{path} has no arrays {unknown}; choose among {names[:20]}")
    return list(options.arrays)


def _few(names: list[str], path: str | Path) -> list[str]:
    if len(names) > MAX_FIELDS:
        raise LimitError(
            f"{path} has {len(names)} arrays, and the limit is {MAX_FIELDS} fields; "
            "pick some with arrays=[...], or for a folder pass each='sample'"
        )
    return names


def _add_files(folder: Path, stems: list[str], out: IndexWriter) -> None:
    """One sample for each file."""
    with Records(out) as records:
        for stem in stems:
            with out.open(f"{folder}/{stem}.npy") as file:
                header = npy.read_header(file)
                if header.in_place:
                    array = pb.Field.ARRAY, header.dtype.name, header.shape
                    records.add({"value": Located(file.number, header.start, header.size, *array)}, f"{stem}.npy")
                else:
                    records.add({"value": npy.numbers(file.read(0, file.size), file.name)}, f"{stem}.npy")
            out.progress(records.count, len(stems))


def _members(file: OpenFile, options: NumpyOptions, files: ExitStack, out: IndexWriter) -> Named:
    """The arrays of a .npz. Compressed ones are unpacked."""
    try:
        archive = files.enter_context(zipfile.ZipFile(file.stream))
    except _ZIP_DAMAGE as error:
        raise DataError(f"{file.name} is truncated or damaged ({error}); copy or save it again") from None
    found = {each.filename.removesuffix(".npy"): each for each in archive.infolist() if each.filename.endswith(".npy")}
    names = _few(_chosen(list(found), options, file.name), file.name)
    out.expect(sum(found[name].file_size for name in names if found[name].compress_type != zipfile.ZIP_STORED))
    arrays = {}
    for name in names:
        member, subject = found[name], f"{file.name}: the array {name!r}"
        if member.compress_type == zipfile.ZIP_STORED:
            # The directory's copy of these lengths can differ.
            lengths = struct.unpack("<HH", file.read(member.header_offset + 26, 4))
            start = member.header_offset + 30 + sum(lengths)
            file.read(start + member.file_size, 0)
            arrays[name] = file, npy.read_header(file, start, member.file_size, subject)
        elif member.compress_type == zipfile.ZIP_DEFLATED:
            copy = files.enter_context(out.unpack(_inflate(archive, member, subject, out)))
            arrays[name] = copy, npy.read_header(copy, name=subject)
        else:
            raise DataError(f"{subject} has compression {member.compress_type}; save it with numpy.savez")
    return arrays


def _inflate(archive: zipfile.ZipFile, member: zipfile.ZipInfo, subject: str, out: IndexWriter) -> Iterator[bytes]:
    try:
        with archive.open(member) as stream:
            while piece := stream.read(_BLOCK_BYTES):
                out.progress(stream.tell(), member.file_size)
                yield piece
    except _ZIP_DAMAGE as error:
        raise DataError(f"{subject} is damaged ({error}); copy or save it again") from None


def _add_rows(arrays: Named, path: Path, out: IndexWriter) -> None:
    """A field for each array, and a sample for each place along their first axis."""
    shapes = {name or "value": header.shape for name, (_, header) in arrays.items()}
    if len({shape[:1] for shape in shapes.values()}) > 1 or () in shapes.values():
        raise DataError(
            f"{path} has no sample axis: expected one first dimension, but the shapes are "
            f"{dict(list(shapes.items())[:20])}; pick the arrays that belong together with arrays=[...]"
        )
    for name, (file, header) in arrays.items():
        if header.shape[0] and not header.size:
            raise DataError(f"{path}: the array {name or 'value'!r} of the shape {header.shape} holds no data")
        if header.size:
            _add_array(name, npy.view(file.map(), header), file.number, header.start, out)


def _add_array(name: str, array: Array, file: int, start: int, out: IndexWriter) -> None:
    """`array` starts at byte `start` of the file. A structured one gives a field for each member."""
    if array.dtype.fields is not None:
        for member in array.dtype.names or ():
            _add_array(
                f"{name}.{member}" if name else member, array[member], file, start + array.dtype.fields[member][1], out
            )
        return
    name = name or "value"
    if array.dtype.kind in "Mm":
        out.note(f"the field {name!r} is served as the int64 behind its {array.dtype}")
        array = array.view(array.dtype.str[0] + "i8")
    if array.dtype.kind in "biufc":
        writer = out.field(pb.Field(name=name, dtype=array.dtype.name, shape=array.shape[1:]))
        if npy.is_served_as_stored(array.dtype) and array[:1].flags.c_contiguous:
            writer.stride(file, start, len(array), step=array.strides[0])
            return
    elif array.ndim == 1 and array.itemsize:
        writer = out.field(pb.Field(name=name, kind=pb.Field.TEXT if array.dtype.kind == "U" else pb.Field.BYTES))
    else:
        raise DataError(
            f"{out.source}: {name!r} is {array.dtype} of the shape {array.shape}; expected one string a row"
        )
    _store(array, writer, out)


def _store(array: Array, writer: FieldWriter, out: IndexWriter) -> None:
    rows = math.ceil(_BLOCK_BYTES / max(array[:1].nbytes, 16))
    for start in range(0, len(array), rows):
        block = array[start : start + rows]
        if block.dtype.kind == "U":
            block = block.astype(block.dtype.newbyteorder("<"))
            if block.view("<u4").max() > 0x10FFFF:
                raise DataError(f"{out.source}: {writer.field.name!r} holds damaged text; copy or save it again")
        writer.store(block if writer.field.kind == pb.Field.ARRAY else block.tolist())
        out.progress(start, len(array))


FORMATS = [Numpy()]
