"""The two entries that describe a source: its index, and the record of one copy of its files.

An index says where samples lie in files that it knows only by number, so it suits every copy of them. A record says
that certain versions of certain files are such a copy.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from shardfeed.arrays import Array
from shardfeed.errors import AccessError
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.index.blobs import map_part
from shardfeed_services.worker.index.columns import Column, Manifest, Strings
from shardfeed_services.worker.index.entries import Entry
from shardfeed_services.worker.index.files import Files
from shardfeed_services.worker.index.inputs import base_of
from shardfeed_services.worker.storage.base import File
from shardfeed_services.worker.storage.files import DIGEST_BYTES, look
from shardfeed_services.worker.storage.probe import Inspector
from shardfeed_services.worker.storage.roots import Roots


class FieldColumns:
    """Where one field's samples lie. Each row in `bad_rows` starts a run of bad samples with one cause."""

    def __init__(self, manifest: Manifest, tables: Array) -> None:
        self.files, self.offsets, self.sizes, *self.dims = (Column(each, tables) for each in manifest["columns"])
        self.bad_rows = Column(manifest["bad_rows"], tables)
        self.causes = Strings(manifest["causes"], tables)


class Copy:
    """The record of one copy of a source. Its manifest has:

    - `path`, `files` and `version`: where it lies, all that the scan looked at, and a hash of that;
    - `index` and `code`: the key of its index, and the version of the scanner that made it;
    - `fingerprint` and `hashed_whole`: a hash of its samples, and whether that covers all their bytes;
    - `stamps`: the names under which its content may have been registered, the one to give out first;
    - `digests` of its files and the `whole` hash of its samples, each None until everything has been read for it;
    - `scanned`: it was scanned in this home, which therefore takes its digests.
    """

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self.manifest = entry.manifest
        self.path: str = entry.manifest["path"]
        self.base = base_of(self.path)
        self.files = Files(entry.manifest["files"], entry.tables)

    @cached_property
    def size(self) -> int:
        """The bytes in its files."""
        return sum(size for size in self.files.sizes if size > 0)

    @cached_property
    def digests(self) -> Array | None:
        """A row of bytes for each file, or None if they are not known."""
        part = self.manifest["digests"]
        if part is None or (isinstance(part, str) and not self.entry.checked(part)):
            return None
        return map_part(self.entry.folder, part).reshape(-1, DIGEST_BYTES)

    def holds(self, registered: pb.Source) -> bool:
        """Whether its samples are known to be those that were registered."""
        return self.manifest["fingerprint"] == registered.fingerprint and (
            self.manifest["hashed_whole"]
            or not {registered.stamp, registered.times}.isdisjoint(self.manifest["stamps"])
        )

    def walk(self) -> Iterator[tuple[str, File]]:
        """All that the scan looked at."""
        return self.files.walk(self.base)

    def changed(self, roots: Roots, *, files: bool = True, arrivals: bool = True) -> str | None:
        """The first path that is no longer as recorded, or that these roots do not allow.

        `arrivals` are the listings and the absent files, which matter to a new scan but to no indexed sample.
        """
        inspector = Inspector(roots)
        others = (self.files.entry(self.base, number) for number, size in enumerate(self.files.sizes) if size < 0)
        for path, file in self.walk() if files else others:
            try:
                if (arrivals or file.size >= 0) and inspector.look(path, file.is_folder) != file:
                    return path
            except AccessError:
                return path
        return None

    def outlived(self) -> bool:
        """Whether the source is a file that has gone or has another size. Unlike `changed`, it is one look.

        A folder is never outlived, since once it has grown, no scan could make this version's index again.
        """
        path, file = next(self.walk(), ("", None))
        if file is None or file.is_folder:
            return False
        try:
            return look(path, follow=True).size != file.size >= 0
        except OSError as error:
            return file.size >= 0 and isinstance(error, FileNotFoundError | NotADirectoryError)


class SourceIndex:
    """What the scan of one source found, joined with the copy in which it can be read."""

    def __init__(self, entry: Entry, copy: Copy) -> None:
        self.entry = entry
        self.copy = copy
        self.source = pb.Source.FromString(entry.manifest["source"])
        self.source.path = copy.path
        self.source.fingerprint = copy.manifest.get("fingerprint", "")  # a draft has neither yet
        self.source.stamp = copy.manifest.get("stamps", [""])[0]

    @cached_property
    def keys(self) -> Strings:
        """Empty if the samples have none of their own."""
        return Strings(self.entry.manifest["keys"], self.entry.tables)

    def field(self, name: str) -> FieldColumns:
        """One field's columns."""
        return FieldColumns(self.entry.manifest["fields"][name], self.entry.tables)

    def values_file(self, name: str) -> int:
        """The number of the blob that holds a field's stored values."""
        return int(self.entry.manifest["fields"][name]["values"])
