"""Hive's partitions: columns whose values are in the names of folders, as in year=2024/label=cat/part-0.parquet."""

from __future__ import annotations

import re
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

_FOLDER = re.compile(r"([^=]+)=(.*)")
_NULL = "__HIVE_DEFAULT_PARTITION__"


def partitions_of(path: Path) -> dict[str, tuple[str, str | None]]:
    """By column, the folder's name and the value. Only the unbroken run of such folders just above the file counts."""
    found = [each for each in takewhile(bool, map(_FOLDER.fullmatch, reversed(path.parent.parts))) if each]
    return {unquote(each[1]): (each[0], None if each[2] == _NULL else unquote(each[2])) for each in reversed(found)}
