"""What a scanner writes to."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from shardfeed.errors import DataError, LimitError
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.index.columns import Manifest, StringsWriter, Tables
from shardfeed_services.worker.index.entries import Entry
from shardfeed_services.worker.index.fields import FieldWriter
from shardfeed_services.worker.index.inputs import MAX_EXPANSION, Inputs, OpenFile
from shardfeed_services.worker.storage.base import ABSENT
from shardfeed_services.worker.storage.files import open_file, visible_names
from shardfeed_services.worker.storage.probe import Probe
from shardfeed_services.worker.storage.roots import Roots

__all__ = ["FieldWriter", "IndexWriter", "OpenFile"]

MAX_FIELDS = 1024
MAX_DIMENSIONS = 16
_MAX_NOTES = 16
_ROOM_WORTH_A_NOTE = 1 << 20

Report = Callable[[int, int], None]
"""Is told the units done, and the units in all or 0. It may raise to end the scan."""


class IndexWriter:
    """Collects one source's index, in flat memory.

        with out.open(path) as file:
            out.field(pb.Field(name="tokens", dtype="uint16", shape=[512])).stride(file.number, 0, file.size // 1024)

    All that a scanner reaches through it is checked against the worker's roots (AccessError), and recorded, so that
    a change during the scan or after it is noticed. For samples that come as dicts, see `index.records.Records`.
    """

    def __init__(
        self, source: Path, roots: Roots, folder: Path, report: Report, max_expansion: float = MAX_EXPANSION
    ) -> None:
        self.fields: dict[str, FieldWriter] = {}
        self.notes: list[str] = []
        self.null_fields: list[str] = []
        """Columns that hold only nulls and have no type. Other sources may know it."""
        self.partitions: list[pb.Partition] = []
        self.source = source
        self._roots = roots
        self._report = report
        self._tables = Tables(folder / "index")
        self._file_tables = Tables(folder / "copy")
        self._inputs = Inputs(source, roots, self._file_tables, max_expansion)
        self._keys = StringsWriter(self._tables)
        self._unpacked = False

    def open(self, path: str | Path) -> OpenFile:
        """Opens a file that the scan reads. Call it once a file, also when a library does the reading."""
        number, file = self._inputs.add(path, read=True)
        if file.size == ABSENT:
            raise DataError(f"{path} is missing or is not a regular file, and {self.source} cannot be read without it")
        return OpenFile(number, str(path), file.path, file.size, open_file(file.path))

    def file(self, path: str | Path) -> tuple[int, int] | None:
        """Declares a file without opening it, and gives its number and size; None if no regular file is there.

        It is meant for millions of calls. Use it too to test for an optional file, whose arrival is then noticed.
        """
        number, file = self._inputs.add(path)
        return None if file.size == ABSENT else (number, file.size)

    def listdir(self, folder: str | Path) -> list[str]:
        """The names in a folder, less the hidden ones, sorted as text. A name that comes or goes later is noticed."""
        return visible_names(self._inputs.add(folder, folder=True)[1].path)

    def probe(self, path: Path) -> Probe:
        """Looks at a path, and records nothing."""
        return Probe(path, self._roots)

    def unpack(self, chunks: Iterable[bytes | memoryview]) -> OpenFile:
        """Writes what cannot be read at an offset to a file beside the index, in which samples can then be located.

        Keep chunks small. Past the limit on expansion it is a LimitError. The user is told the room taken.
        """
        blob = self._tables.new_blob()
        for chunk in chunks:
            self._inputs.grow(len(chunk))
            blob.write(chunk)
        blob.spill()
        self._unpacked = True
        name = f"{self.source} (unpacked)"
        return OpenFile(self._inputs.own(blob), name, str(blob.path), blob.size, open_file(str(blob.path)))

    def expect(self, size: int) -> None:
        """Raises the LimitError at once if unpacking or storing `size` more bytes would. Open the original first."""
        self._inputs.expect(size)

    def field(self, field: pb.Field) -> FieldWriter:
        """Declares a field. An ARRAY has a dtype, and a shape with -1 wherever samples might differ.

        One that is declared late starts at sample 0 like any other: call `bad` for the samples that lacked it.
        """
        field = pb.Field.FromString(field.SerializeToString())
        if field.name in self.fields:
            raise DataError(f"{self.source} has two fields named {field.name!r}")
        if len(self.fields) == MAX_FIELDS:
            raise LimitError(f"{self.source} has more than the limit of {MAX_FIELDS} fields")
        if field.kind == pb.Field.ARRAY:
            dtype = np.dtype(field.dtype)
            if dtype.kind not in "biufc" or len(field.shape) > MAX_DIMENSIONS or min(field.shape, default=0) < -1:
                raise DataError(
                    f"{self.source}: the field {field.name!r} is {dtype} of the shape {tuple(field.shape)}, but an "
                    f"array must hold numbers or booleans in at most {MAX_DIMENSIONS} dimensions"
                )
            field.dtype = dtype.name
        self.fields[field.name] = FieldWriter(field, self._tables, self._inputs)
        return self.fields[field.name]

    def restart(self) -> None:
        """Drops every field and key, for a scanner that has found out that it guessed the schema wrongly."""
        for writer in self.fields.values():
            writer.discard()
        self.fields.clear()
        self.null_fields.clear()
        self.partitions.clear()
        self._keys = StringsWriter(self._tables)

    def key(self, key: str | bytes) -> None:
        """Appends one sample's key. Give every sample one, or none: they are then "FILE NAME:RECORD NUMBER".

        Keys enter the fingerprint, so they must not depend on where the source lies.
        """
        self._keys.add(_encode(key))

    def keys(self, keys: Sequence[str] | Sequence[bytes]) -> None:
        """Appends many samples' keys."""
        self._keys.extend([_encode(key) for key in keys])

    def progress(self, done: int, total: int = 0) -> None:
        """Says how far the scan is, in any unit. It is cheap. An abandoned scan ends here, so call it often."""
        self._report(done, total)

    def note(self, text: str) -> None:
        """Tells the user something about this source when it is registered."""
        text = text.encode(errors="backslashreplace").decode()
        if text not in self.notes and len(self.notes) < _MAX_NOTES:
            self.notes.append(text)

    def finish(self, format_name: str) -> tuple[Entry, Entry]:
        """Called by the store when the scan has ended. Gives drafts of the index and of the record of its files."""
        counts = {name: writer.count for name, writer in self.fields.items()}
        if self._keys.rows:
            counts["the keys"] = self._keys.rows
        if len(set(counts.values())) > 1:
            raise DataError(f"{self.source}: all fields must have as many samples, but the counts are {counts}")
        manifest: Manifest = {
            "fields": {name: writer.finish() for name, writer in self.fields.items()},
            "keys": self._keys.finish(),
            "witnesses": self._inputs.witnesses(),
            "owned": [blob.finish() for blob in self._inputs.owned],
            "tables": self._tables.blob.finish(),
        }
        kept = {part for part in (manifest["tables"], *manifest["owned"]) if isinstance(part, str)}
        for part in self._tables.folder.glob("*"):
            if part.name not in kept:  # left by a restart
                part.unlink()
        fields = [writer.field for writer in self.fields.values()]
        count = max(counts.values()) if fields else 0
        source = pb.Source(format=format_name, count=count, fields=fields, notes=self.notes)
        source.null_fields.extend(self.null_fields)
        source.partitions.extend(self.partitions)
        if self._unpacked or self._inputs.owned_bytes >= _ROOM_WORTH_A_NOTE:
            source.unpacked_bytes = self._inputs.owned_bytes
        manifest["source"] = source.SerializeToString(deterministic=True)
        copy: Manifest = {"path": str(self.source), "files": self._inputs.files.finish()}
        copy["tables"] = self._file_tables.blob.finish()
        return Entry.of_draft(manifest, self._tables.folder), Entry.of_draft(copy, self._file_tables.folder)


def _encode(key: str | bytes) -> bytes:
    return key.encode(errors="surrogateescape") if isinstance(key, str) else key
