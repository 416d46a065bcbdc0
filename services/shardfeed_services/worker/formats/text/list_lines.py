"""Splits a file list into paths, labels and further columns."""

from __future__ import annotations

import functools
import io
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pyarrow.compute as pc

from shardfeed.errors import DataError
from shardfeed_services.worker.formats.text.blocks import Rows, Window, wrong_encoding
from shardfeed_services.worker.formats.text.csv_layout import Layout, layout_of
from shardfeed_services.worker.formats.text.csv_table import Cells, CsvTable, Text, head_of
from shardfeed_services.worker.formats.text.names import IMAGE_EXTENSION, NUMBER

MAX_LINE_CHARACTERS = 16384

_MAX_HEADING_LINES = 20
# The extension marks the end of the path, so that both the path and a text label may hold spaces.
_PATH_END = re.compile(rf"{IMAGE_EXTENSION}\"?(?=[\s,;]|$)")
_DELIMITER = re.compile(rf"[^\t]*(\t)\s*\S|.*?{IMAGE_EXTENSION}\"? *([,;|])")
_DECIMAL_COMMAS = re.compile(r"(\s*[+-]?\d+(,\d+)?\b)+\s*")
_NUMBER_FIRST = re.compile(rf"{NUMBER}\s*[\t,;]\S")


class Line(NamedTuple):
    """Several numbers in a label have spaces between them."""

    number: int
    path: str
    label: str


