"""Registers a path in this process, with no cluster, and reads every sample back through its index."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from shardfeed.cluster.connection import Connection
from shardfeed.schema import image_lists
from shardfeed.schema.notes import notes_on
from shardfeed.schema.nulls import NULL, gives_nulls
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed.v1.catalog_pb2 import ScanRequest
from shardfeed_services.merging import dataset_fingerprint, merge_fields
from shardfeed_services.worker.catalog.service import Catalog
from shardfeed_services.worker.index import escapes
from shardfeed_services.worker.index.reader import Index
from shardfeed_services.worker.index.records import Bad
from shardfeed_services.worker.storage.roots import Roots

__all__ = ["Bad", "Scanned", "dataset_of", "origin_of", "read_field", "register", "scan"]


@dataclass
class Scanned:
    """All that a dataset holds. `scanned["label"]` is that field's value for each sample.

    A value is an array (ARRAY, as stored), str (TEXT), bytes (IMAGE and BYTES), a list of bytes (IMAGES),
    None or NaN for a null that is served, or `Bad(cause)`.
    """

    dataset: pb.Dataset
    format: str
    fields: dict[str, pb.Field]
    keys: list[str]
    values: dict[str, list[Any]]
    notes: list[str]
    fingerprint: str

    def __len__(self) -> int:
        return self.dataset.count

    def __getitem__(self, field: str) -> list[Any]:
        return self.values[field]


def scan(
    path: str | Path | Sequence[str | Path], format: str = "", *, roots: Sequence[Path] = (Path("/"),), **options: Any
) -> Scanned:
    """Finds, scans and reads what `register(path, format=format, **options)` would, and raises what it would."""
    origin = origin_of(path, format, **options)
    with tempfile.TemporaryDirectory() as home, Connection([], "token") as connection:
        catalog = Catalog(Path(home), Roots(roots), connection)
        dataset = register(catalog, origin)
        index = catalog.index(dataset.id)
        catalog.forget(dataset.id)
        return Scanned(
            dataset=dataset,
            format=dataset.sources[0].format,
            fields={field.name: field for field in dataset.fields},
            keys=index.keys(np.arange(dataset.count)),
            values={field.name: read_field(index, field.name) for field in dataset.fields},
            notes=notes_on(dataset),
            fingerprint=dataset.fingerprint,
        )


def register(catalog: Catalog, origin: pb.Origin, id: str = "scanned") -> pb.Dataset:
    """What a coordinator would have one worker do."""
    requests = [ScanRequest(source=it, origin=origin) for it in catalog.ListSources(origin, None).sources]
    dataset = dataset_of(origin, [list(catalog.ScanSource(request, None))[-1].source for request in requests], id)
    assert not catalog.prepare(dataset, []).conflicts
    return dataset


def origin_of(path: str | Path | Sequence[str | Path], format: str = "", **options: Any) -> pb.Origin:
    """The message that `register` sends."""
    origin = pb.Origin(paths=[str(path)] if isinstance(path, str | Path) else map(str, path), format=format)
    origin.options.update({name: list(value) if isinstance(value, tuple) else value for name, value in options.items()})
    return origin


def dataset_of(origin: pb.Origin, sources: Sequence[pb.Source], id: str = "scanned") -> pb.Dataset:
    """The dataset that a coordinator makes of scanned sources, less its shards."""
    return pb.Dataset(
        id=id,
        name=id,
        origin=origin,
        sources=sources,
        count=sum(source.count for source in sources),
        fields=merge_fields(sources, origin.paths),
        fingerprint=dataset_fingerprint(sources),
    )


def read_field(index: Index, name: str, ids: Sequence[int] | None = None) -> list[Any]:
    """One field's values for these ids, or for all, by plain reads of the files that the index names."""
    field = next(field for field in index.dataset.fields if field.name == name)
    ids = range(index.dataset.count) if ids is None else ids
    found = index.locate(name, np.array(ids, np.int64))
    dtypes = index.dtypes(name, np.array(ids, np.int64))
    values: list[Any] = []
    for row, id in enumerate(ids):
        if found.sizes[row] < 0:
            cause = index.cause(name, id)
            null = np.array(np.nan, field.dtype) if field.dtype.startswith("float") else None
            values.append(null if cause == NULL and gives_nulls(field) else Bad(cause))
            continue
        with open(index.file(found.files[row]).path, "rb") as stream:
            stream.seek(found.offsets[row])
            data = stream.read(found.sizes[row])
        if field.kind == pb.Field.ARRAY:
            shape = field.shape if found.shapes is None else found.shapes[row]
            values.append(
                np.frombuffer(data, field.dtype if dtypes is None else dtypes[row])
                .astype(field.dtype)
                .reshape(tuple(shape))
            )
        elif (kinds := index.escapes(name, np.array([id]))) is not None and kinds[0] == escapes.JSON:
            values.append(json.loads(b'"%s"' % data))
        elif kinds is not None and kinds[0] == escapes.CSV and data.startswith(b'"'):
            values.append(data[1:].replace(b'""', b'"').decode())
        elif field.kind == pb.Field.IMAGES:
            values.append(image_lists.unpack(data))
        elif field.encoding == "JSON" and data == b"null":
            values.append(None)
        else:
            values.append(data.decode() if field.kind == pb.Field.TEXT else data)
    return values
