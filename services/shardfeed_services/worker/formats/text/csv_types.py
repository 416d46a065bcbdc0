"""Settles what a column of text cells holds, from all of them, and converts it."""

from __future__ import annotations

import functools
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

# No leading zero, and no more digits than int64 holds: a number would lose them.
_INT = r"[+-]?(0|[1-9]\d{0,17}|[1-8]\d{18})"
_FLOAT = rf"({_INT}(E)?|[+-]?(((0|[1-9]\d*)\.\d*|\.\d+)(E)?|(?i:nan|inf|infinity)))".replace("E", r"[eE][+-]?\d+")
_SHEET_ERRORS = ("#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?")
_BLANKS = pa.array(["", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "<NA>", r"\N", *_SHEET_ERRORS])


def _several(number: str) -> str:
    return rf"{number}( +{number})*|\[\s*({number}((\s*,\s*|\s+){number})*)?\s*\]"


_PATTERNS = {
    "bool": "(?i:true|false)",
    "int": _INT,
    "float": _FLOAT,
    "comma": _FLOAT.replace(r"\.", ","),
    "ints": _several(_INT),
    "floats": _several(_FLOAT),
}
KINDS = ("empty", *_PATTERNS, "text")
"""A column is the first of these that holds all its cells. A "comma" is a float with a decimal comma."""

_WIDER = {"empty": KINDS, "int": KINDS[2:], "float": ("floats",), "ints": ("floats",)}


def kinds_of(column: Any, candidates: frozenset[str]) -> frozenset[str]:
    """Those of the candidates that hold all these cells."""
    if candidates == {"text"}:
        return candidates
    cells = _trimmed(column)
    if cells.null_count == len(cells):
        return candidates - {"empty"} if pc.any(pc.not_equal(column, "")).as_py() else candidates
    for kind in _PATTERNS:
        if kind in candidates and all(
            pc.all(_matches(each, kind), min_count=0).as_py() for each in (cells[:16], cells)
        ):
            return candidates & {kind, *_WIDER.get(kind, ()), "text"}
    return frozenset({"text"})


def odd_one(column: Any) -> int | None:
    """The first cell that is no number, if most are."""
    numbers = pc.or_(_matches(cells := _trimmed(column), "float"), _matches(cells, "comma"))
    row = int(pc.index(numbers, False).as_py())
    return row if row >= 0 and pc.mean(numbers).as_py() > 0.5 else None


def _matches(cells: Any, kind: str) -> Any:
    return pc.match_substring_regex(cells, f"^({_PATTERNS[kind]})$")


def convert(column: Any, kind: str) -> Any:
    """The cells as values of a kind that holds them. Except in text, a blank or a word such as NA is a null."""
    if kind in ("text", "empty"):
        return column if kind == "text" else pa.nulls(len(column))
    cells = _trimmed(column)
    if kind == "bool":
        return pc.equal(pc.ascii_lower(cells), "true")
    number = functools.partial(_numbers, kind=pa.int64() if kind in ("int", "ints") else pa.float64())
    if kind not in ("ints", "floats"):
        return number(pc.replace_substring(cells, ",", ".") if kind == "comma" else cells)
    cells = pc.ascii_trim(pc.replace_substring(cells, ",", " "), "[] \t\r\n\f")
    lists = pc.ascii_split_whitespace(pc.if_else(pc.equal(cells, ""), None, cells))
    return pa.ListArray.from_arrays(lists.offsets, number(lists.values), mask=cells.is_null())


def _numbers(cells: Any, kind: Any) -> Any:
    return pc.ascii_ltrim(cells, "+").cast(kind)


def _trimmed(column: Any) -> Any:
    cells = pc.utf8_trim_whitespace(column)
    return pc.if_else(pc.is_in(cells, _BLANKS), None, cells)
