"""Tells an image file by its first bytes, or by its name."""

from __future__ import annotations

import re

from shardfeed.schema.image_names import IMAGE_EXTENSIONS

IMAGE_HEAD_BYTES = 16

_IMAGE_SUFFIXES = tuple(f".{each}" for each in IMAGE_EXTENSIONS)
_IMAGE = re.compile(
    rb"\xff\xd8\xff|\x89PNG\r\n\x1a\n|RIFF....WEBP|GIF8[79]a|BM....\0\0\0\0..\0\0|II[*+]\0|MM\0[*+]"
    rb"|P[1-6]\s+(#|\d+\s+\d)|\0\0\0\x0cjP  \r\n|\xff\x4f\xff\x51|....ftypavi[fs]",
    re.DOTALL,
)


def is_image(head: bytes | memoryview) -> bool:
    """Whether an image file starts with these bytes. `IMAGE_HEAD_BYTES` of them are enough."""
    return _IMAGE.match(head) is not None


def is_image_name(name: str) -> bool:
    """Whether a file's name has an image's extension."""
    return name.lower().endswith(_IMAGE_SUFFIXES)
