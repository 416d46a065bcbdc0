"""A text file with a `path label` line for each image, as Caffe, DALI and the OCR tools read it."""

from __future__ import annotations

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from shardfeed.errors import AccessError, DataError
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.formats.base import Format, Probe
from shardfeed_services.worker.formats.image_folder import add_image
from shardfeed_services.worker.formats.tables.options import TableOptions
from shardfeed_services.worker.formats.text.blocks import pieces
from shardfeed_services.worker.formats.text.csv_layout import DELIMITERS
from shardfeed_services.worker.formats.text.names import IMAGE_EXTENSION, NUMBER, check_encoding
from shardfeed_services.worker.index.images import is_image_name
from shardfeed_services.worker.index.writer import IndexWriter

if TYPE_CHECKING:
    from shardfeed_services.worker.formats.text.list_lines import Line, ListLines

_NUMBERS = re.compile(rf"{NUMBER}(\s+{NUMBER})*")
_LEADING_ZERO = re.compile(r"0[0-9]+")
_LETTER = re.compile(r"[^\W\d_]")
_EXPECTED = {
    "int": "a whole number",
    "float": "a number",
    "text": "text",
    "image": "the path of an image",
    "none": "no label",
}


@dataclass(frozen=True)
class FileListOptions:
    """`root` is what paths are relative to; it is itself relative to the list's folder."""

    root: str = ""
    labels: Literal["int", "float", "text", "none"] | None = None
    classes: tuple[str, ...] = ()
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        check_encoding(self.encoding)


class FileList(Format[FileListOptions]):
    """Checks every line and settles what the labels are, and then finds the files."""

    name = "filelist"
    options = FileListOptions
    priority = -10
    found_in_folders = False

    def recognises(self, probe: Probe, options: Mapping[str, Any]) -> bool:
        """A .csv or .tsv is a table if it has a header, unless the options are those of a list."""
        suffix, head = probe.path.suffix.lower(), probe.head.replace(b"\0", b"").decode(errors="replace")
        if suffix not in (".txt", ".lst", ".list", ".tsv", ".csv", "") or not re.search(IMAGE_EXTENSION, head):
            return False
        if suffix not in (".tsv", ".csv") or options.keys() & {"root", "labels", "classes"}:
            return True
        known = {"max_expansion", *(each.name for each in fields(FileListOptions))}
        return options.keys() <= known and _starts_with_path(head)

    def scan(self, path: Path, options: FileListOptions, out: IndexWriter) -> None:
        from shardfeed_services.worker.formats.tables.writer import TableWriter
        from shardfeed_services.worker.formats.text.list_lines import ListLines

        root = path.parent / options.root
        with out.open(path) as file:
            text = functools.partial(pieces, file, options.encoding, out)
            lines = ListLines(text, file.name, options.labels, functools.partial(_is_file, root, out))
            _add_samples(path, lines, options, out)
            with TableWriter(path, TableOptions(), out) as table:
                for batch in lines.other_columns(out.note):
                    table.add(batch)


def _starts_with_path(head: str) -> bool:
    """Whether the first line that has several cells, or names an image, names one in its first cell."""
    for line in head.splitlines():
        first, *others = re.split(f"[{DELIMITERS}]", line)
        if re.search(rf"{IMAGE_EXTENSION}\b", first):
            return True
        if any(map(str.strip, others)):
            return False
    return False


