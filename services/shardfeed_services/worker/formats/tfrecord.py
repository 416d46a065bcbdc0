"""TFRecord: records framed by their length and two checksums. They hold Examples, or any bytes."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from shardfeed.arrays import Bools, Ints
from shardfeed.errors import DataError, LimitError
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.formats.base import Format, Probe
from shardfeed_services.worker.formats.parsing.bad_samples import good_runs
from shardfeed_services.worker.formats.parsing.compression import inflated_head, unpack
from shardfeed_services.worker.formats.parsing.tf_example import BYTES, FLOATS, Examples, Feature
from shardfeed_services.worker.index.images import IMAGE_HEAD_BYTES, is_image
from shardfeed_services.worker.index.writer import MAX_FIELDS, FieldWriter, IndexWriter, OpenFile

MAX_RECORD_BYTES = 1 << 30

_BLOCK_BYTES = 4 << 20
_HEADER = struct.Struct("<QI")
_CHECKSUM = struct.Struct("<I")
_ABSENT = "the record has no such feature"
_DAMAGED = "the record's checksum is wrong"


@dataclass(frozen=True)
class TFRecordOptions:
    """`raw` serves each record as bytes. The features in `lists` stay lists even if each record has one value."""

    raw: bool = False
    lists: tuple[str, ...] = ()


class _RecordBlock(NamedTuple):
    """Whole records. `starts` and `ends` place their payloads in `data`, which lies at `offset` in the file."""

    offset: int
    data: bytes
    starts: Ints
    ends: Ints
    damaged: Bools


@dataclass
class _Survey:
    """What a feature is over a whole file, which stores no schema."""

    kind: int = 0
    single: bool = True
    images: int = 0
    """How many more of the values looked at are images than are not."""


class TFRecord(Format[TFRecordOptions]):
    """Reads a file twice: to learn which features it has and which are lists, then to index them."""

    name = "tfrecord"
    options = TFRecordOptions

    def recognises(self, probe: Probe, options: Mapping[str, Any]) -> bool:
        named = probe.is_file and probe.path.suffix in (".tfrecord", ".tfrecords", ".tfrec")
        return named or _is_framed(probe.head) or _is_framed(inflated_head(probe.head))

    def scan(self, path: Path, options: TFRecordOptions, out: IndexWriter) -> None:
        with out.open(path) as file:
            head = file.stream.read(1024)
            if not head:
                out.note("the file is empty")
            elif not _is_framed(head) and inflated_head(head):  # a length can look like gzip's magic number
                with unpack(file, out) as copy:
                    _scan(copy, options, out)
            else:
                _scan(file, options, out)


def _masked(crc: Any) -> Any:
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def _is_framed(head: bytes) -> bool:
    from google_crc32c import value as crc32c

    return len(head) >= _HEADER.size and bool(_masked(crc32c(head[:8])) == _HEADER.unpack_from(head)[1])


def _blocks(file: OpenFile, out: IndexWriter) -> Iterator[_RecordBlock]:
    from google_crc32c import value as crc32c

    offset = 0
    while offset < file.size:
        out.progress(offset, file.size)
        header = file.read(offset, _HEADER.size)
        if not _is_framed(header):
            raise DataError(f"{file.name} is damaged: the length at byte {offset} fails its checksum; copy it again")
        first = _HEADER.size + _HEADER.unpack(header)[0] + _CHECKSUM.size
        if MAX_RECORD_BYTES < first <= file.size:
            raise LimitError(f"{file.name} has a record of {first} bytes, and the limit is {MAX_RECORD_BYTES}")
        data = file.read(offset, max(first, min(_BLOCK_BYTES, file.size - offset)))
        records: list[int] = []
        at = 0
        while (start := at + _HEADER.size) <= len(data):
            size, stated = _HEADER.unpack_from(data, at)
            end = start + size
            if end + _CHECKSUM.size > len(data) or _masked(crc32c(data[at : at + 8])) != stated:
                break  # the next block starts here, and explains what is wrong
            records += start, end, crc32c(data[start:end]), *_CHECKSUM.unpack_from(data, end)
            at = end + _CHECKSUM.size
        starts, ends, found, expected = np.array(records, np.int64).reshape(-1, 4).T
        yield _RecordBlock(offset, data, starts, ends, _masked(found) != expected)
        offset += at


def _scan(file: OpenFile, options: TFRecordOptions, out: IndexWriter) -> None:
    surveys = {} if options.raw else _survey(file, out)
    if not surveys:
        _add_raw(file, options, out)
        return
    writers = {key: _declare(*key, surveys, options, out) for key in sorted(surveys)}
    for block in _blocks(file, out):
        examples = Examples(block.data, block.starts, block.ends, block.damaged)
        features = examples.features()
        faults = [(block.damaged, _DAMAGED), (examples.wrong, "the record is not a tf.train.Example")]
        for key, writer in writers.items():
            if (feature := features.get(key)) is None:
                for run in good_runs(writer, faults):
                    writer.bad(_ABSENT, run.stop - run.start)
            else:
                own = [(feature.starts < 0, _ABSENT)]
                _add_feature(writer, feature, surveys[key], key[1], faults + own, examples, file.number, block.offset)


def _survey(file: OpenFile, out: IndexWriter) -> dict[tuple[str, bool], _Survey]:
    """Nothing if the records are not Examples, which the first block decides."""
    surveys: dict[tuple[str, bool], _Survey] = {}
    for block in _blocks(file, out):
        examples = Examples(block.data, block.starts, block.ends, block.damaged)
        features = examples.features()
        if not block.offset and 2 * np.count_nonzero(examples.wrong & ~block.damaged) > len(block.damaged):
            return {}
        for key, feature in features.items():
            if not (present := (feature.starts >= 0) & ~examples.wrong).any():
                continue
            survey = surveys.setdefault(key, _Survey())
            survey.kind = survey.kind or feature.kind
            survey.single &= bool((feature.widths[present & ~feature.mixed & (feature.steps > 0)] == 1).all())
            if feature.kind == BYTES:
                survey.images += _image_majority(block.data, feature.pieces.starts, feature.pieces.ends)
        if len(surveys) > MAX_FIELDS:
            raise LimitError(f"{file.name} has more than the limit of {MAX_FIELDS} features; pass raw=True")
    return surveys


def _image_majority(data: bytes, starts: Ints, ends: Ints) -> int:
    places = zip(starts[:16].tolist(), ends[:16].tolist(), strict=True)
    return sum(1 if is_image(data[start : min(end, start + IMAGE_HEAD_BYTES)]) else -1 for start, end in places)


def _add_raw(file: OpenFile, options: TFRecordOptions, out: IndexWriter) -> None:
    writer, images = out.field(pb.Field(name="value", kind=pb.Field.BYTES)), 0
    for block in _blocks(file, out):
        images += _image_majority(block.data, block.starts, block.ends)
        for run in good_runs(writer, [(block.damaged, _DAMAGED)]):
            writer.locate(file.number, block.offset + block.starts[run], (block.ends - block.starts)[run])
    if images > 0:
        writer.field.kind = pb.Field.IMAGE
    elif not options.raw:
        out.note("the records are not tf.train.Example messages, so they are served as bytes")


def _declare(
    name: str, sequence: bool, surveys: dict[tuple[str, bool], _Survey], options: TFRecordOptions, out: IndexWriter
) -> FieldWriter:
    survey = surveys[name, sequence]
    survey.single &= name not in options.lists
    if sequence and (name, False) in surveys:
        name += "/steps"
    if survey.kind != BYTES:
        dtype = "float32" if survey.kind == FLOATS else "int64"
        return out.field(pb.Field(name=name, dtype=dtype, shape=[-1] * (sequence + (not survey.single))))
    if sequence or not survey.single:
        message = "FeatureList" if sequence else "Feature"
        out.note(f"{name!r} holds several strings a record, so it is served as the bytes of its tf.train.{message}")
        return out.field(pb.Field(name=name, kind=pb.Field.BYTES, encoding=f"tf.train.{message}"))
    return out.field(pb.Field(name=name, kind=pb.Field.IMAGE if survey.images > 0 else pb.Field.BYTES))


def _add_feature(
    writer: FieldWriter,
    feature: Feature,
    survey: _Survey,
    sequence: bool,
    faults: list[tuple[Bools, str]],
    examples: Examples,
    file: int,
    offset: int,
) -> None:
    if survey.kind == BYTES and (sequence or not survey.single):
        for run in good_runs(writer, faults):
            writer.locate(file, offset + feature.starts[run], (feature.ends - feature.starts)[run])
        return
    other_kind = feature.mixed | ((feature.kind != survey.kind) & (feature.widths != 0))
    faults += [
        (other_kind, "its values are of another type than in other records"),
        (feature.widths < 0, "its steps differ in length, so it is no array"),
    ]
    shapes = np.stack([feature.steps, feature.widths], axis=1)[:, [sequence, not survey.single]]
    for run in good_runs(writer, faults):
        pieces = feature.pieces.where(np.arange(*np.searchsorted(feature.pieces.rows, [run.start, run.stop])))
        one_piece_each = np.array_equal(pieces.rows, np.arange(run.start, run.stop))
        if survey.kind == BYTES:
            writer.locate(file, offset + pieces.starts, pieces.ends - pieces.starts)
        elif survey.kind == FLOATS and one_piece_each and shapes.size:
            writer.locate(file, offset + pieces.starts, shapes=shapes[run])
        else:
            writer.store(examples.values(survey.kind, pieces), shapes=shapes[run])


FORMATS = [TFRecord()]
