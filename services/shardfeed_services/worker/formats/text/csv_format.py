"""CSV, TSV and the like."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from shardfeed_services.worker.formats.base import Format, Probe
from shardfeed_services.worker.formats.parsing.compression import is_compressed
from shardfeed_services.worker.formats.tables.options import TableOptions
from shardfeed_services.worker.formats.text.blocks import Rows, is_utf8, pieces, write_hopefully
from shardfeed_services.worker.formats.text.csv_escapes import doubled, has_backslashes
from shardfeed_services.worker.formats.text.csv_layout import layout_of
from shardfeed_services.worker.formats.text.names import check_encoding, suffix_of
from shardfeed_services.worker.index.escapes import CSV
from shardfeed_services.worker.index.writer import IndexWriter, OpenFile

SUFFIXES = (".csv", ".tsv", ".psv", ".tab")
_LONG_BYTES = 64


@dataclass(frozen=True)
class CsvOptions(TableOptions):
    """None leaves a choice to what the file shows."""

    delimiter: str | None = None
    header: bool | None = None
    names: tuple[str, ...] = ()
    as_text: tuple[str, ...] = ()
    decimal: Literal[".", ","] | None = None
    escape: Literal['"', "\\"] | None = None
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        check_encoding(self.encoding)
        if self.delimiter is not None and (len(self.delimiter.encode()) != 1 or self.delimiter in '" \r\n\0'):
            raise ValueError(f"delimiter is {self.delimiter!r}; expected one ASCII character, such as ';'")


class Csv(Format[CsvOptions]):
    """Columns of long text are served from a plain UTF-8 file. All else is stored."""

    name = "csv"
    options = CsvOptions
    priority = -20
    found_in_folders = False

    def recognises(self, probe: Probe, options: Mapping[str, Any]) -> bool:
        return probe.is_file and suffix_of(probe.path) in SUFFIXES

    def scan(self, path: Path, options: CsvOptions, out: IndexWriter) -> None:
        from shardfeed_services.worker.formats.tables.writer import TableWriter

        def write(hopeful: bool) -> None:
            located: list[str] | None = None if is_plain else []
            with TableWriter(path, options, out, CSV) as writer:
                for rows in csv_rows(file, options, out, hopeful):
                    if located is None and len(rows.lines):
                        located = [name for name, it in rows.places.items() if it.sizes.mean() >= _LONG_BYTES]
                    writer.add(rows.batch, bad=rows.bad, file=file.number, **rows.where(located or ()))

        with out.open(path) as file:
            is_plain = is_utf8(options.encoding) and not is_compressed(file.read(0, min(4, file.size)))
            write_hopefully(write, out)


def csv_rows(file: OpenFile, options: CsvOptions, out: IndexWriter, hopeful: bool = False) -> Iterator[Rows]:
    """The columns that the options need."""
    from shardfeed_services.worker.formats.text.csv_table import Cells, CsvTable, head_of

    text = functools.partial(pieces, file, options.encoding, out)
    head = head_of(text, file.name)
    if is_rewritten := options.escape == "\\" or (options.escape is None and has_backslashes(head)):
        if options.escape is None:
            out.note("a backslash is taken to escape a quote, as Spark writes it; escape='\"' says otherwise")
        text = functools.partial(doubled, text)
        head = head_of(text, file.name)
    layout = layout_of(head, file.name, options.delimiter, options.header, options.names)
    if not layout.names:
        return iter(())
    if unknown := sorted({*options.as_text} - {*layout.columns}):
        raise ValueError(f"{file.name} has no columns {unknown}; choose among {layout.columns}")
    if layout.title:
        out.note(f"the title above the table is left out: {layout.title[:80]!r}")
    for doubt in layout.doubts:
        out.note(doubt)
    if options.header is None and not layout.has_header and not options.names:
        out.note("the first row looks like data, so columns are numbered; header=True or names=[...] names them")
    needed = options.needed(layout.columns, Path(file.name))
    columns = None if options.columns is None else needed
    rows = CsvTable(Cells(text, file.name, layout), out.note, columns, options.as_text, options.decimal, hopeful).rows()
    return (each._replace(places={}) for each in rows) if is_rewritten else rows
