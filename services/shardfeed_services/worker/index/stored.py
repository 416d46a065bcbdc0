"""An index on disk: a manifest, and a folder of large blobs if it has any. It exists once its manifest does."""

from __future__ import annotations

import os
import shutil
import zlib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import msgpack

from shardfeed.arrays import Array
from shardfeed.errors import AccessError
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.index.blobs import map_part
from shardfeed_services.worker.index.columns import Column, Layout, Strings
from shardfeed_services.worker.index.files import File, Files, Inspector, file_of
from shardfeed_services.worker.index.inputs import base_of
from shardfeed_services.worker.roots import Roots

VERSION = 1
_MAGIC = b"SHARDFEED INDEX" + bytes([VERSION])


class Stored(NamedTuple):
    """An index that has been opened."""

    layout: Layout
    folder: Path
    tables: Array
    parts: dict[str, File]


def encode(layout: Layout) -> bytes:
    """A manifest's bytes."""
    body: bytes = msgpack.packb(layout)
    return _MAGIC + zlib.crc32(body).to_bytes(4, "little") + body


def decode(data: bytes) -> Layout | None:
    """The inverse of `encode`; None for a manifest that is damaged or of another version."""
    body = data[len(_MAGIC) + 4 :]
    if not data.startswith(_MAGIC + zlib.crc32(body).to_bytes(4, "little")):
        return None
    layout: Layout = msgpack.unpackb(body)
    return layout


def commit(manifest: Path, layout: Layout, draft: Path) -> None:
    """Makes `layout` and the blobs in `draft` the index at `manifest`. The caller holds its lock.

    Blobs reach the disk before the manifest names them. A manifest torn by a power cut fails its checksum.
    """
    sizes = {}
    for name in os.listdir(draft) if draft.exists() else ():
        with (draft / name).open("rb") as stream:
            os.fsync(stream.fileno())
            sizes[name] = os.fstat(stream.fileno()).st_size
    pending = draft.with_suffix(".manifest")
    try:
        pending.write_bytes(encode({**layout, "parts": sizes}))
        remove(manifest)
        if sizes:
            draft.rename(folder_of(manifest))
        pending.rename(manifest)
    finally:
        pending.unlink(missing_ok=True)


def load(manifest: Path) -> Stored | None:
    """Opens an index, or gives None if there is no sound one. It needs no lock."""
    folder = folder_of(manifest)
    try:
        with manifest.open("rb") as stream:
            if (layout := decode(stream.read())) is None:
                return None
            paths = {name: os.path.join(folder, name) for name in layout["parts"]}
            parts = {name: file_of(path, os.stat(path)) for name, path in paths.items()}
            tables = map_part(folder, layout["tables"])
            # A manifest is removed before its blobs are, so if it is still there, these were its own.
            unchanged = os.path.samestat(os.fstat(stream.fileno()), manifest.stat())
    except FileNotFoundError:
        return None
    whole = all(parts[name].size == size for name, size in layout["parts"].items())
    return Stored(layout, folder, tables, parts) if unchanged and whole else None


def remove(manifest: Path) -> None:
    """Removes an index, if it is there. What is mapped of it stays readable."""
    manifest.unlink(missing_ok=True)
    shutil.rmtree(folder_of(manifest), ignore_errors=True)


def folder_of(manifest: Path) -> Path:
    """It goes when the index does, with whatever else is in it."""
    return manifest.with_suffix(".parts")


class FieldColumns:
    """Where one field's samples lie. Each row in `bad_rows` starts a run of bad samples with one cause."""

    def __init__(self, layout: Layout, tables: Array) -> None:
        self.files, self.offsets, self.sizes, *self.dims = (Column(each, tables) for each in layout["columns"])
        self.bad_rows = Column(layout["bad_rows"], tables)
        self.causes = Strings(layout["causes"], tables)


class SourceIndex:
    """What the scan of one source found."""

    def __init__(self, stored: Stored) -> None:
        self.stored = stored
        self.source = pb.Source.FromString(stored.layout["source"])
        self.source.times = stored.layout.get("times", "")  # a draft has none yet
        self.base = base_of(self.source.path)
        self.files = Files(stored.layout["files"], stored.tables)

    @property
    def token(self) -> str:
        """Differs each time that an index is written."""
        return str(self.stored.layout["token"])

    @property
    def hashed_whole(self) -> bool:
        """Whether the fingerprint covers every byte of every sample."""
        return bool(self.stored.layout["hashed_whole"])

    @cached_property
    def keys(self) -> Strings:
        """Empty if the samples have none of their own."""
        return Strings(self.stored.layout["keys"], self.stored.tables)

    def field(self, name: str) -> FieldColumns:
        """One field's columns."""
        return FieldColumns(self.stored.layout["fields"][name], self.stored.tables)

    def values_file(self, name: str) -> int:
        """The number of the blob that holds a field's stored values."""
        return int(self.stored.layout["fields"][name]["values"])

    def walk(self) -> Iterator[tuple[str, File]]:
        """All that the scan looked at."""
        return self.files.walk(self.base)

    def outlived(self) -> bool:
        """Whether the source's own path has gone, or is a file that has changed. Unlike `changed`, it is one look."""
        try:
            status = os.stat(self.source.path)
        except OSError as error:
            return isinstance(error, FileNotFoundError | NotADirectoryError)
        path, file = next(self.walk(), ("", None))
        return (
            file is not None and path == self.source.path and not file.is_folder and file_of(file.path, status) != file
        )

    def changed(self, roots: Roots) -> str | None:
        """The first path that is no longer as the scan found it, or that these roots do not allow."""
        inspector = Inspector(roots)
        for path, file in self.walk():
            try:
                if inspector.look(path, file.is_folder) != file:
                    return path
            except AccessError:
                return path
        return None
