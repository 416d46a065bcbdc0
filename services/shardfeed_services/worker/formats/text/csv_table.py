"""Reads delimited text as record batches, after a pass that finds the columns' types."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardfeed.arrays import Array, Ints
from shardfeed.errors import DataError
from shardfeed_services.worker.formats.tables import arrays
from shardfeed_services.worker.formats.text import csv_rows, csv_types
from shardfeed_services.worker.formats.text.blocks import (
    Places,
    Rows,
    SchemaChanged,
    Window,
    in_parallel,
    wrong_encoding,
)
from shardfeed_services.worker.formats.text.csv_layout import HEAD_CHARACTERS, Layout
from shardfeed_services.worker.index.escapes import CSV, PLAIN, unescape

Text = Callable[[], Iterator[bytes]]
"""Gives all of a file's UTF-8, anew for each pass."""

_LINE = re.compile(rb"[^\r\n]*(\r\n|\r|\n|$)")


def head_of(text: Text, name: str) -> str:
    """What `layout_of` takes."""
    window = Window(text(), name)
    window.fill()
    if b"\0" in window.data[:4]:
        raise wrong_encoding(name, "UTF-8", "it starts with a NUL")
    return window.data[: 4 * HEAD_CHARACTERS].decode(errors="replace")[:HEAD_CHARACTERS]


class _Block(NamedTuple):
    data: Array
    offset: int
    spans: Ints
    rows: Ints


class Cells:
    """A table's cells as text, in columns that are named by number. With `quoted` off, a quote is part of its cell."""

    def __init__(self, text: Text, name: str, layout: Layout) -> None:
        self.name, self.layout, self.quoted = name, layout, True
        self._text = text
        if layout.delimiter in "\t|":  # many writers of these never quote, which shows in a quote that closes no cell
            self.quoted = not any(csv_rows.MISQUOTED in block.rows[:, csv_rows.VERDICT] for block in self._blocks())

    def map(self, work: Callable[[Rows], Any]) -> Iterator[Any]:
        """What `work` makes of each block, on all cores."""
        return in_parallel(lambda block: work(self._parse(block)), self._blocks())

    def _blocks(self) -> Iterator[_Block]:
        window, layout = Window(self._text(), self.name), self.layout
        while layout.names and window.fill():
            while window.line < layout.first_line and (line := _LINE.match(window.data)):
                window.take(line.end(), 1)
            data = np.frombuffer(window.data, np.uint8)
            spans, rows, used, lines = csv_rows.split(
                data, window.last, ord(layout.delimiter), self.quoted, len(layout.names)
            )
            rows[:, csv_rows.LINE] += window.line
            block = _Block(data, window.offset, spans, rows)
            window.take(used, lines)
            if len(rows):
                yield block

    def _parse(self, block: _Block) -> Rows:
        rows, names = block.rows, [str(each) for each in range(len(self.layout.names))]
        sound = rows[:, csv_rows.VERDICT] == csv_rows.SOUND
        columns = self._columns(block, len(names))
        if self.layout.padded:
            columns = [pc.ascii_trim(each, " ") for each in columns]
        batch = pa.RecordBatch.from_arrays(columns, names)
        if not sound.all():
            batch = batch.take(pa.array(sound.cumsum() - 1, mask=~sound))
        is_header = np.full(len(rows), self.layout.has_header)  # as in files that were joined
        for column, name in zip(batch.columns, self.layout.names, strict=True):
            if is_header.any():
                is_header &= arrays.bools_of(pc.equal(column, arrays.texts_from([name])[0]))
        spans = np.zeros((len(rows), len(names), 2), np.int64)
        spans[sound] = block.offset + block.spans.reshape(-1, len(names), 2)
        if is_header.any() and len(names) > 1:
            batch, rows, spans = batch.filter(~is_header), rows[~is_header], spans[~is_header]
        places = map(Places, spans[..., 0].T, (spans[..., 1] - spans[..., 0]).T)
        bad = {row: self._cause(*rows[row]) for row in np.flatnonzero(rows[:, csv_rows.VERDICT]).tolist()}
        return Rows(
            batch, rows[:, csv_rows.LINE], bad, {} if self.layout.padded else dict(zip(names, places, strict=True))
        )

    def _columns(self, block: _Block, width: int) -> list[Any]:
        starts, ends = (each.flatten() for each in block.spans.reshape(-1, width, 2).T)
        text, bounds = unescape(block.data, starts, ends, np.full(len(starts), CSV if self.quoted else PLAIN, np.uint8))
        bounds, count = bounds.astype(np.int32), len(starts) // width
        columns = [arrays.strings_from(text, bounds[at * count :][: count + 1]) for at in range(width)]
        try:
            for column in columns:
                column.validate(full=True)
        except pa.ArrowInvalid:
            try:
                b",".join(block.data[start:end].tobytes() for start, end in block.spans.tolist()).decode()
            except UnicodeDecodeError as error:
                raise wrong_encoding(self.name, "UTF-8", f"it holds {error.object[error.start :][:20]!r}") from None
            raise
        return columns

    def _cause(self, line: int, verdict: int, cells: int) -> str:
        if verdict == csv_rows.MISQUOTED:
            return (
                f"line {line} has a quote that does not close at the end of a cell; "
                r"if a backslash escapes quotes, as in Spark's files, pass escape='\\'"
            )
        return f"line {line} has {cells} cells, expected {len(self.layout.names)}; quote any that holds a delimiter"


