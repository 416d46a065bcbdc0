"""Works out from its first lines how delimited text is laid out: its delimiter, its title and its header."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from shardfeed.errors import DataError, LimitError
from shardfeed.schema.image_names import IMAGE_EXTENSIONS
from shardfeed_services.worker.index.writer import MAX_FIELDS

HEAD_CHARACTERS = 128_000
DELIMITERS = "\t;|,"
"""Where two fit equally, the earlier wins: it is the less likely to be part of a value."""

_MAX_TITLE_ROWS = 20
_MAX_NAME_CHARACTERS = 64
_SEP = re.compile(r'"?sep=(.)"?[\t;|,]*\r?\n', re.IGNORECASE)
_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?")
_EXTENSIONS = "|".join((*IMAGE_EXTENSIONS, "wav", "flac", "mp3", "ogg", "opus", "m4a", "mp4", "avi", "npy", "dcm"))
_FILE = re.compile(rf".*\.({_EXTENSIONS})", re.IGNORECASE)


class Layout(NamedTuple):
    """Rows start on `first_line`. A name is empty where the file gives none."""

    delimiter: str
    names: list[str]
    has_header: bool
    first_line: int
    padded: bool
    """A space follows every delimiter, and is no part of the value."""
    title: str
    """The first line of what lies above the table."""
    doubts: tuple[str, ...] = ()
    """What the file left open, each with the option that settles it."""

    @property
    def columns(self) -> list[str]:
        """The names, with one made for each column that has none."""
        return [name or f"column_{at + 1}" for at, name in enumerate(self.names)]


class _Row(NamedTuple):
    line: int
    next_line: int
    cells: list[str]
    text: str

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def layout_of(
    head: str, name: str, delimiter: str | None = None, header: bool | None = None, names: Sequence[str] = ()
) -> Layout:
    """`head` is the whole text, or its first `HEAD_CHARACTERS`. The other arguments overrule what it suggests."""
    if len(head) >= HEAD_CHARACTERS and not (head := head[: max(head.rfind("\n"), head.rfind("\r")) + 1]):
        raise LimitError(f"{name}: its first line is longer than the limit of {HEAD_CHARACTERS} characters")
    if sep := _SEP.match(head):
        delimiter, head = delimiter or sep[1], "\n" + head[sep.end() :]
    readings = {each: _rows(head, each) for each in delimiter or DELIMITERS}
    doubts: list[str] = []
    delimiter = delimiter or _delimiter(readings, name, doubts)
    if not (rows := readings[delimiter]):
        return Layout(delimiter, [], False, 1, False, "")
    top = _title_rows(rows)
    title, (first, *body) = delimiter.join(filter(None, rows[0].cells)) if top else "", rows[top:]
    has_header = _is_header(first, body, name) if header is None else header
    if has_header is None:  # as pandas has it
        has_header = not names or first.cells == [*names]
        taken = "the names of the columns" if has_header else "data"
        doubts.append(f"the first row, {first.cells[:8]}, is taken for {taken}; header={not has_header} says otherwise")
    if header is None and has_header and len(body) > 3 and _is_heading(body[0], body[1:]):
        raise DataError(
            f"{name}, line {body[0].line}: {body[0].cells[:8]} has only words above numbers, like a second header or "
            "a row of units; leave one header, or pass header=True if it is data"
        )
    found = first.cells if has_header else [""] * len(first.cells)
    while len(found) > 1 and not found[-1] and not any(any(row.cells[len(found) - 1 :]) for row in (first, *body)):
        found = found[:-1]
    if names and len(names) != len(found):
        raise ValueError(f"{name} has {len(found)} columns, but names= has {len(names)}")
    if len(found) > MAX_FIELDS:
        raise LimitError(f"{name} has {len(found)} columns, and the limit is {MAX_FIELDS}")
    padded = len(found) > 1 and _is_padded([first, *body], delimiter)
    first_line = first.next_line if has_header else first.line
    return Layout(delimiter, [*names] or found, has_header, first_line, padded, title, tuple(doubts))


def _delimiter(readings: dict[str, list[_Row]], name: str, doubts: list[str]) -> str:
    """The one that gives even rows, unless it would make a title of what may be the header of a single column."""
    usual = "\t" if ".tsv" in name[-9:].lower() else ","
    best = max(readings, key=lambda each: _regularity(readings[each]))
    if not _regularity(rows := readings[best]):
        return usual
    if (top := _title_rows(rows)) and all(len(row.cells) == 1 for row in readings[usual]):
        is_set_apart = rows[top - 1].next_line < rows[top].line or rows[0].cells[0].startswith("#")
        if not is_set_apart:
            if not _names_values(rows[top], rows[top + 1 :]):
                doubts.append(f"the file is read as one column; delimiter={best!r} splits it, below a title")
                return usual
            doubts.append(f"the file is split at {best!r}; delimiter={usual!r} reads one column, named by the title")
    return best


def _rows(head: str, delimiter: str) -> list[_Row]:
    """The first rows that are not blank."""
    lines = io.StringIO(head, newline="").readlines()
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows, line = [], 0
    for cells in itertools.islice(reader, 200):
        if any(stripped := [each.strip() for each in cells]):
            text = "".join(lines[line : reader.line_num]).rstrip("\r\n") + " "
            rows.append(_Row(line + 1, reader.line_num + 1, stripped, text))
        line = reader.line_num
    return rows


def _is_padded(rows: list[_Row], delimiter: str) -> bool:
    """A space follows each delimiter that no quote does."""
    cuts = [(len(row.cells) - 1, re.sub(r'"[^"]*"', '"', row.text)) for row in rows]
    is_spaced = any(f"{delimiter} " in text.rstrip() for _, text in cuts)
    return is_spaced and all(text.count(f"{delimiter} ") + text.count(f'{delimiter}"') >= count for count, text in cuts)


def _regularity(rows: list[_Row]) -> float:
    """The share of rows that have the usual number of cells, among those that could be the first row of a table."""
    widths = Counter(len(row.cells) for row in rows)
    firsts = {len(row.cells) for row in rows[_title_rows(rows) :][:1]} - {1}
    return max((widths[width] / len(rows) for width in firsts), default=0)


def _title_rows(rows: list[_Row]) -> int:
    """How many rows at the top are a title or comments: each is one cell, or starts with # and fits no table."""
    usual = Counter(len(row.cells) for row in rows[::-1]).most_common(1)[0][0] if rows else 0
    for count, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        is_comment = row.cells[0].startswith("#") and len(row.cells) != usual
        if not is_comment and (row.filled > 1 or not row.cells[0] or _kind(row.cells[0]) != "text"):
            table = rows[count:]
            is_regular = 10 * sum(len(each.cells) == len(row.cells) for each in table) >= 8 * len(table)
            return count if is_regular and len(row.cells) > 1 else 0
    return 0


