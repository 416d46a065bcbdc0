"""How sources make one dataset: their order, their shared schema and their joint fingerprint."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence

from shardfeed.errors import DataError
from shardfeed.v1 import dataset_pb2 as pb

_DIGITS = re.compile(r"([0-9]+)")
# By format, the option that can make sources agree.
_FOR_NAMES = {
    "webdataset": "rename={...}",
    "numpy": "arrays=[...]",
    "arrow": "columns=[...]",
    "parquet": "columns=[...]",
}
_FOR_TYPES = {"tfrecord": "lists=[...]", "filelist": "labels=", "arrow": "as_json=[...]", "parquet": "as_json=[...]"}
_FOR_CLASSES = {"imagefolder": "classes=[...]"}


def natural_key(path: str) -> tuple[tuple[tuple[str | int, ...], ...], str]:
    """Sorts paths folder by folder, with runs of digits compared as numbers: shard-2 comes before shard-10."""
    return tuple(
        tuple(int(piece) if place % 2 else piece for place, piece in enumerate(_DIGITS.split(name)))
        for name in path.split("/")
    ), path


def merge_fields(sources: Sequence[pb.Source]) -> list[pb.Field]:
    """The schema of the source that has every field, with -1 where shapes differ. One with no samples has no say.

    Where a source lacks a field, its samples are bad in that field, just as if it were part of a larger source.
    """
    filled = [source for source in sources if source.count]
    if not filled:
        subject = sources[0].path if len(sources) == 1 else f"each of the {len(sources)} sources"
        raise DataError(f"{subject} is empty: it holds no samples")
    widest = max(filled, key=lambda source: len(source.fields))
    holders: dict[str, list[tuple[pb.Source, pb.Field]]] = {field.name: [] for field in widest.fields}
    for source in filled:
        if not holders.keys() >= (names := {field.name for field in source.fields}):
            raise _mismatch(widest, f"the fields {sorted(holders)}", source, str(sorted(names)), _FOR_NAMES)
        for field in source.fields:
            holders[field.name].append((source, field))
    count = sum(source.count for source in filled)
    return [_merge_field(each, count) for each in holders.values()]


def _merge_field(holders: list[tuple[pb.Source, pb.Field]], count: int) -> pb.Field:
    first, model = next(((source, field) for source, field in holders if field.total_bytes), holders[0])
    merged = pb.Field.FromString(model.SerializeToString())
    merged.total_bytes = sum(field.total_bytes for _, field in holders)
    merged.bad_count = count - sum(source.count - field.bad_count for source, field in holders)
    for source, field in holders:
        if not _agree(model, field):
            raise _mismatch(first, f"{field.name!r} as {_type(model)}", source, f"it as {_type(field)}", _FOR_TYPES)
        if field.classes != model.classes:
            odd = sorted(set(field.classes) ^ set(model.classes))[:5] or "their order"
            found = f"{len(field.classes)}, which differ in {odd}"
            raise _mismatch(first, f"{len(model.classes)} classes for {field.name!r}", source, found, _FOR_CLASSES)
        merged.shape[:] = [a if a == b else -1 for a, b in zip(merged.shape, field.shape, strict=True)]
    return merged


def _agree(model: pb.Field, field: pb.Field) -> bool:
    """Without one value to go by, a scanner can only guess a dtype, and whether bytes are an image."""
    if not field.total_bytes and field.kind == model.kind == pb.Field.ARRAY:
        return len(field.shape) == len(model.shape)
    unseen_image = not field.total_bytes and (field.kind, model.kind) == (pb.Field.BYTES, pb.Field.IMAGE)
    return unseen_image or _type(field) == _type(model)


def dataset_fingerprint(sources: Sequence[pb.Source]) -> str:
    """A hash of the sources' fingerprints, in order."""
    return hashlib.sha256(" ".join(source.fingerprint for source in sources).encode()).hexdigest()[:32]


def _type(field: pb.Field) -> str:
    if field.kind != pb.Field.ARRAY:
        return field.encoding or str(pb.Field.Kind.Name(field.kind).lower())
    dimensions = f"{len(field.shape)} dimension{'s' * (len(field.shape) != 1)}"
    return f"{field.dtype} in {dimensions}{', channels last' * field.channels_last}{', BGR' * field.bgr}"


def _mismatch(first: pb.Source, expected: str, other: pb.Source, found: str, remedies: dict[str, str]) -> DataError:
    remedy = f"pass {remedies[other.format]}, or " if other.format in remedies else ""
    return DataError(
        f"{first.path} has {expected}, but {other.path} has {found}; {remedy}register them as separate datasets"
    )
