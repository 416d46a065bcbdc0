"""A text file with a `path label` line for each image, as Caffe, DALI and the OCR tools read it."""

from __future__ import annotations

import codecs
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from shardfeed.errors import DataError
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.formats.base import Format, Probe
from shardfeed_services.worker.formats.image_folder import add_image
from shardfeed_services.worker.index.images import IMAGE_EXTENSIONS, is_image_name
from shardfeed_services.worker.index.writer import IndexWriter, OpenFile

MAX_LINE_CHARACTERS = 16384

_SUFFIXES = (".txt", ".lst", ".list", ".tsv", ".csv")
_EXTENSION = rf"\.(?i:{'|'.join(IMAGE_EXTENSIONS)})"
# The extension marks the end of the path, so that both the path and a text label may hold spaces.
_AFTER_EXTENSION = re.compile(rf"(.*{_EXTENSION}\"?)[\s,;](.*)")
_NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
_LETTER = re.compile(r"[^\W\d_]")
_EXPECTED = {"int": "a whole number", "float": "a number", "text": "text", "none": "no label"}


@dataclass(frozen=True)
class FileListOptions:
    """`root` is what paths are relative to; it is itself relative to the list's folder."""

    root: str = ""
    labels: Literal["int", "float", "text", "none"] | None = None
    classes: tuple[str, ...] = ()
    encoding: str = "utf-8-sig"

    def __post_init__(self) -> None:
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise ValueError(f"there is no encoding {self.encoding!r}; expected one such as 'cp1252'") from None


class FileList(Format[FileListOptions]):
    """Reads the list twice: to check every line and settle what the labels are, then to find the files."""

    name = "filelist"
    options = FileListOptions
    priority = -10
    found_in_folders = False

    def recognises(self, probe: Probe, options: Mapping[str, Any]) -> bool:
        names_images = re.search(_EXTENSION.encode(), probe.head.replace(b"\0", b""))
        return probe.path.suffix.lower() in (*_SUFFIXES, "") and names_images is not None

    def scan(self, path: Path, options: FileListOptions, out: IndexWriter) -> None:
        with out.open(path) as file:
            labels = _label_type(file, options, out)
            image = out.field(pb.Field(name="image", kind=pb.Field.IMAGE))
            label = None if labels == "none" else out.field(_label_field(labels, options.classes))
            root, first = path.parent / options.root, ""
            for number, name, text in _lines(file, options, out):
                found = _find(f"{root}/", name, out)
                if not found and "." not in name:
                    raise DataError(f"{path}, line {number}: {name[:200]!r} is no file; correct or remove the line")
                add_image(image, found)
                out.key(name)
                first = first or f"line {number} names {root / name}"
                if label:
                    label.store_one(text if labels == "text" else float(text))
        if image.count and image.bad_count == image.count:
            raise DataError(f"{path}: none of its files is there ({first}); pass root=, the folder that they are in")


def _label_field(labels: str, classes: tuple[str, ...]) -> pb.Field:
    if labels == "text":
        return pb.Field(name="label", kind=pb.Field.TEXT)
    return pb.Field(name="label", dtype="int64" if labels == "int" else "float64", classes=classes)


def _find(root: str, name: str, out: IndexWriter) -> tuple[int, int] | None:
    """Lists written on Windows have backslashes, and macOS spells accents in its own way."""
    if found := out.file(name if name.startswith("/") else root + name):
        return found
    spellings = [unicodedata.normalize(form, name.replace("\\", "/")) for form in ("NFC", "NFD")]
    others = (out.file(Path(root, each)) for each in dict.fromkeys(spellings) if each != name)
    return next(filter(None, others), None)


def _lines(file: OpenFile, options: FileListOptions, out: IndexWriter) -> Iterator[tuple[int, str, str]]:
    """The number, path and label of each line that is not blank."""
    with file.new_stream() as raw, io.TextIOWrapper(raw, options.encoding) as stream:
        stream.seek(0)
        try:
            for number, line in enumerate(iter(lambda: stream.readline(MAX_LINE_CHARACTERS), ""), 1):
                if len(line) == MAX_LINE_CHARACTERS or "\0" in line:
                    raise DataError(
                        f"{file.name}, line {number}: it holds a NUL or is past {MAX_LINE_CHARACTERS} characters; "
                        "expected `path label`. If the list is UTF-16, pass encoding='utf-16'"
                    )
                if line := line.strip():
                    yield number, *((line, "") if options.labels == "none" else _split(line))
                out.progress(number)
        except UnicodeError as error:
            raise DataError(
                f"{file.name} is not {options.encoding} ({error}); pass encoding=, such as 'utf-16' or 'cp1252'"
            ) from None


def _split(line: str) -> tuple[str, str]:
    if "\t" in line:
        path, _, label = line.partition("\t")
    elif is_image_name(line.removesuffix('"')):
        path, label = line, ""
    elif match := _AFTER_EXTENSION.match(line):
        path, label = match.groups()
    else:
        path, label = line.rsplit(None, 1) if " " in line else (line, "")
    path, label = path.strip(), label.strip()
    # Quotes around a text label are its own, unless the path has them too, as a spreadsheet's export does.
    return (_unquoted(path), _unquoted(label)) if path.startswith('"') else (path, label)


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


def _type_of(label: str) -> str:
    if not label:
        return "none"
    if _NUMBER.fullmatch(label):
        return "int" if float(label).is_integer() and abs(float(label)) < 2**53 else "float"
    return "text" if _LETTER.search(label) and not is_image_name(label) else "other"


def _label_type(file: OpenFile, options: FileListOptions, out: IndexWriter) -> str:
    """What most labels are, unless the user said. The first line that disagrees is an error."""
    counts: Counter[str] = Counter()
    firsts: dict[str, tuple[int, str, str]] = {}
    for line in _lines(file, options, out):
        counts[kind := _type_of(line[2])] += 1
        firsts.setdefault(kind, line)
        if kind == "int" and options.classes and float(line[2]) >= len(options.classes):
            raise DataError(
                f"{file.name}, line {line[0]}: the label {line[2]} is past the {len(options.classes)} classes"
            )
    mostly_text = 2 * counts["text"] > counts.total()
    labels = options.labels or ("none" if counts.keys() <= {"none"} else "text" if mostly_text else "int")
    allowed = {"text": {"text", "int", "float", "other"}, "float": {"int", "float"}}.get(labels, {labels})
    if wrong := [line for kind, line in firsts.items() if kind not in allowed]:
        number, path, label = min(wrong)
        found = f"the label {label[:80]!r}" if label else "no label"
        raise DataError(
            f"{file.name}, line {number}: {path[:200]!r} has {found}, expected {_EXPECTED[labels]}; "
            "correct or remove the line, or pass labels='text' or labels='float'"
        )
    if labels == "none" and not options.labels:
        out.note("no line has a label, so the samples have none")
    return labels


FORMATS = [FileList()]