def _kind(cell: str) -> str:
    return "number" if _NUMBER.fullmatch(cell) else "file" if _FILE.fullmatch(cell) else "text" if cell else ""


def _names_values(first: _Row, body: list[_Row]) -> bool:
    """Whether it has text above numbers or file names."""
    for at, cell in enumerate(first.cells):
        below = Counter(_kind(row.cells[at]) for row in body if any(row.cells[at : at + 1]))
        if _kind(cell) == "text" and cell not in ("NA", "nan") and below and below.most_common(1)[0][0] != "text":
            return True
    return False


def _is_header(first: _Row, body: list[_Row], name: str) -> bool | None:
    """None for text above text, which may be either unless it is long just where that below is."""
    kinds = [_kind(cell) for cell in first.cells]
    if "file" in kinds:
        return False
    if _names_values(first, body):
        return True
    if "number" in kinds:
        if _counts_up(first.cells) and body and not _counts_up(body[0].cells):
            raise DataError(
                f"{name}, line {first.line}: {first.cells[:8]} may be the names of columns or a row of data; "
                "pass header=True or header=False"
            )
        return False
    is_repeated = any(row.cells == first.cells for row in body)  # as in files that were joined
    long, *below = ({at for at, it in enumerate(row.cells) if len(it) > _MAX_NAME_CHARACTERS} for row in (first, *body))
    is_like_the_rest = long and (not body or long <= set[int]().union(*below))
    return False if is_like_the_rest and not is_repeated else None


def _is_heading(row: _Row, body: list[_Row]) -> bool:
    """Whether it has no number where all later rows have one, and words in two or more of those places."""
    columns = zip(row.cells, *(each.cells for each in body), strict=False)
    above = [cell for cell, *below in columns if all(_kind(each) == "number" for each in below)]
    return "number" not in map(_kind, above) and len({cell for cell in above if cell}) > 1


def _counts_up(cells: list[str]) -> bool:
    """As years do, and the names that pandas gives by default."""
    numbers = [cell for cell in cells if _kind(cell) == "number"]
    is_whole = len(numbers) > 1 and all(each.isdecimal() and len(each) < 9 for each in numbers)
    return is_whole and all(int(a) + 1 == int(b) for a, b in itertools.pairwise(numbers))
