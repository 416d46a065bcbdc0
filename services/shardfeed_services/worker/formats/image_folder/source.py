"""Recognises an image folder, and scans it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from shardfeed.arrays import Ints
from shardfeed.errors import DataError
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.formats.base import Format, Probe
from shardfeed_services.worker.formats.image_folder import classes as class_folders
from shardfeed_services.worker.formats.image_folder.metadata import Metadata
from shardfeed_services.worker.formats.image_folder.tree import (
    METADATA_NAMES,
    Survey,
    add_image,
    holds_image,
    owner_of,
    stem_of,
    survey,
    walk,
)
from shardfeed_services.worker.formats.parsing.bad_samples import good_runs
from shardfeed_services.worker.formats.parsing.members import Members, Sample, check_parse, columns_of, turn_upright
from shardfeed_services.worker.formats.text.csv_format import CsvOptions
from shardfeed_services.worker.index.images import is_image_name
from shardfeed_services.worker.index.writer import FieldWriter, IndexWriter

_SHARD_MARKS = (".tar", ".tgz", ".npy", ".npz", ".bin", ".arrow", ".parquet", ".tfrec", ".mdb", ".lmdb", ".mds")
_TABLE_MARKS = (".csv", ".tsv", ".jsonl", ".ndjson", ".json.")
_NAMES_TO_RECOGNISE = 512
_IMAGES_BEYOND_DOUBT = 32
_BLOCK_IMAGES = 1024
_TEXTS = ("caption", "xml")


@dataclass(frozen=True)
class ImageFolderOptions(CsvOptions):
    """The options of tables, and those of CSV, apply to the folder's metadata."""

    classes: tuple[str, ...] | None = None
    """Numbers the subfolders, in place of their sorted names."""
    labels: bool = True
    """False takes every image, and makes no labels of the subfolders."""
    metadata: bool = True
    """False ignores metadata files, and the files beside the images."""
    parse: tuple[str, ...] = ()
    upright: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_parse(self.parse)
        if self.classes is not None and (len(set(self.classes)) < len(self.classes) or not self.labels):
            raise ValueError("classes must name each class once, and cannot be given with labels=False")


class ImageFolder(Format[ImageFolderOptions]):
    """One source for the whole tree. A sample's key is its path within it."""

    name = "imagefolder"
    options = ImageFolderOptions
    priority = -5

    def recognises(self, probe: Probe, options: Mapping[str, Any]) -> bool:
        """A few previews beside the shards or tables of another format do not make an image folder."""
        entries = list(islice(_some_names(probe), _NAMES_TO_RECOGNISE))
        if "files" in options and set(METADATA_NAMES).isdisjoint(probe.names):  # then a sheet here is meant
            return False
        images = [(folder, name) for folder, name in entries if is_image_name(name)]
        if len(images) >= _IMAGES_BEYOND_DOUBT:
            return True
        owners = {f"{folder.path}/{stem_of(name)}" for folder, name in images}
        owners |= {str(folder.path) for folder, _ in images}  # img2dataset has 00000.parquet beside 00000/
        rest = [
            (folder, name)
            for folder, name in entries
            if not (is_image_name(name) or name in METADATA_NAMES or owner_of(f"{folder.path}/{name}", owners))
        ]
        shards = sum(any(mark in name for mark in _SHARD_MARKS) for _, name in rest)
        if not images and not shards:
            images = [each for each in rest[: 2 * _IMAGES_BEYOND_DOUBT] if holds_image(each[0].child(each[1]))]
        tables = [each for each in rest if any(mark in each[1] for mark in _TABLE_MARKS)]
        if images and len(images) <= 4 * len(tables) and (len(tables) >= len(images) or _size(tables) > _size(images)):
            return False
        return len(images) > 4 * shards

    def scan(self, path: Path, options: ImageFolderOptions, out: IndexWriter) -> None:
        if not out.probe(path).is_dir:
            raise DataError(f"{path} is not a folder; register the folder that holds the images")
        found = survey(path, out)
        if options.classes is not None and not found.firsts:
            raise DataError(f"{path} has no subfolders with images, so it has no classes; leave `classes` out")
        if options.metadata and found.metadata and (metadata := Metadata(path, found.metadata, options, out)):
            _add_listed(path, found, metadata, options, out)
            left = found.others + found.beside - Counter(name.rpartition(".")[2] for name in found.metadata)
        else:
            unset = CsvOptions()
            if given := [
                it.name for it in fields(unset) if getattr(options, it.name) not in (getattr(unset, it.name), {}, ())
            ]:
                raise ValueError(f"{given[0]}= is for a table, but {path} has no metadata file with a file_name column")
            if options.metadata and found.metadata:
                out.note(f"{found.metadata[0]} has no column file_name, so it gives no fields")
            extensions = [name for name, count in found.beside.items() if options.metadata and 2 * count >= found.total]
            _add_found(path, found, extensions, options, out)
            left = found.others + Counter({name: n for name, n in found.beside.items() if name not in extensions})
        _note_left_out(left, out)
        if options.upright:
            turn_upright(out)


