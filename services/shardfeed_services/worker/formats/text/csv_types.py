"""Settles what a column of text cells holds, from all of them, and converts it."""

from __future__ import annotations

import functools
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardfeed_services.worker.formats.tables.arrays import texts_from

# No leading zero, and no more digits than int64 holds: a number would lose them.
_INT = r"[+-]?(0|[1-9]\d{0,17}|[1-8]\d{18})"
_FLOAT = rf"({_INT}(E)?|[+-]?(((0|[1-9]\d*)\.\d*|\.\d+)(E)?|(?i:nan|inf|infinity)))".replace("E", r"[eE][+-]?\d+")
_SHEET_ERRORS = ("#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?")
_BLANKS = texts_from(["", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "<NA>", r"\N", *_SHEET_ERRORS])
_EMPTY, _TRUE = texts_from(["", "true"])
_NULL = pa.nulls(1, pa.string())[0]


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


class Column:
    """Some of a column's cells."""

    def __init__(self, cells: Any) -> None:
        self._cells = cells

    @functools.cached_property
    def _trimmed(self) -> Any:
        cells = pc.utf8_trim_whitespace(self._cells)
        blank = pc.is_in(cells, _BLANKS)
        return pc.if_else(blank, _NULL, cells) if blank.true_count else cells

    def kinds(self, candidates: frozenset[str]) -> frozenset[str]:
        """Those of the candidates that hold them all."""
        if candidates == {"text"}:
            return candidates
        cells = self._trimmed
        if cells.null_count == len(cells):
            return candidates - {"empty"} if pc.not_equal(self._cells, _EMPTY).true_count else candidates
        for kind in _PATTERNS:
            if kind in candidates and not any(_matches(each, kind).false_count for each in (cells[:16], cells)):
                return candidates & {kind, *_WIDER.get(kind, ()), "text"}
        return frozenset({"text"})

    def odd_one(self) -> int | None:
        """The first that is no number, if most are."""
        numbers = pc.or_(_matches(self._trimmed, "float"), _matches(self._trimmed, "comma"))
        return int(pc.index(numbers, False).as_py()) if 0 < numbers.false_count < numbers.true_count else None

    def convert(self, kind: str) -> Any:
        """As values of a kind that holds them. Except in text, a blank or a word such as NA is a null."""
        if kind in ("text", "empty"):
            return self._cells if kind == "text" else pa.nulls(len(self._cells))
        cells = self._trimmed
        if kind == "bool":
            return pc.equal(pc.ascii_lower(cells), _TRUE)
        number = functools.partial(_numbers, kind=pa.int64() if kind in ("int", "ints") else pa.float64())
        if kind not in ("ints", "floats"):
            return number(pc.replace_substring(cells, ",", ".") if kind == "comma" else cells)
        cells = pc.ascii_trim(pc.replace_substring(cells, ",", " "), "[] \t\r\n\f")
        lists = pc.ascii_split_whitespace(pc.if_else(pc.equal(cells, _EMPTY), _NULL, cells))
        return pa.ListArray.from_arrays(lists.offsets, number(lists.values), mask=cells.is_null())


def _matches(cells: Any, kind: str) -> Any:
    return pc.match_substring_regex(cells, f"^({_PATTERNS[kind]})$")


def _numbers(cells: Any, kind: Any) -> Any:
    return pc.ascii_ltrim(cells, "+").cast(kind)
