"""Fields whose values are the contents of the files that a table's rows name."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from shardfeed.errors import AccessError, DataError
from shardfeed.schema.nulls import NULL
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.formats.tables import arrays
from shardfeed_services.worker.index.images import is_image, is_image_name
from shardfeed_services.worker.index.writer import IndexWriter

Template = list[tuple[str, str, str]]

_PATHS_TO_TRY = 16
_PATH = re.compile(r"[^\0\n]{1,1024}\.[A-Za-z][A-Za-z0-9]{0,7}")
# A column of these says where its rows came from.
_CONTAINER = re.compile(r".*\.(parquet|arrow|csv|tsv|jsonl|tar|tgz|zip|gz|zst|tfrecords?|warc)", re.IGNORECASE)
_NAMES_A_PATH = re.compile(r"(?:(.+?)[_ .-])??(?:file[_ ]?(?:path|name)|path|file|fname)", re.IGNORECASE)
_MEDIA = {
    "audio": (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a"),
    "video": (".mp4", ".mkv", ".webm", ".avi", ".mov"),
}


class NamedFiles:
    """One field. A path is relative to `folder`, unless it is absolute."""

    def __init__(self, name: str, template: Template, folder: Path, out: IndexWriter) -> None:
        self._writer = out.field(pb.Field(name=name, kind=pb.Field.BYTES))
        self._template, self._folder, self._out = template, str(folder), out
        self._first = ""
        self._found = False

    def add(self, values_of: Callable[[str], list[Any]], rows: int, bad: Mapping[int, str]) -> None:
        """`values_of` gives these rows of a column."""
        cells = zip(*(values_of(name) if name else [""] * rows for _, name, _ in self._template), strict=True)
        for row, values in enumerate(cells):
            if row in bad or None in values:
                self._writer.bad(bad.get(row, NULL))
            else:
                self._add_one(self._path(values))

    def close(self) -> None:
        if self._first and not self._found:
            name = self._writer.field.name
            raise DataError(
                f"{self._out.source}: none of the files for {name!r} is there (the first is {self._first}); "
                "a path in files= is relative to the table's folder"
            )

    def _path(self, values: tuple[Any, ...]) -> str:
        path = ""
        for (text, name, spec), value in zip(self._template, values, strict=True):
            try:
                if not isinstance(value, str | int | float):
                    raise ValueError("expected text or a number")
                # pandas makes floats of whole numbers that have a null among them.
                path += text + format(int(value) if isinstance(value, float) and value.is_integer() else value, spec)
            except ValueError as error:
                raise ValueError(f"files cannot put {value!r:.80} of the column {name!r} in a path: {error}") from None
        return os.path.join(self._folder, path)

    def _add_one(self, path: str) -> None:
        self._first = self._first or path
        found = None if "\0" in path else _find(path, self._out)
        if not found or not found[1]:
            self._writer.bad(f"the file {path[:300]} is {'empty' if found else 'missing'}")
            return
        if not self._found and (is_image_name(path) or is_image(self._out.probe(Path(path)).head)):
            self._writer.field.kind = pb.Field.IMAGE
        self._found = True
        self._writer.locate_one(found[0], 0, found[1])


def field_for_paths(name: str, column: Any, taken: Collection[str], folder: Path, out: IndexWriter) -> str | None:
    """The name for the field of a column's files, if most of its first values are paths of files that exist."""
    if not arrays.is_text(column.type):
        return None
    paths = column.cast("large_string").drop_null()[:_PATHS_TO_TRY].to_pylist()
    paths = [each for each in paths if each]
    if not paths or not all(_PATH.fullmatch(each) and not _CONTAINER.fullmatch(each) for each in paths):
        return None
    try:
        if 2 * sum(bool(_find(os.path.join(folder, each), out)) for each in paths) <= len(paths):
            return None
    except AccessError:
        out.note(f"the column {name!r} is served only as text, since it has paths outside the workers' roots")
        return None
    if not (match := _NAMES_A_PATH.fullmatch(name)):
        return name
    media = (kind for kind, suffixes in _MEDIA.items() if paths[0].lower().endswith(suffixes))
    field = match[1] or ("image" if is_image_name(paths[0]) else next(media, "content"))
    return name if field in taken else field


def _find(path: str, out: IndexWriter) -> tuple[int, int] | None:
    """A table that was written on Windows has backslashes."""
    return out.file(path) or (out.file(path.replace("\\", "/")) if "\\" in path else None)
