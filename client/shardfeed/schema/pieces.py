"""Pieces: the sources that lie in no file, whose values the workers keep."""

from __future__ import annotations

import hashlib
import json

from shardfeed.v1.dataset_pb2 import Field, Source

NUMBERS, COLUMNS, DERIVED = PIECE_FORMATS = ("numbers", "columns", "derived")
NUMBER_FIELD = "index"


def piece_name(*makings: object) -> str:
    """The name of what is made of these plain values."""
    return hashlib.sha256(json.dumps(["piece", 1, *makings], sort_keys=True).encode()).hexdigest()[:32]


def numbers_piece(count: int, fingerprint: str) -> Source:
    """`count` samples that have only their number. `fingerprint` tells what the numbers stand for."""
    return Source(
        format=NUMBERS,
        stamp=piece_name(NUMBERS, count),
        count=count,
        fields=[Field(name=NUMBER_FIELD, dtype="int64", total_bytes=8 * count)],
        fingerprint=piece_name(NUMBERS, count, fingerprint),
    )
