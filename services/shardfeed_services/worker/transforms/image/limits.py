"""How large an image may be. It is checked before the memory is taken."""

from __future__ import annotations

from shardfeed.errors import DataError
from shardfeed.transforms.checks import MAX_PIXELS


def check_pixels(subject: str, height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise DataError(f"{subject} is {height:,} x {width:,} pixels, past the limit of {MAX_PIXELS:,}")
