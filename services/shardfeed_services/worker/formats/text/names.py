"""What a text table's name and first bytes say of it."""

from __future__ import annotations

import codecs
import io
import re
from contextlib import suppress
from pathlib import Path

from shardfeed.errors import DataError
from shardfeed.schema.image_names import IMAGE_EXTENSIONS
from shardfeed_services.worker.formats.base import Probe
from shardfeed_services.worker.formats.parsing.compression import contents

IMAGE_EXTENSION = rf"\.(?i:{'|'.join(IMAGE_EXTENSIONS)})"
NUMBER = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"


def suffix_of(path: Path) -> str:
    """The extension in lower case, less that of any compression."""
    return Path(re.sub(r"\.(gz|gzip|zst|zstd)$", "", path.name.lower())).suffix


def head_of(probe: Probe, size: int) -> bytes:
    """Up to `size` bytes of what a file holds, after any byte-order mark."""
    head = b""
    with suppress(DataError):
        for piece in contents(io.BytesIO(probe.read(size)).read, probe.head, ""):
            if len(head := head + piece) >= size:
                break
    return head[:size].removeprefix(codecs.BOM_UTF8)


def check_encoding(encoding: str) -> None:
    """Raises a ValueError unless Python has a text encoding of this name."""
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(f"there is no encoding {encoding!r}; expected one such as 'cp1252'") from None