class ListLines:
    """A list that is a regular table is read as one. In any other, the label is all that follows the path."""

    def __init__(self, text: Text, name: str, labels: str | None, is_file: Callable[[str], bool]) -> None:
        self._text, self._name, self._labels, self._is_file = text, name, labels, is_file
        self._cells: Cells | None = None
        self._label_columns = [1]
        self._first = 1
        self.heading = ""
        """The first line, if it is a title or a header."""
        head = head_of(text, name)
        lines = list(itertools.islice(self._lines(), _MAX_HEADING_LINES))
        if first := next((each for each in lines if self._is_sample(each[1])), None):
            self._first, self.heading = first[0], lines[0][1] if first != lines[0] else ""
            if found := _DELIMITER.match(first[1]):
                delimiter = found[1] or found[2]
                if first[1].startswith('"') or delimiter not in self._split(first[1])[0] or delimiter == "|":
                    self._try_table(head, delimiter)
            elif labels not in ("text", "none"):
                self._try_words()

    def __iter__(self) -> Iterator[Line]:
        if self._cells is None:
            split = (lambda line: (line, "")) if self._labels == "none" else self._split
            yield from (Line(number, *split(line)) for number, line in self._lines() if number >= self._first)
            return
        for rows in self._cells.map(lambda rows: rows):
            paths, *parts = (rows.batch[at].to_pylist() for at in (0, *self._label_columns))
            labels: Iterator[str] = map(" ".join, zip(*parts, strict=True)) if parts else itertools.repeat("")
            if self._cells.layout.delimiter == ";" and self._labels != "text":
                labels = (each.replace(",", ".") if _DECIMAL_COMMAS.fullmatch(each) else each for each in labels)
            yield from map(Line, rows.lines.tolist(), map(str.strip, paths), map(str.strip, labels))

    def other_columns(self, note: Callable[[str], None]) -> Iterator[Any]:
        """Record batches of the columns that are neither the path nor the label, if there are any."""
        if self._cells:
            names = self._cells.layout.columns
            others = [name for at, name in enumerate(names) if at and at not in self._label_columns]
            if others:
                yield from (rows.batch for rows in CsvTable(self._cells, note, others).rows())

    def _is_sample(self, line: str) -> bool:
        path, label = self._split(line)
        is_labelled = re.fullmatch(NUMBER, label) and " " not in path
        return (not line.startswith("#") and bool(is_labelled or re.search(r"\.\w+$", path))) or self._is_file(path)

    def _try_table(self, head: str, delimiter: str) -> None:
        lines = io.StringIO(head, newline="").readlines()
        above = [each for each in lines[: self._first - 1] if each.strip()][-1:]
        body = "".join(lines[self._first - 1 :])
        layout = layout_of(body, self._name, delimiter, header=False)
        header = layout_of("".join(above), self._name, delimiter, header=True).names
        if len(header) == len(layout.names):
            layout = layout._replace(names=header, has_header=True)
        layout = layout._replace(first_line=self._first)
        cells = Cells(self._text, self._name, layout)
        if delimiter == "\t" and cells.quoted:
            # Quotes round a label are its own, unless something shows that the list's writer added them.
            cells.quoted = bool(re.search(r'(?m)^"|\t"[^"\t\r\n]*(""|[\t\r\n])', head))
        # In `a.jpg,a cat, asleep`, the space shows that the second comma is the caption's.
        is_caption = delimiter != "\t" and re.match(
            rf'[^"\n]*?{IMAGE_EXTENSION}{delimiter}[^"\s\d][^"\n]*{delimiter} ', body
        )
        if len(layout.names) > 1 and (layout.has_header or delimiter == "|" or not is_caption):
            self._use(cells)

    def _try_words(self) -> None:
        """Words are columns if every line has as many, and the first after the path is a number but not all are."""
        widths, wordy = set(), False
        for number, line in self._lines():
            if number >= self._first:
                words = line.split()
                widths.add(len(words))
                if len(widths) > 1 or len(words) < 3 or not re.fullmatch(NUMBER, words[1]) or "\t" in line:
                    return
                wordy = wordy or not all(re.fullmatch(NUMBER, word) for word in words[2:])
        if wordy and self._split(line)[0] == words[0]:
            layout = Layout("\t", [""] * len(words), False, self._first, False, "")
            self._use(Cells(self._tabbed, self._name, layout))

    def _tabbed(self) -> Iterator[bytes]:
        last = 0
        for number, line in self._lines():
            yield ("\n" * (number - last - (not last)) + "\t".join(line.split())).encode()
            last = number

    def _use(self, cells: Cells) -> None:
        """Reads the list as this table, if every row fits."""
        names = cells.layout.names
        looks = list(cells.map(functools.partial(_look, numbers=len(names) > 2 and not cells.layout.has_header)))
        is_numbers = all(numbers for _, numbers in looks)
        is_one_text = is_numbers and self._labels == "text" and cells.layout.delimiter == ","  # such as 1,000
        if is_one_text or not all(fits for fits, _ in looks):
            return
        self._cells = cells
        if self._labels == "none":
            self._label_columns = []
        elif cells.layout.has_header and len(names) > 2:
            self._label_columns = [at for at, name in enumerate(names) if name.lower() == "label"][:1]
        elif self._labels != "text" and is_numbers:
            self._label_columns = list(range(1, len(names)))

    def _lines(self) -> Iterator[tuple[int, str]]:
        """The lines that are not blank, and their numbers."""
        window = Window(self._text(), self._name)
        while window.fill():
            lines = window.data.splitlines(keepends=True)
            for number, line in enumerate(lines, window.line):
                if len(line) >= MAX_LINE_CHARACTERS and len(line.decode(errors="replace")) >= MAX_LINE_CHARACTERS:
                    raise DataError(
                        f"{self._name}, line {number}: it is past the limit of {MAX_LINE_CHARACTERS} characters"
                    )
            whole = lines if window.last else lines[:-1]
            for number, line in enumerate(whole, window.line):
                try:
                    if text := line.decode().strip():
                        yield number, text
                except UnicodeError as error:
                    raise wrong_encoding(self._name, "UTF-8", f"line {number}: {error}") from None
            window.take(sum(map(len, whole)), len(whole))

    def _split(self, line: str) -> tuple[str, str]:
        separator = "\t"
        if "\t" in line:
            path, _, label = line.partition("\t")
        elif ends := [each.end() for each in _PATH_END.finditer(line)]:
            # A caption may name a file, and a path may have an extension within it.
            end = (
                ends[0] if len(ends) == 1 else next((it for it in ends if self._is_file(_unquoted(line[:it]))), ends[0])
            )
            path, separator, label = line[:end], line[end : end + 1], line[end + 1 :]
        else:
            path, label = line.rsplit(None, 1) if " " in line else (line, "")
        path, label = path.strip(), label.strip()
        if path.startswith('"') or (separator in ",;" and re.fullmatch(r'"([^"]|"")*"', label)):
            return _unquoted(path), _unquoted(label)
        return path, label

    def check(self, line: Line) -> None:
        """Refuses a label that has further columns in it, as it would in a list whose lines differ in length."""
        if self._cells is None and ("\t" in line.label or (self._labels is None and _is_glued(line.label))):
            raise DataError(
                f"{self._name}, line {line.number}: {line.label[:80]!r} is several columns, but other lines have "
                "another number of them; give every line as many, or pass labels='text' if it is one label"
            )


def _is_glued(label: str) -> bool:
    return bool(_NUMBER_FIRST.match(label)) and not re.match(r"\d{1,3}(,\d{3})+\b", label)


def _look(rows: Rows, numbers: bool) -> tuple[bool, bool]:
    """Whether all rows fit, and whether all their cells but the first are numbers."""
    cells = (pc.utf8_trim_whitespace(each) for each in rows.batch.columns[1:])
    return not rows.bad, numbers and all(
        pc.all(pc.match_substring_regex(each, f"^({NUMBER}|[+-]?\\d+,\\d+)$")).as_py() for each in cells
    )


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell
