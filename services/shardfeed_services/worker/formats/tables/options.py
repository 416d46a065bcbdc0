"""The options that every format of tables takes."""

from __future__ import annotations

import string
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shardfeed_services.worker.formats.tables.partitions import partitions_of


@dataclass(frozen=True)
class TableOptions:
    """A format with more options extends it."""

    columns: tuple[str, ...] | None = None
    """The columns to serve. Those that `files` and `stack` make are served as well."""
    as_json: tuple[str, ...] = ()
    """Columns to serve as JSON text, which can hold any value."""
    fill: dict[str, Any] = field(default_factory=dict)
    """By field, what stands for a null."""
    files: dict[str, str] | None = None
    """By new field, a template for the path of its file. None looks for columns of paths."""
    stack: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By new field, the columns of numbers that make its vector."""

    def needed(self, names: Sequence[str], path: Path) -> list[str]:
        """Those of a table's columns that have to be read. ValueError if an option names one that is not there."""
        known = dict.fromkeys([*names, *partitions_of(path)])
        used = [name for each in self.stack.values() for name in each]
        used += [name for each in (self.files or {}).values() for _, name, _ in template_parts(each) if name]
        made = {*known, *self.stack, *(self.files or ())}
        unknown = {name for name in self.columns or () if name not in made}
        filled = () if self.columns is None else self.fill  # otherwise another source may have the column
        unknown |= {name for name in (*self.as_json, *filled) if not _column_of(name, made)}
        unknown |= {name for name in used if not _column_of(name, known)}
        if unknown:
            raise ValueError(f"{path} has no columns {sorted(unknown)[:20]}; choose among {list(known)[:100]}")
        if self.columns is None:
            return list(names)
        wanted, present = dict.fromkeys([*self.columns, *(_column_of(name, known) for name in used)]), set(names)
        return [name for name in wanted if name in present]


def template_parts(template: str) -> list[tuple[str, str, str]]:
    """Each stretch of plain text in a template of paths, with the column that follows it and that column's format."""
    try:
        parts = [(text, name or "", spec or "") for text, name, spec, _ in string.Formatter().parse(template)]
    except ValueError:
        parts = []
    if not any(name for _, name, _ in parts):
        raise ValueError(f"files has {template!r}; expected a path with a column in braces, such as 'train/{{id}}.jpg'")
    return parts


def _column_of(name: str, columns: Collection[str]) -> str:
    """The column that has this name, or of which it names a member; or nothing."""
    while name and name not in columns:
        name = name.rpartition(".")[0]
    return name
