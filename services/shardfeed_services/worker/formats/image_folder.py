"""A folder of images, with a subfolder for each class as torchvision's ImageFolder reads it, or with none."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from shardfeed.errors import DataError
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.formats.base import SPLITS, Format, Probe
from shardfeed_services.worker.index.images import is_image_name
from shardfeed_services.worker.index.writer import FieldWriter, IndexWriter

_SHARD_MARKS = (".tar", ".tgz", ".npy", ".npz", ".bin", ".arrow", ".parquet", ".tfrec", ".mdb", ".lmdb")
_NAMES_TO_RECOGNISE = 512
_IMAGES_BEYOND_DOUBT = 32


@dataclass(frozen=True)
class ImageFolderOptions:
    """`classes` numbers the subfolders, in place of their sorted names. `labels=False` ignores them."""

    classes: tuple[str, ...] | None = None
    labels: bool = True

    def __post_init__(self) -> None:
        if self.classes is not None and (len(set(self.classes)) < len(self.classes) or not self.labels):
            raise ValueError("classes must name each class once, and cannot be given with labels=False")


class ImageFolder(Format[ImageFolderOptions]):
    """One source for the whole tree. A sample's key is its path within it."""

    name = "imagefolder"
    options = ImageFolderOptions
    priority = -5

    def recognises(self, probe: Probe, options: Mapping[str, Any]) -> bool:
        """A few previews beside the shards of another format do not make an image folder."""
        names = list(islice(_some_names(probe), _NAMES_TO_RECOGNISE))
        images = sum(map(is_image_name, names))
        shards = sum(any(mark in name for mark in _SHARD_MARKS) for name in names if not is_image_name(name))
        return images >= _IMAGES_BEYOND_DOUBT or images > 4 * shards

    def scan(self, path: Path, options: ImageFolderOptions, out: IndexWriter) -> None:
        if not out.probe(path).is_dir:
            raise DataError(f"{path} is not a folder; register the folder that holds the images")
        image = out.field(pb.Field(name="image", kind=pb.Field.IMAGE))
        names = out.listdir(path) if options.labels else []
        folders = [name for name in names if not is_image_name(name) and out.probe(path / name).is_dir]
        counts = [_add_tree(path, f"{folder}/", image, out) for folder in folders]
        loose = sum(map(is_image_name, names))
        if not image.count:
            if options.classes is not None:
                raise DataError(f"{path} has no subfolders with images, so it has no classes; leave `classes` out")
            _add_tree(path, "", image, out)
            return
        if loose > image.count and options.classes is None:
            raise DataError(
                f"{path} has {loose} images of its own and {image.count} in subfolders; pass labels=False to take "
                "them all, or classes=[...] to take the subfolders as classes"
            )
        if loose:
            out.note(f"{loose} images lie outside every class folder, and are left out")
        _add_labels(path, dict(zip(folders, counts, strict=True)), options.classes, out)


def add_image(image: FieldWriter, found: tuple[int, int] | None) -> None:
    """Appends the whole of a file that `IndexWriter.file` looked for."""
    if found and found[1]:
        image.locate_one(found[0], 0, found[1])
    else:
        image.bad("the file is empty" if found else "the file is missing")


def _some_names(probe: Probe, depth: int = 8) -> Iterator[str]:
    for name in probe.names:
        yield name
        if depth and not is_image_name(name):
            yield from _some_names(probe.child(name), depth - 1)


def _add_tree(root: Path, prefix: str, image: FieldWriter, out: IndexWriter) -> int:
    """Appends the images at any depth under root/prefix, and counts them. A link back to a folder is not followed."""
    before, waiting, seen = image.count, [prefix], {out.probe(root).resolved} if prefix else set()
    while waiting:
        prefix = waiting.pop()
        folder = f"{root}/{prefix}"
        if (resolved := out.probe(Path(folder)).resolved) in seen:
            continue
        seen.add(resolved)
        below, keys = [], []
        for name in out.listdir(resolved):
            found = out.file(folder + name) if (named := is_image_name(name)) else None
            if not found and out.probe(Path(folder, name)).is_dir:
                below.append(f"{prefix}{name}/")
            elif named:
                add_image(image, found)
                keys.append(prefix + name)
            out.progress(image.count)
        out.keys(keys)
        waiting += reversed(below)
    return image.count - before


def _add_labels(path: Path, counts: dict[str, int], classes: tuple[str, ...] | None, out: IndexWriter) -> None:
    filled = [name for name, count in counts.items() if count]
    if classes is None:
        classes = tuple(counts)
        if {name.lower() for name in filled} <= SPLITS:
            raise DataError(
                f"{path} holds the splits {filled}, not classes; register one of them, such as {path / filled[0]}, "
                f"or pass classes={filled} if they really are classes"
            )
        if empty := [name for name, count in counts.items() if not count]:
            out.note(f"{len(empty)} class folders hold no images, but each takes a label: {empty[:5]}")
    numbers = {name: number for number, name in enumerate(classes)}
    if unknown := [name for name in filled if name not in numbers]:
        raise DataError(
            f"{path} has the class folders {unknown[:5]}, which are not among the {len(classes)} classes given; "
            "add them to `classes`, or move them away"
        )
    printable = [name.encode(errors="backslashreplace").decode() for name in classes]
    label = out.field(pb.Field(name="label", dtype="int64", classes=printable))
    for name in filled:
        label.store(np.full(counts[name], numbers[name]))


FORMATS = [ImageFolder()]
