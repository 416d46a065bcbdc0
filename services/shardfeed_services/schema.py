"""How sources make one dataset: their order, their shared schema and their joint fingerprint."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence

from shardfeed.errors import DataError
from shardfeed.v1 import dataset_pb2 as pb

_DIGITS = re.compile(r"([0-9]+)")


def natural_key(path: str) -> tuple[tuple[tuple[str | int, ...], ...], str]:
    """Sorts paths folder by folder, with runs of digits compared as numbers: shard-2 comes before shard-10."""
    return tuple(
        tuple(int(piece) if place % 2 else piece for place, piece in enumerate(_DIGITS.split(name)))
        for name in path.split("/")
    ), path


def merge_fields(sources: Sequence[pb.Source]) -> list[pb.Field]:
    """The schema that the sources share, with -1 where their shapes differ. One with no samples has no say."""
    filled = [source for source in sources if source.count]
    if not filled:
        subject = sources[0].path if len(sources) == 1 else f"each of the {len(sources)} sources"
        raise DataError(f"{subject} is empty: it holds no samples")
    first = filled[0]
    merged = {field.name: pb.Field.FromString(field.SerializeToString()) for field in first.fields}
    for source in filled[1:]:
        if (names := {field.name for field in source.fields}) != merged.keys():
            raise _mismatch(first, f"the fields {sorted(merged)}", source, str(sorted(names)))
        for field in source.fields:
            known = merged[field.name]
            if _type(field) != _type(known):
                raise _mismatch(first, f"{field.name!r} as {_type(known)}", source, f"it as {_type(field)}")
            if field.classes != known.classes:
                odd = sorted(set(field.classes) ^ set(known.classes))[:5] or "their order"
                found = f"{len(field.classes)}, which differ in {odd}"
                raise _mismatch(first, f"{len(known.classes)} classes for {field.name!r}", source, found)
            known.shape[:] = [a if a == b else -1 for a, b in zip(known.shape, field.shape, strict=True)]
            known.total_bytes += field.total_bytes
    return list(merged.values())


def dataset_fingerprint(sources: Sequence[pb.Source]) -> str:
    """A hash of the sources' fingerprints, in order."""
    return hashlib.sha256(" ".join(source.fingerprint for source in sources).encode()).hexdigest()[:32]


def _type(field: pb.Field) -> str:
    if field.kind != pb.Field.ARRAY:
        return str(pb.Field.Kind.Name(field.kind).lower())
    return (
        f"{field.dtype} in {len(field.shape)} dimensions{', channels last' * field.channels_last}{', BGR' * field.bgr}"
    )


def _mismatch(first: pb.Source, expected: str, other: pb.Source, found: str) -> DataError:
    return DataError(f"{first.path} has {expected}, but {other.path} has {found}; register them as separate datasets")
