"""How sources make one dataset: their order, their shared schema and their joint fingerprint."""

from __future__ import annotations

import copy
import hashlib
import re
from collections.abc import Mapping, Sequence

import numpy as np

from shardfeed.errors import DataError
from shardfeed.schema.image_names import joined_across
from shardfeed.schema.nulls import gives_nulls
from shardfeed.v1 import dataset_pb2 as pb

_DIGITS = re.compile(r"([0-9]+)")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
# Formats whose records leave out a key as another way to say null.
_SPARSE = ("jsonl",)
# By format, the option that can make sources agree.
_FOR_NAMES = {
    "webdataset": "rename={...}",
    "numpy": "arrays=[...]",
    **dict.fromkeys(("arrow", "parquet", "csv", "jsonl"), "columns=[...]"),
}
_FOR_TYPES = {
    "tfrecord": "lists=[...]",
    "filelist": "labels=",
    "csv": "as_text=[...]",
    **dict.fromkeys(("arrow", "parquet", "jsonl"), "as_json=[...]"),
}
_FOR_CLASSES = {"imagefolder": "classes=[...]"}

_Holder = tuple[pb.Source, pb.Field]


def natural_key(path: str) -> tuple[tuple[tuple[str | int, ...], ...], str]:
    """Sorts paths folder by folder, with runs of digits compared as numbers: shard-2 comes before shard-10."""
    return tuple(
        tuple(int(piece) if place % 2 else piece for place, piece in enumerate(_DIGITS.split(name)))
        for name in path.split("/")
    ), path


def merge_fields(sources: Sequence[pb.Source], registered: Sequence[str]) -> list[pb.Field]:
    """The schema that holds all sources' values: types are widened, and a shape has -1 where they differ.

    A source with no samples has no say. Where a source lacks a field, its samples are bad or null in that field, just
    as if it were part of a larger source. `registered` are the paths that the user gave.
    """
    filled = [source for source in sources if source.count]
    if not filled:
        subject = sources[0].path if len(sources) == 1 else f"each of the {len(sources)} sources"
        raise DataError(f"{subject} is empty: it holds no samples")
    if joined := joined_across(filled):
        filled = [_renamed(source, joined) for source in filled]
    holders: dict[str, list[_Holder]] = {name: [] for name in _names(filled)}
    for source in filled:
        for field in source.fields:
            if not field.hidden:
                holders[field.name].append((source, field))
    if unknown := [name for name, each in holders.items() if all(field.only_fill for _, field in each)]:
        known = [name for name in holders if name not in unknown][:100]
        raise ValueError(f"fill names {unknown}, but {filled[0].path} has no such fields; choose among {known}")
    for name, each in _partitions(filled, registered).items():
        holders.setdefault(name, []).extend(each)
    count = sum(source.count for source in filled)
    fields = [it for each in holders.values() if (it := _merge_field(each, filled, count))]
    if not fields:
        raise DataError(f"{filled[0].path} holds nothing but nulls; check that it is the right file")
    return fields


def is_null_in(source: pb.Source, name: str) -> bool:
    """Whether a field that a source lacks is null there, as opposed to missing."""
    return source.format in _SPARSE or any(f"{name}.".startswith(f"{each}.") for each in source.null_fields)


def _renamed(source: pb.Source, names: Mapping[str, str]) -> pb.Source:
    renamed = copy.deepcopy(source)
    for field in renamed.fields:
        field.name = names.get(field.name, field.name)
    return renamed


def _names(sources: Sequence[pb.Source]) -> list[str]:
    """The names of all fields. Unless one source knows them all, these are different tables."""
    own = [[field.name for field in source.fields if not field.hidden] for source in sources]
    widest = max(range(len(sources)), key=lambda at: len(own[at]) + len(sources[at].null_fields))
    names, known = dict.fromkeys(own[widest]), set(own[widest])
    for source, its in zip(sources, own, strict=True):
        more = [name for name in its if name not in known]
        unrelated = source.format in _SPARSE and len(more) == len(its)
        if more and (unrelated or not all(is_null_in(sources[widest], name) for name in more)):
            raise _mismatch(sources[widest], f"the fields {sorted(known)}", source, str(sorted(its)), _FOR_NAMES)
        names |= dict.fromkeys(more)
    return list(names)


def _partitions(sources: Sequence[pb.Source], registered: Sequence[str]) -> dict[str, list[_Holder]]:
    """Hive's partitions as if the sources held them. A folder that every registered path names is only a place."""
    places = set.intersection(*(set(path.split("/")) for path in registered)) - {""} if registered else set()
    found: dict[str, list[tuple[pb.Source, str | None]]] = {}
    for source in sources:
        for each in source.partitions:
            if each.folder not in places:
                found.setdefault(each.name, []).append((source, each.value if each.HasField("value") else None))
    holders: dict[str, list[_Holder]] = {}
    for name, values in found.items():
        whole = all(value is None or _INTEGER.fullmatch(value) for _, value in values)
        for source, value in values:
            field = pb.Field(name=name, dtype="int64") if whole else pb.Field(name=name, kind=pb.Field.TEXT)
            if value is None:
                field.bad_count = field.null_count = source.count
            else:
                field.total_bytes = source.count * (8 if whole else len(value.encode()))
            holders.setdefault(name, []).append((source, field))
    return holders


