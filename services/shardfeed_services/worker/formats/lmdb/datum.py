"""Caffe's Datum: raw pixels, an image file or floats, and a label.

Records whose fields come in order, as every protobuf library writes them, are parsed many at a time from their first
and last bytes. Any other record is parsed alone.
"""

from __future__ import annotations

from collections import Counter

import numpy as np

from shardfeed.arrays import Array, Bools, Ints
from shardfeed.errors import DataError
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.formats.lmdb.cursors import Cursors
from shardfeed_services.worker.formats.lmdb.options import LmdbOptions
from shardfeed_services.worker.formats.lmdb.table import RecordTable
from shardfeed_services.worker.formats.lmdb.windows import blocks, read_windows, runs
from shardfeed_services.worker.formats.parsing import protowire
from shardfeed_services.worker.formats.parsing.protowire import DELIMITED, FIXED32, VARINT
from shardfeed_services.worker.index.images import IMAGE_HEAD_BYTES, is_image
from shardfeed_services.worker.index.writer import FieldWriter, IndexWriter

_CHANNELS, _HEIGHT, _WIDTH, _DATA, _LABEL, _FLOATS, _ENCODED = range(1, 8)
_WIRE_KINDS = {_DATA: (DELIMITED,), _FLOATS: (DELIMITED, FIXED32)}  # the others are varints
_FLOAT_TAG = _FLOATS << 3 | FIXED32

# What a record holds. Unpacked floats each follow a tag, so they cannot be served in place.
_BROKEN, _MISFIT, _RAW, _FILE, _PACKED, _UNPACKED = range(6)
_FORMS = {_RAW: "raw pixels", _FILE: "an image file", _PACKED: "floats", _UNPACKED: "floats"}
_PNM_MAGIC = {1: b"P5", 3: b"P6"}  # by the number of channels
_MIXED = "raw and encoded Datums are mixed, so the raw ones are copied and served as image files too"
_ORDER_UNKNOWN = '; files decode to RGB, so if Caffe\'s tools wrote the raw ones, pass channels="bgr"'
_PARSED = np.dtype(
    [
        *[("form", "i1"), ("offset", "i8"), ("size", "i8"), ("dims", "i8", 3)],
        *[("label", "i8"), ("labelled", "?"), ("encoded", "?")],
    ]
)


def fits(value: bytes) -> bool:
    """Whether this is a Datum. Much else parses as one, so it must have a Datum's fields and no others."""
    try:
        found = _fields(value)
    except DataError:
        return False
    if _DATA in found and is_image(value[found[_DATA].start :][:IMAGE_HEAD_BYTES]):
        return True
    described = {_CHANNELS, _HEIGHT, _WIDTH} <= found.keys() or _ENCODED in found
    return described and max(found) <= _ENCODED and bool({_DATA, _FLOATS} & found.keys())


def is_annotated(value: bytes) -> bool:
    """Whether this is SSD's AnnotatedDatum, whose first field is a Datum."""
    try:
        first = next(protowire.entries(value), None)
    except DataError:
        return False
    return first is not None and (first.number, first.kind) == (1, DELIMITED) and fits(value[first.start : first.end])


def scan(table: RecordTable, options: LmdbOptions, out: IndexWriter) -> None:
    """`image` has the form that most records have, and `label` is there if any record has one.

    Raw pixels and image files may be mixed: Caffe decides record by record. All are then served as image files.
    """
    dtype = np.dtype(options.dtype or "uint8")
    examples = table.examples()
    parsed = _parse(examples, dtype)
    forms = Counter(_FORMS[form] for form in parsed["form"] if form in _FORMS)
    if not forms or dtype != dtype.newbyteorder("<"):
        raise DataError(
            f"{table.file.name}: the key {examples.key(0)!r} cannot be read as little-endian {dtype.name}: "
            f'{_cause(parsed[0], "")}; give layout="datum" and the dtype= of its data, or layout="plain" for bytes'
        )
    if not _scan_as(forms.most_common(1)[0][0], table, options, dtype, out):
        out.restart()
        _scan_as(_FORMS[_FILE], table, options, dtype, out)


