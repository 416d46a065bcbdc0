"""Sorts the names in a tree of folders into images, the files beside them, and the rest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from shardfeed_services.worker.formats.base import SPARE_SUFFIXES, Probe
from shardfeed_services.worker.index.images import is_image, is_image_name
from shardfeed_services.worker.index.writer import FieldWriter, IndexWriter

METADATA_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")

_NO_DATA_FOLDERS = ("@eaDir", "$RECYCLE.BIN", "_temporary")
# Some of these start as a TIFF does, but are a camera's raw file or a smaller copy of an image.
_NO_DATA = (
    *SPARE_SUFFIXES,
    *(".cr2", ".nef", ".dng", ".arw", ".pef", ".ovr", ".thm", ".xmp", ".aae", ".aux.xml", ".tfw", ".md5", ".sha256"),
    *(".image", ".label"),  # no field can have these names
)
_NO_IMAGES = (*_NO_DATA, ".txt", ".json", ".jsonl", ".xml", ".csv", ".npy", ".parquet", ".tar")


@dataclass
class Listing:
    """One folder. A folder that is named like an image is among `images`: move it to `below` to have it walked."""

    prefix: str
    images: list[str] = field(default_factory=list)
    beside: dict[str, dict[str, str]] = field(default_factory=dict)
    """By an image's stem or whole name, and then by extension, the name of a file that goes with it."""
    others: list[str] = field(default_factory=list)
    below: list[str] = field(default_factory=list)

    def files_of(self, image: str) -> dict[str, str]:
        """The names of the files beside an image, by extension."""
        return self.beside.get(stem_of(image), {}) | self.beside.get(image, {})


@dataclass
class Survey:
    """What a tree holds. `counts` and `firsts` are by subfolder of the root: its images, and the first of them."""

    top: Listing
    counts: dict[str, int] = field(default_factory=dict)
    firsts: dict[str, str] = field(default_factory=dict)
    with_other_files: set[str] = field(default_factory=set)
    nested: bool = False
    """Whether any image lies more than one folder down."""
    beside: Counter[str] = field(default_factory=Counter)
    others: Counter[str] = field(default_factory=Counter)
    metadata: list[str] = field(default_factory=list)

    @property
    def total(self) -> int:
        return len(self.top.images) + sum(self.counts.values())


def survey(root: Path, out: IndexWriter) -> Survey:
    """Looks only at names, and at the first bytes of files whose names say nothing."""
    found = Survey(_list(root, "", out))
    _count(found, found.top)
    for folder in found.top.below:
        found.counts[folder] = 0
        for listing in walk(root, f"{folder}/", out):
            _count(found, listing)
            found.counts[folder] += len(listing.images)
            if listing.images:
                found.firsts.setdefault(folder, listing.images[0])
                found.nested |= listing.prefix != f"{folder}/"
            if listing.others:
                found.with_other_files.add(folder)
    return found


def walk(root: Path, prefix: str, out: IndexWriter) -> Iterator[Listing]:
    """The folder root/prefix and those at any depth under it. A link back to a folder is not followed."""
    waiting, seen = [prefix], {out.probe(root).resolved} if prefix else set()
    while waiting:
        prefix = waiting.pop()
        if (resolved := out.probe(root / prefix).resolved) not in seen:
            seen.add(resolved)
            yield (listing := _list(root, prefix, out))
            waiting += (f"{prefix}{name}/" for name in sorted(listing.below, reverse=True))


def add_image(image: FieldWriter, found: tuple[int, int] | None) -> None:
    """Appends the whole of a file that `IndexWriter.file` looked for."""
    if found and found[1]:
        image.locate_one(found[0], 0, found[1])
    else:
        image.bad("the file is empty" if found else "the file is missing")


def holds_image(file: Probe) -> bool:
    """Whether a file that is not named as an image is one."""
    with suppress(PermissionError):
        return not file.path.name.lower().endswith(_NO_IMAGES) and is_image(file.head)
    return False


def stem_of(name: str) -> str:
    return name.rpartition(".")[0] or name


def owner_of(name: str, stems: set[str]) -> str:
    """The longest of `stems` that a name has before one of its dots, or nothing."""
    while (name := name.rpartition(".")[0]) and name not in stems:
        pass
    return name


def _list(root: Path, prefix: str, out: IndexWriter) -> Listing:
    listing, rest = Listing(prefix), list[str]()
    for name in out.listdir(root / prefix):
        (listing.images if is_image_name(name) else rest).append(name)
    stems = {*listing.images, *map(stem_of, listing.images)} if rest else set()
    files = []
    for name in rest:
        out.progress(0)
        if owner_of(name, stems):
            files.append(name)
        elif (probe := out.probe(root / prefix / name)).is_dir:
            listing.below += [name] * (name not in _NO_DATA_FOLDERS)
        elif holds_image(probe):
            listing.images.append(name)
            stems.update((name, stem_of(name)))
        else:
            files.append(name)
    listing.images.sort()
    for name in files:
        if (owner := owner_of(name, stems)) and not name.lower().endswith(_NO_DATA) and name not in METADATA_NAMES:
            extension = name[len(owner) + 1 :].lower().encode(errors="backslashreplace").decode()
            listing.beside.setdefault(owner, {})[extension] = name
        else:
            listing.others.append(name)
    return listing


def _count(found: Survey, listing: Listing) -> None:
    found.beside.update(extension for files in listing.beside.values() for extension in files)
    found.others.update(name.rpartition(".")[2].lower() if "." in name else "" for name in listing.others)
    found.metadata += (listing.prefix + name for name in METADATA_NAMES if name in listing.others)
