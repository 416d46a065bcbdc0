"""Copies a source's index between workers, so that storage which they share is scanned once."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from shardfeed.errors import DataError
from shardfeed.v1 import catalog_pb2 as pb
from shardfeed.v1 import dataset_pb2
from shardfeed_services.worker.index import stored
from shardfeed_services.worker.index.blobs import Blob, map_part, read_part
from shardfeed_services.worker.index.columns import Layout, Tables
from shardfeed_services.worker.index.files import Files, FilesWriter, Inspector
from shardfeed_services.worker.index.fingerprint import layout_digest
from shardfeed_services.worker.index.inputs import base_of
from shardfeed_services.worker.index.store import draft_index
from shardfeed_services.worker.roots import Roots

_PART = re.compile(r"part-[0-9]+")
_MESSAGE_BYTES = 1 << 20


def send(index: stored.SourceIndex) -> Iterator[pb.IndexChunk]:
    """The manifest and the tables come first, so that a receiver can decline before the large blobs."""
    layout = index.stored.layout
    manifest = stored.encode({**layout, "tables": b"", "digest": layout_digest(index)})
    for start in range(0, len(manifest), _MESSAGE_BYTES):
        yield pb.IndexChunk(name="manifest", data=manifest[start : start + _MESSAGE_BYTES])
    blobs = [("tables", layout["tables"]), *((part, part) for part in layout["owned"] if isinstance(part, str))]
    for name, part in blobs:
        for data in itertools.chain([b""], read_part(index.stored.folder, part)):
            yield pb.IndexChunk(name=name, data=data)


def receive(chunks: Iterator[pb.IndexChunk], source: dataset_pb2.Source, roots: Roots, draft: Path) -> Layout:
    """Writes what `send` gave as an index of this worker's own files. A DataError means that it does not fit them."""
    pieces = ((name, (chunk.data for chunk in group)) for name, group in itertools.groupby(chunks, lambda it: it.name))
    unfit = DataError(f"the other worker's index does not describe {source.path} as it is here")
    layout = stored.decode(b"".join(next(pieces)[1]))
    if layout is None or dataset_pb2.Source.FromString(layout["source"]).fingerprint != source.fingerprint:
        raise unfit

    tables = Tables(draft)
    for data in next(pieces)[1]:
        tables.blob.write(data)
    base, inspector, files = base_of(source.path), Inspector(roots), FilesWriter(tables)
    for path, theirs in Files(layout["files"], map_part(draft, tables.blob.finish())).walk(base):
        ours = inspector.look(path, theirs.is_folder)
        if ours.size != theirs.size:
            raise unfit
        files.add(base, path, ours)
    layout |= {"files": files.finish(), "tables": tables.blob.finish()}
    if layout_digest(draft_index(layout, draft)) != layout.pop("digest"):
        raise unfit

    for name, datas in pieces:
        if not _PART.fullmatch(name):
            raise unfit
        blob = Blob(draft, name)
        for data in datas:
            blob.write(data)
        blob.spill()
    return layout
