"""Whether the subfolders of an image folder are classes, and the label of each."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from shardfeed.errors import DataError
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.formats.base import SPLITS, TRAINING_SPLITS
from shardfeed_services.worker.formats.image_folder.tree import Survey, stem_of
from shardfeed_services.worker.index.writer import FieldWriter, IndexWriter

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_PART = re.compile(r"(shard|part|chunk|batch|fold|split|subset|images?|imgs?|data)s?[-_ ]?\d+", re.IGNORECASE)
_WRAPPERS = ("images", "imgs", "jpegimages")
_SHARD_DIGITS = 4


def refuse_splits(path: Path, folders: Sequence[str]) -> None:
    """Raises if most of the folders are named as splits. "bullet_train" among other classes is not."""
    splits = [SPLITS.intersection(map(str.lower, _WORD.findall(name))) for name in folders]
    training = sum(bool(each & TRAINING_SPLITS) for each in splits)
    held_out = sum(bool(each - TRAINING_SPLITS) for each in splits)
    bare = all(re.sub(r"[\W\d_]", "", name.lower()) in SPLITS for name in folders)
    if folders and (bare or (held_out and 2 * (training + held_out) + bool(training) > len(folders))):
        raise DataError(
            f"{path} holds the splits {list(folders[:8])}, not classes; register one of them, such as "
            f"{path / folders[0]}, or pass classes={list(folders[:8])} if they really are classes"
        )


def is_from_img2dataset(path: Path, found: Survey, out: IndexWriter) -> bool:
    """It writes 00000/, and beside it 00000.parquet and 00000_stats.json."""
    filled = list(found.firsts)
    marks = (f"{name}{end}" for name in filled for end in (".parquet", "_stats.json"))
    return all(map(str.isdigit, filled)) and any(out.file(path / mark) for mark in marks)


def classes_of(path: Path, found: Survey) -> tuple[str, ...] | None:
    """The subfolders, or None if one only wraps the images. DataError if they are no classes and may hide labels."""
    filled, loose = list(found.firsts), len(found.top.images)
    refuse_splits(path, filled)
    ways = f"pass labels=False to take all the images, or classes={filled[:8]} if these really are the classes"
    if loose > found.total - loose:
        raise DataError(f"{path} has {loose} images of its own and {found.total - loose} in subfolders; {ways}")
    wrappers = [name for name in filled if name.lower() in _WRAPPERS and len(filled) <= 8]
    # Empty folders beside it are classes that have no images here.
    alone = len(filled) == 1 and (len(found.counts) == 1 or found.with_other_files - {*filled})
    if wrappers or alone:
        sheets = [name for name in found.top.others if name.endswith((".csv", ".tsv", ".jsonl", ".txt"))]
        if len(found.counts) == 1 and not (found.nested or sheets):
            return None
        sheet = f"If the labels are in a table such as {sheets[0]}, register that, with files=. " if sheets else ""
        raise DataError(
            f"{path} has its images in {(wrappers or filled)[0]!r}, which is no class. {sheet}"
            f"Register {path / (wrappers or filled)[0]}, or {ways}"
        )
    if len(filled) > 1 and all(_PART.fullmatch(name) or _numbers_files(name, found.firsts[name]) for name in filled):
        raise DataError(f"{path} has the folders {filled[:3]}, which look like shards, not classes; {ways}")
    return tuple(found.counts)


def declare_label(path: Path, found: Survey, classes: Sequence[str], given: bool, out: IndexWriter) -> FieldWriter:
    """The field of labels, with what the user should know of them."""
    known = set(classes)
    if unknown := [name for name in found.firsts if name not in known]:
        raise DataError(
            f"{path} has the class folders {unknown[:5]}, which are not among the {len(classes)} classes given; "
            "add them to `classes`, or move them away"
        )
    if not given and (empty := [name for name in classes if not found.counts[name]]):
        out.note(f"{len(empty)} class folders hold no images, but each takes a label: {empty[:5]}")
    numeric = not given and all(name.isdecimal() for name in classes)
    if numeric and (moved := [label for label, name in enumerate(classes) if label != int(name)]):
        out.note(
            f"class folders are sorted as text, as in torchvision, so the folder {classes[moved[-1]]} has the label "
            f"{moved[-1]}; pass classes=[...] to number them otherwise"
        )
    printable = [name.encode(errors="backslashreplace").decode() for name in classes]
    return out.field(pb.Field(name="label", dtype="int64", classes=printable))


def _numbers_files(folder: str, first: str) -> bool:
    """As in FFHQ's 01000/01000.png, or StyleGAN's 00001/img00001000.png."""
    number = stem_of(first).removeprefix("img")
    return len(folder) >= _SHARD_DIGITS and number.isdigit() and number.startswith(folder)
