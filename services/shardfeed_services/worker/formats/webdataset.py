"""WebDataset: a tar in which neighbouring files with one name, and different extensions, make a sample."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from shardfeed_services.worker.formats.base import Format, Probe
from shardfeed_services.worker.formats.parsing import tar
from shardfeed_services.worker.formats.parsing.compression import inflated_head, unpack
from shardfeed_services.worker.formats.parsing.members import Members, check_parse, turn_upright
from shardfeed_services.worker.formats.parsing.tar_samples import IrregularError, TarSamples
from shardfeed_services.worker.index.writer import IndexWriter, OpenFile

_BUFFER_BYTES = 32 << 10


@dataclass(frozen=True)
class WebDatasetOptions:
    """`rename` maps extensions to field names. The members in `parse` are split into a field for each item."""

    rename: dict[str, str] = field(default_factory=dict)
    parse: tuple[str, ...] = ()
    dotted: Literal["key", "field"] | None = None
    """What the 7 of "cat.7.jpg" is part of. None leaves that to what the tar shows."""
    upright: bool = False

    def __post_init__(self) -> None:
        check_parse(self.parse)


class WebDataset(Format[WebDatasetOptions]):
    """One source for each shard. Member names are only keys: no path is ever made from one."""

    name = "webdataset"
    options = WebDatasetOptions

    def recognises(self, probe: Probe, options: Mapping[str, Any]) -> bool:
        named = probe.is_file and probe.path.name.endswith((".tar", ".tgz", ".tar.gz"))
        return named or tar.is_header(probe.head[: tar.BLOCK]) or tar.is_header(inflated_head(probe.head))

    def scan(self, path: Path, options: WebDatasetOptions, out: IndexWriter) -> None:
        with out.open(path) as file:
            if file.stream.read(2) == b"\x1f\x8b":
                with unpack(file, out) as copy:
                    _scan(copy, options, out)
            else:
                _scan(file, options, out)


def _scan(file: OpenFile, options: WebDatasetOptions, out: IndexWriter) -> None:
    with file.new_stream(_BUFFER_BYTES) as stream:
        samples = TarSamples(file, stream, options.rename, options.dotted, out)
        notes = len(out.notes)
        for way in samples.ways():
            with suppress(IrregularError):
                members = Members(samples, out, options.parse, options.rename, samples.optional)
                for keys, columns in way():
                    out.keys(keys)
                    members.add(columns, len(keys))
                members.close()
                break
            out.restart()
            del out.notes[notes:]
    if options.upright:
        turn_upright(out)


FORMATS = [WebDataset()]
