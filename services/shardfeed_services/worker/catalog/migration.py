"""Turns an index of version 1 into entries of today, for a registered source that a scan no longer reads as it did.

Its columns are as they are today. It has no checksums for its parts, so it counts only if the fingerprint comes out.
"""

from __future__ import annotations

import hashlib
import json
import os
import zlib
from pathlib import Path

import msgpack
from google.protobuf.json_format import MessageToDict

from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.catalog.scanning import hash_unchanged
from shardfeed_services.worker.index.blobs import Blob, map_part, read_part
from shardfeed_services.worker.index.columns import Column, Strings, Tables
from shardfeed_services.worker.index.entries import Entry
from shardfeed_services.worker.index.files import FilesWriter
from shardfeed_services.worker.index.inputs import base_of
from shardfeed_services.worker.index.source_index import Copy, SourceIndex
from shardfeed_services.worker.storage.base import FOLDER, File
from shardfeed_services.worker.storage.probe import Inspector
from shardfeed_services.worker.storage.roots import Roots

_MAGIC = b"SHARDFEED INDEX\x01"


def migrate(home: Path, source: pb.Source, origin: pb.Origin, roots: Roots, drafts: Path) -> SourceIndex | None:
    """Drafts as a scan gives them, if the home has such an index and it gives the source's fingerprint."""
    place = json.dumps([source.path, source.format, MessageToDict(origin.options)], sort_keys=True)
    folder, name = home / "indexes/v1/sources", hashlib.sha256(place.encode()).hexdigest()[:32]
    try:
        data = b"".join(read_part(folder, f"{name}.index"))
        body = data[len(_MAGIC) + 4 :]
        if not data.startswith(_MAGIC + zlib.crc32(body).to_bytes(4, "little")):
            return None
        old = msgpack.unpackb(body)
        for part in old["parts"]:
            blob = Blob(drafts / "index", part)
            for piece in read_part(folder / f"{name}.parts", part):
                blob.write(piece)
            blob.spill()
    except FileNotFoundError:
        return None
    tables, files = map_part(drafts / "index", old["tables"]), old["files"]
    base, inspector, record = base_of(source.path), Inspector(roots), Tables(drafts / "copy")
    found = FilesWriter(record)
    columns = (Column(files[each], tables) for each in ("sizes", "times"))
    for relative, size, listing in zip(Strings(files["names"], tables), *columns, strict=True):
        path = os.path.join(base, os.fsdecode(relative))
        file = inspector.look(path) if size >= 0 else File(path, size, listing.to_bytes(7) if size == FOLDER else b"")
        if file.size != size:
            return None
        found.add(base, path, file)
    index = {each: old[each] for each in ("fields", "keys", "witnesses", "owned", "tables", "source")}
    copy = {"path": source.path, "files": found.finish(), "tables": record.blob.finish()}
    draft = SourceIndex(Entry.of_draft(index, drafts / "index"), Copy(Entry.of_draft(copy, record.folder)))
    fingerprint, whole = hash_unchanged(draft, roots)
    draft.copy.manifest.update(fingerprint=fingerprint, hashed_whole=whole)
    return draft if fingerprint == source.fingerprint else None