def _merge_field(holders: list[_Holder], sources: Sequence[pb.Source], count: int) -> pb.Field | None:
    """None if it holds nothing but nulls."""
    valued = [(source, field) for source, field in holders if not is_vacant(field, source.count)]
    if not valued and all(field.json_nulls or field.null_count for _, field in holders):
        return None
    first, model = min(valued or holders, key=lambda each: (is_empty(each[1]), not each[1].total_bytes))
    merged = pb.Field.FromString(model.SerializeToString())
    for source, field in valued:
        if is_empty(field) and not is_empty(model) and form_of(field) != form_of(model) and _holds_lists(model):
            merged.shape[:1] = [-1] * len(merged.shape[:1])
            continue
        if not _agree(model, field) and not (form_of(field) == form_of(model) and _widen(merged, field)):
            raise _mismatch(first, f"{field.name!r} as {_type(model)}", source, f"it as {_type(field)}", _FOR_TYPES)
        if field.classes != model.classes:
            odd = sorted(set(field.classes) ^ set(model.classes))[:5] or "their order"
            found = f"{len(field.classes)}, which differ in {odd}"
            raise _mismatch(first, f"{len(model.classes)} classes for {field.name!r}", source, found, _FOR_CLASSES)
        merged.shape[:] = [a if a == b else -1 for a, b in zip(merged.shape, field.shape, strict=False)]
        merged.upright |= field.upright
        merged.escaped |= field.escaped
    held = {source.path for source, _ in holders}
    lacking = [each for each in sources if each.path not in held] if len(holders) < len(sources) else []
    retyped = sum(field.json_nulls for _, field in holders if form_of(field) != form_of(merged))
    merged.total_bytes = sum(field.total_bytes for _, field in holders)
    merged.null_count = retyped + sum(field.null_count for _, field in holders)
    merged.null_count += sum(source.count for source in lacking if is_null_in(source, merged.name))
    merged.bad_count = retyped + count - sum(source.count - field.bad_count for source, field in holders)
    merged.bad_count -= merged.null_count * gives_nulls(merged)
    merged.empty_lists, merged.only_fill, merged.json_nulls = False, False, 0
    return merged


def is_vacant(field: pb.Field, count: int) -> bool:
    """Whether all of a source's `count` samples are bad or null in a field."""
    return field.bad_count + field.json_nulls == count


def is_empty(field: pb.Field) -> bool:
    """Whether a source has only empty lists in a field, so that its scanner had to guess what they hold."""
    return field.empty_lists or (bool(field.shape) and not field.total_bytes)


def form_of(field: pb.Field) -> tuple[object, ...]:
    """All of a type but its dtype and the sizes of its dimensions."""
    return field.kind, field.encoding, len(field.shape), field.channels_last, field.bgr


def _holds_lists(field: pb.Field) -> bool:
    return bool(field.shape) or field.kind == pb.Field.IMAGES or field.encoding == "JSON"


def _agree(model: pb.Field, field: pb.Field) -> bool:
    """Without one value to go by, a scanner can only guess a dtype, and whether bytes are an image."""
    if not field.total_bytes and field.kind == model.kind == pb.Field.ARRAY:
        return len(field.shape) == len(model.shape)
    unseen_image = not field.total_bytes and (field.kind, model.kind) == (pb.Field.BYTES, pb.Field.IMAGE)
    return unseen_image or _type(field) == _type(model) or (is_empty(model) and is_empty(field))


def _widen(merged: pb.Field, field: pb.Field) -> bool:
    """Makes `merged` hold a field's numbers too, unless one number may not mean the same in both.

    Narrow integers beside floats may be sound or pixels on another scale, and so may 8 bits of an image beside 16.
    """
    narrow, wide = sorted(map(np.dtype, (merged.dtype, field.dtype)), key=lambda it: (it.kind in "fc", it.itemsize))
    common, kinds, rank = np.result_type(narrow, wide), narrow.kind + wide.kind, len(field.shape)
    if "b" in kinds or (common.kind == "f" and "f" not in kinds):
        return False
    if narrow.kind in "iu" and narrow.itemsize <= 2 and rank >= (1 if wide.kind in "fc" else 2) and narrow != wide:
        return False
    merged.dtype = common.name
    return True


def dataset_fingerprint(sources: Sequence[pb.Source]) -> str:
    """A hash of the sources' fingerprints, in order."""
    return hashlib.sha256(" ".join(source.fingerprint for source in sources).encode()).hexdigest()[:32]


def _type(field: pb.Field) -> str:
    if field.kind != pb.Field.ARRAY:
        return field.encoding or str(pb.Field.Kind.Name(field.kind).lower())
    dimensions = f"{len(field.shape)} dimension{'s' * (len(field.shape) != 1)}"
    return (
        f"{field.encoding or field.dtype} in {dimensions}{', channels last' * field.channels_last}{', BGR' * field.bgr}"
    )


def _mismatch(first: pb.Source, expected: str, other: pb.Source, found: str, remedies: dict[str, str]) -> DataError:
    remedy = f"pass {remedies[other.format]}, or " if other.format in remedies else ""
    return DataError(
        f"{first.path} has {expected}, but {other.path} has {found}; {remedy}register them as separate datasets"
    )
