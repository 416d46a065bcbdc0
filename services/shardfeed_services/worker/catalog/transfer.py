"""Copies a source's entries between workers, so that storage which they share is scanned once."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from shardfeed.errors import DataError
from shardfeed.v1.catalog_pb2 import IndexChunk
from shardfeed_services.worker.index import entries
from shardfeed_services.worker.index.blobs import CHUNK_BYTES, Blob, read_part
from shardfeed_services.worker.index.entries import Entry

_PART = re.compile(r"tables|digests|part-[0-9]+")


def send(entry: Entry) -> Iterator[IndexChunk]:
    """The manifest, each part, and a chunk with no name."""
    encoded = entries.encode(entry.manifest)
    for start in range(0, len(encoded), CHUNK_BYTES):
        yield IndexChunk(name="manifest", data=encoded[start : start + CHUNK_BYTES])
    for part in entry.manifest["parts"]:
        for data in itertools.chain([b""], read_part(entry.folder, part)):
            yield IndexChunk(name=part, data=data)
    yield IndexChunk()


def receive(chunks: Iterator[IndexChunk], draft: Path) -> Entry:
    """Takes what one call of `send` gave, as a draft. A DataError means that it is damaged."""
    damaged = DataError("the other worker's index is damaged, or of another version")
    pieces = itertools.groupby(itertools.takewhile(lambda chunk: chunk.name, chunks), lambda chunk: chunk.name)
    encoded = next((b"".join(chunk.data for chunk in group) for _, group in pieces), b"")
    if (manifest := entries.decode(encoded)) is None:
        raise damaged
    for name, group in pieces:
        if name not in manifest["parts"] or not _PART.fullmatch(name):
            raise damaged
        blob = Blob(draft, name)
        for chunk in group:
            blob.write(chunk.data)
        blob.spill()
    if not all((draft / name).is_file() for name in manifest["parts"]):
        raise damaged
    entry = Entry.of_draft(manifest, draft)
    if not all(map(entry.checked, manifest["parts"])):
        raise damaged
    return entry
