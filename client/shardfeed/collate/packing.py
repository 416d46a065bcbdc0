"""Lays steps' pieces out as rows of a fixed length."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from shardfeed.arrays import Array, Bools, Ints
from shardfeed.errors import DataError
from shardfeed.order.options import Order
from shardfeed.order.steps import Pieces, Steps
from shardfeed.schema.roles import LABELS, Role, role_of
from shardfeed.schema.sequences import is_sequence, packed_field, token_fields
from shardfeed.transforms.padding import fits, ignored_label
from shardfeed.v1 import dataset_pb2

_ADDED = ("segment_ids", "position_ids")


class Packed(NamedTuple):
    """Rows. `lengths` and `valid` have one value for each."""

    fields: dict[str, Array]
    """The packed fields, `segment_ids` (from 1 in each row; 0 is padding) and `position_ids` (from 0 in a segment)."""
    lengths: Ints
    valid: Bools
    bounds: Ints
    """Step i is rows bounds[i]:bounds[i + 1]."""


def packed_fields(fields: Mapping[str, dataset_pb2.Field], requested: Iterable[str] | None) -> list[str]:
    """The fields to read for packing: those requested, or else every sequence that is shaped like the tokens."""
    tokens = packed_field(fields)
    usable = [
        name
        for name, field in fields.items()
        if is_sequence(field) and field.shape == fields[tokens].shape and name not in _ADDED
    ]
    labels = [
        name
        for name, field in fields.items()
        if is_sequence(field) and role_of(name) is Role.LABELS and (name.lower() == LABELS or field.shape[0] < 0)
    ]
    if requested is None and (lost := [name for name in labels if name not in usable]):
        raise ValueError(
            f"{lost[0]!r} is not as long as {tokens!r} in each sample, so the two cannot be packed together; "
            f"use bucket_by, or pass fields={usable} to do without labels"
        )
    names = usable if requested is None else list(requested)
    if wrong := [name for name in names if name not in usable]:
        raise ValueError(f"fields {wrong} cannot be packed with {tokens!r}; expected some of {usable}")
    if tokens not in names:
        raise ValueError(f"fields is {names}, but rows are packed by the lengths of {tokens!r}; add it")
    return names


def pack(steps: Steps, values: Mapping[str, Array], order: Order, pad_values: Mapping[str, int | float]) -> Packed:
    """Packs the rows of `steps`, step after step. `values` has each field's pieces end to end, without separators.

    A filler row counts in no loss. It keeps its tokens and segments, so that attention over it stays defined.
    """
    pieces, width = steps.pieces, order.pack
    assert pieces is not None and width
    starts_row = pieces.column == 0
    first_entry, row = np.flatnonzero(starts_row), starts_row.cumsum() - 1
    shape = len(first_entry), width
    sizes = pieces.length + pieces.separator
    lengths = np.add.reduceat(sizes, first_entry)
    valid = steps.valid[first_entry]

    # Flat, the batch is a run for each piece, each followed by a run of padding that is empty except at a row's end.
    heads = row * width + pieces.column
    tails = heads + pieces.length
    following = np.append(heads[1:], shape[0] * width)
    segment_runs = _interleave(sizes, following - heads - sizes)
    numbers = np.arange(len(heads)) - first_entry[row] + 1
    segments = _interleave(numbers, 0).astype(np.int32).repeat(segment_runs)
    # Padding counts from the row's end, so its positions are negative until they are clipped.
    positions = _interleave(pieces.column, width).astype(np.int32).repeat(segment_runs).reshape(shape)
    np.subtract(np.arange(width, dtype=np.int32), positions, out=positions)
    if lengths.min() < width:
        np.maximum(positions, 0, out=positions)
    gaps = following - tails
    stored = (
        _interleave(np.ones(len(heads), bool), False).repeat(_interleave(pieces.length, gaps)) if gaps.any() else None
    )

    tokens, total = token_fields(values)[0], int(pieces.length.sum())
    fields = {}
    for name, flat in values.items():
        if len(flat) != total:
            raise DataError(
                f"field {name!r} has {len(flat)} values for step {steps.first_step}; expected {total}. Packed fields "
                "must be equally long in each sample: leave this one out of `fields`"
            )
        pad = pad_values[name]
        if stored is None:
            out = flat.copy()
        else:
            out = np.full(len(stored), pad, flat.dtype)
            out[stored] = flat
        role = role_of(name)
        if role is Role.LABELS and not fits(ignored_label(pad), out.dtype):
            role = Role.MASK  # of booleans
        if (separator := order.pack_separator) is not None:
            under = separator if name == tokens else _beside_separators(role, out, tails, pieces, separator, pad)
            out[tails[pieces.separator]] = under
        fields[name] = out.reshape(shape)
        if role in (Role.LABELS, Role.LOSS_MASK):
            out[heads] = fields[name][~valid] = ignored_label(pad) if role is Role.LABELS else 0
        elif role is Role.TAGS:
            fields[name][~valid] = pad
    fields |= dict(zip(_ADDED, (segments.reshape(shape), positions), strict=True))
    return Packed(fields, lengths, valid, np.append(row[steps.bounds[:-1]], shape[0]))


def _beside_separators(
    role: Role, out: Array, tails: Ints, pieces: Pieces, separator: int, pad: float
) -> Array | float:
    """What a field other than the tokens holds at each separator. Most follow the value before it."""
    if role in (Role.ATTENTION_MASK, Role.SPECIAL_MASK):
        return 1
    if role is Role.TAGS:
        return pad
    before = np.where(pieces.length > 0, out[tails - 1], pad)[pieces.separator]
    return np.where(before < 0, before, separator) if role is Role.LABELS else before


def _interleave(even: Array, odd: Array | int) -> Array:
    both = np.empty(2 * len(even), even.dtype)
    both[0::2], both[1::2] = even, odd
    return both