def _scan_as(
    form: str, table: RecordTable, options: LmdbOptions, dtype: np.dtype[np.generic], out: IndexWriter
) -> bool:
    """False at the first image file among raw pixels that could be image files too."""
    field = pb.Field(name="image", dtype="float32" if form == "floats" else dtype.name, shape=[-1] * 3)
    image = out.field(pb.Field(name="image", kind=pb.Field.IMAGE) if form == _FORMS[_FILE] else field)
    wanted = [code for code, name in _FORMS.items() if name == form]
    labels = []
    for block in table.blocks(out.progress):
        parsed = _parse(block, dtype)
        if options.channels_last:
            parsed["dims"] = np.roll(parsed["dims"], -1, axis=1)
        channels = parsed["dims"][:, 2 if options.channels_last else 0]
        pictures = (parsed["form"] == _RAW) & np.isin(channels, list(_PNM_MAGIC)) & (dtype == np.uint8)
        if form == _FORMS[_RAW] and pictures.any() and (parsed["form"] == _FILE).any():
            return False
        for run in runs(parsed["form"]):
            if parsed["form"][run.start] in wanted:
                _write_images(block, parsed[run], image)
                continue
            for record, is_picture in zip(parsed[run], pictures[run], strict=True):
                if is_picture and form == _FORMS[_FILE]:
                    image.store_one(_as_file(block, record, options))
                    out.note(_MIXED + _ORDER_UNKNOWN * (options.channels != "bgr"))
                else:
                    image.bad(_cause(record, form))
        labels.append((parsed["label"].astype(np.int32), parsed["labelled"].copy(), parsed["form"] == _BROKEN))
    _write_labels(*map(np.concatenate, zip(*labels, strict=True)), out=out)
    return True


def _as_file(table: RecordTable, record: Array, options: LmdbOptions) -> bytes:
    """Raw pixels as a PGM or PPM file, which is those pixels after a header."""
    flat = np.frombuffer(table.file.read(int(record["offset"]), int(record["size"])), np.uint8)
    pixels: Array = flat.reshape(record["dims"]).transpose((0, 1, 2) if options.channels_last else (1, 2, 0))
    height, width, channels = pixels.shape
    ordered = pixels[:, :, ::-1] if options.channels == "bgr" else pixels
    return b"%s %d %d 255\n" % (_PNM_MAGIC[channels], width, height) + ordered.tobytes()


def _write_images(table: RecordTable, parsed: Array, image: FieldWriter) -> None:
    form = parsed["form"][0]
    if form != _UNPACKED:
        image.locate(table.file.number, parsed["offset"], parsed["size"], None if form == _FILE else parsed["dims"])
        return
    for equal in (parsed[run] for run in runs(parsed["size"])):
        size = int(equal["size"][0])
        for block in (equal[rows] for rows in blocks(len(equal), size)):
            tagged = read_windows(table.file, block["offset"], size).reshape(len(block), -1, 5)
            sound = (tagged[:, :, 0] == _FLOAT_TAG).all(axis=1)
            for run in runs(sound):
                if sound[run.start]:
                    image.store(tagged[run, :, 1:].tobytes(), shapes=block["dims"][run])
                else:
                    image.bad("its float_data is damaged", run.stop - run.start)


def _write_labels(labels: Array, labelled: Bools, broken: Bools, *, out: IndexWriter) -> None:
    """A writer built on proto3 leaves out every label of 0. If one is written anywhere, the rest are truly missing."""
    if not labelled.any():
        return
    writer = out.field(pb.Field(name="label", dtype="int64"))
    known = labelled if (labelled & (labels == 0)).any() else ~broken
    if (known & ~labelled).any():
        out.note("no Datum has the label 0 and some have none, so those are read as 0, as Caffe reads them")
    for run in runs(known):
        if known[run.start]:
            writer.store(labels[run])
        else:
            writer.bad("its Datum has no label", run.stop - run.start)


def _cause(record: Array, expected: str) -> str:
    if record["form"] == _BROKEN:
        return "its value is not a Datum"
    if record["form"] == _MISFIT:
        return f"its Datum is {' x '.join(map(str, record['dims']))}, but has {record['size']} bytes of data"
    return f"its Datum holds {_FORMS[int(record['form'])]}" + f", where the others hold {expected}" * bool(expected)