def _some_names(probe: Probe, depth: int = 8) -> Iterator[tuple[Probe, str]]:
    for name in probe.names:
        yield probe, name
        if depth and not is_image_name(name):
            yield from _some_names(probe.child(name), depth - 1)


def _size(files: list[tuple[Probe, str]]) -> int:
    return sum(folder.child(name).size for folder, name in files)


def _add_found(path: Path, found: Survey, extensions: list[str], options: ImageFolderOptions, out: IndexWriter) -> None:
    """Every image is a sample. The files beside it that have these extensions are its fields."""
    classes = options.classes
    if classes is None and options.labels and found.firsts and not class_folders.is_from_img2dataset(path, found, out):
        classes = class_folders.classes_of(path, found)
        if classes is None:
            out.note(f"the one subfolder is no class, so there are no labels; classes={[*found.firsts]} makes it one")
    image = out.field(pb.Field(name="image", kind=pb.Field.IMAGE))
    beside = _Beside(extensions, options.parse, out)
    if classes is None:
        _add_tree(path, "", image, beside, out)
    else:
        label = class_folders.declare_label(path, found, classes, options.classes is not None, out)
        numbers = {name: number for number, name in enumerate(classes)}
        for folder in found.firsts:
            _add_tree(path, f"{folder}/", image, beside, out)
            label.store(np.full(image.count - label.count, numbers[folder]))
        if found.top.images:
            out.note(f"{len(found.top.images)} images lie outside every class folder, and are left out")
    beside.close()


def _add_listed(path: Path, found: Survey, metadata: Metadata, options: ImageFolderOptions, out: IndexWriter) -> None:
    """Every row of the metadata is a sample. Class folders give its label unless the metadata does."""
    classes, label = options.classes, None
    if classes is None and options.labels:
        if len(found.firsts) > 1:
            class_folders.refuse_splits(path, list(found.firsts))
        if "label" not in metadata.columns and found.firsts and not found.top.images:
            with suppress(DataError):
                classes = class_folders.classes_of(path, found)
    if classes is not None:
        if "label" in metadata.columns:
            raise ValueError(
                f"{path} has its labels in {found.metadata[0]}; leave `classes` out, or pass metadata=False"
            )
        label = class_folders.declare_label(path, found, classes, options.classes is not None, out)
    numbers = {name: number for number, name in enumerate(classes or ())}
    for keys in metadata.add():
        out.keys(keys)
        if label:
            found_numbers = np.array([numbers.get(key.partition("/")[0], -1) for key in keys], np.int64)
            for run in good_runs(label, [(found_numbers < 0, "its image is in no class folder")]):
                label.store(found_numbers[run])
    if (unlisted := found.total - metadata.listed()) > 0:
        out.note(f"{unlisted} images are in no row of {found.metadata[0]}, and are left out")


def _add_tree(root: Path, prefix: str, image: FieldWriter, beside: _Beside, out: IndexWriter) -> None:
    for listing in walk(root, prefix, out):
        folder, keys = f"{root}/{listing.prefix}", []
        for name in listing.images:
            found = out.file(folder + name)
            if not found and out.probe(Path(folder, name)).is_dir:
                listing.below.append(name)
                continue
            add_image(image, found)
            keys.append(listing.prefix + name)
            if beside.extensions:
                beside.add(folder, listing.files_of(name))
            out.progress(image.count)
        out.keys(keys)


def _note_left_out(counts: Counter[str], out: IndexWriter) -> None:
    if counts:
        kinds = ", ".join(
            f"{count} {f'.{name}' if name else 'with no extension'}" for name, count in counts.most_common(6)
        )
        advice = "; convert HEIC images to JPEG with pillow-heif" if counts.keys() & {"heic", "heif"} else ""
        out.note(
            f"{counts.total()} files are neither images that can be read nor fields, and are left out: {kinds}{advice}"
        )


class _Beside:
    """The files beside the images, which are read as the members of a tar are."""

    def __init__(self, extensions: Collection[str], parse: Collection[str], out: IndexWriter) -> None:
        self.extensions = extensions
        self._out = out
        self._members = Members(self, out, parse, {}, optional=extensions, texts=_TEXTS)
        self._samples: list[Sample] = []
        self._paths: dict[int, str] = {}

    def add(self, folder: str, names: dict[str, str]) -> None:
        sample: Sample = {}
        for extension, name in names.items():
            if extension in self.extensions and (found := self._out.file(folder + name)):
                sample[extension], self._paths[found[0]] = (found[0], 0, found[1]), folder + name
        self._samples.append(sample)
        if len(self._samples) == _BLOCK_IMAGES:
            self._flush()

    def close(self) -> None:
        self._flush()
        self._members.close()

    def read(self, file: int, offset: int, size: int) -> bytes:
        return self._out.probe(Path(self._paths[file])).read(size)

    def read_small(self, places: Ints) -> list[bytes]:
        return [self.read(file, 0, size) if size else b"" for file, _, size in places.tolist()]

    def _flush(self) -> None:
        if self._samples:
            self._members.add(columns_of(self._samples), len(self._samples))
        self._samples, self._paths = [], {}