def _add_samples(path: Path, lines: ListLines, options: FileListOptions, out: IndexWriter) -> None:
    labels, several = _label_type(str(path), lines, options)
    if labels == "none" and not options.labels:
        out.note("no line has a label, so the samples have none")
    if lines.heading:
        out.note(f"the heading is no sample: {lines.heading[:80]!r}")
    image = out.field(pb.Field(name="image", kind=pb.Field.IMAGE))
    label = None if labels == "none" else out.field(_label_field(labels, several, options.classes))
    root, first = f"{path.parent / options.root}/", ""
    for number, name, text in lines:
        found = _find(root, name, out)
        if not found and "." not in name:
            raise DataError(f"{path}, line {number}: {name[:200]!r} is no file; correct or remove the line")
        add_image(image, found)
        out.key(name)
        out.progress(number)
        first = first or f"line {number} names {Path(root, name)}"
        if label and labels == "image":
            add_image(label, _find(root, text, out))
        elif label:
            label.store_one(text if labels == "text" else [*map(float, text.split())] if several else float(text))
    if image.count and image.bad_count == image.count:
        raise DataError(f"{path}: none of its files is there ({first}); pass root=, the folder that they are in")


def _label_field(labels: str, several: bool, classes: tuple[str, ...]) -> pb.Field:
    if labels in ("text", "image"):
        return pb.Field(name="label", kind=pb.Field.TEXT if labels == "text" else pb.Field.IMAGE)
    dtype = "int64" if labels == "int" else "float64"
    return pb.Field(name="label", dtype=dtype, shape=[-1] * several, classes=classes)


def _is_file(root: Path, out: IndexWriter, name: str) -> bool:
    try:
        return out.probe(root / name).is_file
    except (AccessError, OSError, ValueError):
        return False


def _find(root: str, name: str, out: IndexWriter) -> tuple[int, int] | None:
    """Lists written on Windows have backslashes, and macOS spells accents in its own way."""
    if found := out.file(name if name.startswith("/") else root + name):
        return found
    spellings = [unicodedata.normalize(form, name.replace("\\", "/")) for form in ("NFC", "NFD")]
    others = (out.file(Path(root, each)) for each in dict.fromkeys(spellings) if each != name)
    return next(filter(None, others), None)


def _type_of(label: str) -> str:
    if not label:
        return "none"
    if _NUMBERS.fullmatch(label):
        numbers = map(float, label.split())
        return "int" if all(each.is_integer() and abs(each) < 2**53 for each in numbers) else "float"
    if is_image_name(label) and " " not in label:
        return "image"
    return "text" if _LETTER.search(label) else "other"


def _label_type(name: str, lines: ListLines, options: FileListOptions) -> tuple[str, bool]:
    """What most labels are, unless the user said, and whether they are vectors. A line that disagrees is an error."""
    counts: Counter[str] = Counter()
    firsts: dict[str, Line] = {}
    vectors, zeros = 0, False
    for line in lines:
        lines.check(line)
        counts[kind := _type_of(line.label)] += 1
        firsts.setdefault(kind, line)
        if kind in ("int", "float") and len(numbers := line.label.split()) > 1:
            vectors += 1
            firsts.setdefault("vector", line)
        zeros = zeros or bool(_LEADING_ZERO.fullmatch(line.label))
        if kind == "int" and options.classes and max(map(float, numbers)) >= len(options.classes):
            raise DataError(
                f"{name}, line {line.number}: the label {line.label} is past the {len(options.classes)} classes"
            )
    most = [kind for kind in ("text", "image") if 2 * counts[kind] > counts.total()]
    most += ["text"] * (zeros and not options.classes and counts.keys() <= {"int", "float"})
    most += ["float"] * (counts["float"] > 1 or counts.keys() == {"float"})
    labels = options.labels or ("none" if counts.keys() <= {"none"} else most[0] if most else "int")
    several = labels != "text" and vectors >= min(2, counts.total() or 2)
    allowed = {"text": {*firsts} - {"none"}, "float": {"int", "float"}}.get(labels, {labels})
    if wrong := [line for kind, line in firsts.items() if kind not in allowed and not (several and kind == "vector")]:
        number, path, label = min(wrong)
        found = f"the label {label[:80]!r}" if label else "no label"
        raise DataError(
            f"{name}, line {number}: {path[:200]!r} has {found}, expected {_EXPECTED[labels]}; "
            "correct or remove the line, or pass labels='text' or labels='float'"
        )
    return labels, several


FORMATS = [FileList()]