def _parse(table: RecordTable, dtype: np.dtype[np.generic]) -> Array:
    parsed = np.zeros(len(table), _PARSED)
    for row in np.flatnonzero(~_parse_in_order(table, parsed)).tolist():
        parsed[row] = _parse_alone(table.value(row), table["offset"][row])
    forms, sizes = parsed["form"], parsed["size"]
    count = parsed["dims"].clip(0).prod(axis=1, dtype=np.float64)
    width = np.select([forms == _PACKED, forms == _UNPACKED], [4, 5], dtype.itemsize)
    has_data = (forms == _RAW) & (sizes > 0)
    forms[(forms != _BROKEN) & ((sizes != count * width) | (sizes == 0))] = _MISFIT
    forms[has_data & parsed["encoded"]] = _FILE
    unflagged = np.flatnonzero(has_data & (forms == _MISFIT))
    heads = read_windows(table.file, parsed["offset"][unflagged], IMAGE_HEAD_BYTES)
    forms[unflagged[[is_image(head.tobytes()) for head in heads]]] = _FILE
    return parsed


def _parse_in_order(table: RecordTable, parsed: Array) -> Bools:
    """Fills `parsed`, and says for which rows it holds."""
    cursors = Cursors(table)
    dims = [cursors.field(number)[0] for number in (_CHANNELS, _HEIGHT, _WIDTH)]
    parsed["dims"] = np.stack(dims, axis=1)
    offsets, sizes = cursors.skip_delimited(_DATA)
    parsed["label"], parsed["labelled"] = cursors.field(_LABEL)
    packed_offsets, packed_sizes = cursors.skip_delimited(_FLOATS)
    unpacked = cursors.next_is(_FLOAT_TAG) & (sizes == 0) & (packed_sizes == 0)
    unpacked_offsets, unpacked_sizes = cursors.skip(np.where(unpacked, 5 * dims[0] * dims[1] * dims[2], 0))
    parsed["encoded"] = cursors.field(_ENCODED)[0] != 0
    cases = [sizes > 0, unpacked]
    parsed["form"] = np.select(cases, [_RAW, _UNPACKED], _PACKED)
    parsed["offset"] = np.select(cases, [offsets, unpacked_offsets], packed_offsets)
    parsed["size"] = np.select(cases, [sizes, unpacked_sizes], packed_sizes)
    return cursors.at_end()


def _parse_alone(value: bytes, offset: int) -> tuple[int, int, int, Ints, int, bool, bool]:
    try:
        found = _fields(value)
    except DataError:
        return _BROKEN, 0, 0, np.zeros(3, np.int64), 0, False, False
    numbers = {number: entry.value for number, entry in found.items()}
    form, start, end = _MISFIT, 0, 0
    if numbers.get(_DATA):
        form, start, end = _RAW, found[_DATA].start, found[_DATA].end
    elif floats := found.get(_FLOATS):
        form, start, end = _PACKED if floats.kind == DELIMITED else _UNPACKED, floats.start, floats.end
    dims = np.array([numbers.get(number, 0) for number in (_CHANNELS, _HEIGHT, _WIDTH)])
    return form, offset + start, end - start, dims, numbers.get(_LABEL, 0), _LABEL in found, bool(numbers.get(_ENCODED))


def _fields(value: bytes) -> dict[int, protowire.WireField]:
    """Each field's last entry. A run of unpacked floats, with their tags, counts as one."""
    found, start = {}, 0
    while entry := next(protowire.entries(value, start), None):
        if entry.number <= _ENCODED and entry.kind not in _WIRE_KINDS.get(entry.number, (VARINT,)):
            raise DataError("not a Datum")
        if (entry.number, entry.kind) == (_FLOATS, FIXED32):
            if _FLOATS in found:
                raise DataError("not a Datum: its floats are scattered")
            tags = value[start : len(value) - 4 : 5]
            entry = entry._replace(start=start, end=start + 5 * max(1, len(tags) - len(tags.lstrip(b"\x35"))))
        found[entry.number], start = entry, entry.end
    return found