class CsvTable:
    """Cells with names and types. It reads those in `columns`, or all. Those in `as_text` are not converted.

    If `hopeful`, the types are those of the first block, and `rows` may raise SchemaChanged.
    """

    def __init__(
        self,
        cells: Cells,
        note: Callable[[str], None],
        columns: Sequence[str] | None = None,
        as_text: Collection[str] = (),
        decimal: str | None = None,
        hopeful: bool = False,
    ) -> None:
        layout, self._cells = cells.layout, cells
        self.names = layout.columns
        if "\ufffd" in "".join(self.names):
            raise wrong_encoding(cells.name, "UTF-8", "in its header")
        if twice := [name for at, name in enumerate(self.names) if name in self.names[:at]]:
            raise DataError(f"{cells.name} has two columns named {twice[0]!r}; rename one, or pass names=[...]")
        unwanted = {",": {"float", "floats"}, ".": {"comma"}}.get(decimal or ("" if layout.delimiter == ";" else "."))
        candidates = {
            at: frozenset({"text"} if name in as_text else {*csv_types.KINDS} - (unwanted or set()))
            for at, name in enumerate(self.names)
            if columns is None or name in columns
        }
        self._survey(candidates, note, hopeful)
        self._hoped = candidates if hopeful else {}
        self._kinds = {at: min(kinds, key=csv_types.KINDS.index) for at, kinds in candidates.items()}
        if {"float", "comma"} <= set(self._kinds.values()):
            point, comma = (
                next(self.names[at] for at in self._kinds if self._kinds[at] == it) for it in ("float", "comma")
            )
            raise DataError(
                f"{cells.name} has decimal commas in {comma!r} but points in {point!r}, which may mark thousands; "
                "pass decimal=',' or decimal='.', and the other column stays text"
            )
        for at, kind in [*self._kinds.items()]:
            is_index = at == 0 and layout.has_header and layout.names[0] in ("", "Unnamed: 0") and kind == "int"
            if columns is None and len(self._kinds) > 1 and (is_index or (kind == "empty" and not layout.names[at])):
                del self._kinds[at]

    def rows(self) -> Iterator[Rows]:
        """All the rows."""
        return self._cells.map(self._convert)

    def _survey(self, candidates: dict[int, frozenset[str]], note: Callable[[str], None], hopeful: bool) -> None:
        def look(rows: Rows) -> tuple[Rows, dict[int, frozenset[str]]]:
            return rows, {at: csv_types.Column(rows.batch[at]).kinds(candidates[at]) for at in candidates}

        first_cause, bad, count = "", 0, 0
        for rows, found in self._cells.map(look):
            first_cause = first_cause or next(iter(rows.bad.values()), "")
            bad, count = bad + len(rows.bad), count + len(rows.lines)
            for at, kinds in found.items():
                column = csv_types.Column(rows.batch[at])
                if kinds == {"text"} != candidates[at] and (row := column.odd_one()) is not None:
                    cell = rows.batch[at][row].as_py()[:40]
                    note(f"the column {self.names[at]!r} is text, not numbers: line {rows.lines[row]} has {cell!r}")
                candidates[at] &= kinds
            if hopeful and count and not bad:
                break
        if 2 * bad > count:
            raise DataError(
                f"{self._cells.name}: {bad} of its {count} rows do not fit its first, with the delimiter "
                f"{self._cells.layout.delimiter!r}: {first_cause}. Correct the file, or pass delimiter="
            )

    def _convert(self, rows: Rows) -> Rows:
        cells = [csv_types.Column(each) for each in rows.batch.columns]
        for at, kinds in self._hoped.items():
            if min(kinds, key=csv_types.KINDS.index) not in cells[at].kinds(kinds):
                raise SchemaChanged
        columns = {self.names[at]: cells[at].convert(kind) for at, kind in self._kinds.items()}
        texts = [at for at, kind in self._kinds.items() if kind == "text" and rows.places]
        places = {self.names[at]: rows.places[str(at)] for at in texts}
        return rows._replace(batch=pa.RecordBatch.from_pydict(columns), places=places)
