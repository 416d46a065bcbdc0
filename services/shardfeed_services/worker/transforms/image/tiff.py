"""TIFF files, with all their bands, pages, bits and signs."""

from __future__ import annotations

import io
import itertools
import json
import math
import struct
from contextlib import suppress
from typing import Any

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC, SAMPLEFORMAT

from shardfeed.arrays import Array
from shardfeed.errors import DataError
from shardfeed_services.worker.transforms.image.limits import check_pixels

MAGICS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MAX_PAGES = 4096
MAX_BYTES = 1 << 30

_FEW_BANDS = 32
_ALPHAS = ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
_GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
# The first three can name other files, which tifffile would open. The others have it read every page at once.
_AS_PLAIN_TIFF: dict[str, Any] = {f"is_{kind}": False for kind in ("ome", "mmstack", "ndtiff", "lsm", "scanimage")}


class Tiff:
    """A file's pages, less its thumbnails, overviews and transparency masks."""

    def __init__(self, content: bytes) -> None:
        self._size = len(content)
        self._file: Any = tifffile.TiffFile(io.BytesIO(content), **_AS_PLAIN_TIFF)
        pages: list[Any] = list(itertools.islice(self._file.pages, MAX_PAGES + 1))
        if len(pages) > MAX_PAGES:
            raise DataError(f"the TIFF has more than the limit of {MAX_PAGES:,} pages")
        if not pages or not self._ends_at(pages, content):
            raise DataError(f"the TIFF is truncated or damaged: its list of pages breaks off after {len(pages)}")
        self._pages = [page for page in pages if not (page.is_reduced or page.is_mask)] or pages[:1]
        first = self._first = self._pages[0]
        for page in self._pages:
            # A damaged tag can hold many numbers, and multiplying those would repeat them until memory ran out.
            if not all(
                isinstance(size, int) for size in (*page.shaped, page.tiledepth, page.tilelength, page.tilewidth)
            ):
                raise DataError(f"the TIFF is damaged: a size of page {page.index + 1} is not one integer")
        check_pixels("the image", first.imagelength, first.imagewidth)
        # ImageJ and others may describe only the first page of a stack, and put the rest behind it.
        described = len(pages) == 1 and (first.is_imagej or first.is_stk or '"truncated"' in first.description)
        self._parts = self._file.series[:1] if described else self._pages
        self.orientation: object = first.tags.valueof("Orientation")

    @property
    def is_picture(self) -> bool:
        """Whether it is one picture of at most 8 bits a channel, which loses nothing but alpha as RGB."""
        page = self._first
        return bool(
            page.index == 0
            and sum(part.size for part in self._parts) == page.size
            and page.sampleformat == SAMPLEFORMAT.UINT
            and np.max(page.bitspersample) <= 8
            and page.imagedepth == 1
            and page.samplesperpixel - self._has_alpha == self._colours
        )

    @property
    def stores_levels(self) -> bool:
        """Whether a picture's stored values are already its grey or RGB."""
        page = self._first
        return page.bitspersample == 8 and page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)

    def bands(self) -> Array:
        """H x W x C of the stored values: each page's bands in turn."""
        first = self._first
        for page in self._pages:
            if page.shaped != first.shaped:
                raise DataError(
                    f"the TIFF has pages of the shapes {first.shape} and {page.shape}, expected one shape; "
                    "save them as separate files, or decode it in the client with decode=False"
                )
            if page.dtype is None or page.dtype.kind not in "biuf":
                raise DataError(f"the TIFF has {page.bitspersample}-bit samples that are neither integers nor floats")
            # tifffile would fill the rest with zeros.
            if min(len(page.dataoffsets), len(page.databytecounts)) < math.prod(page.chunked):
                raise DataError(f"the TIFF is truncated or damaged: page {page.index + 1} lacks strips or tiles")
            if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))) > self._size:
                raise DataError(f"the TIFF is truncated: the pixels of page {page.index + 1} end past the file's end")
        values = max(sum(part.size for part in self._parts), *(math.prod(page.chunks) for page in self._pages))
        if (size := values * np.result_type(*{page.dtype for page in self._pages}).itemsize) > MAX_BYTES:
            raise DataError(f"the TIFF's bands and pages take {size:,} bytes, past the limit of {MAX_BYTES:,}")
        # Page, plane, depth, row, column, band. A page's bands are either its planes or its last axis.
        stack = np.concatenate([part.asarray(maxworkers=1).reshape(-1, *first.shaped) for part in self._parts])
        if self._pages_are_rows():
            stack = stack.reshape(len(stack), first.imagelength, first.imagewidth)
            return np.ascontiguousarray(stack, np.uint8 if stack.dtype == bool else None)
        pixels = stack.transpose(3, 4, 0, 2, 1, 5).reshape(first.imagelength, first.imagewidth, -1)
        if self._has_alpha and pixels.shape[2] == self._colours + 1:
            pixels = pixels[:, :, :-1]
        return np.ascontiguousarray(pixels, np.uint8 if pixels.dtype == bool else None)

    def _pages_are_rows(self) -> bool:
        """Unless it is told of the bands, tifffile writes H x W x C as H pages of W x C, and records the shape."""
        first, recorded = self._first, {}
        with suppress(ValueError, TypeError):
            recorded = dict(json.loads(first.shaped_description))
        shape = [sum(part.size for part in self._parts) // (first.size or 1), *first.shape]
        if len(shape) != 3 or shape[0] == 1 or recorded.get("shape") != shape:
            return False
        if axes := str(recorded.get("axes", "")).upper().strip("Q"):
            return axes.startswith("YX")
        pages, rows, columns = shape
        if rows == columns or pages < min(rows, columns):
            return False
        if columns < min(pages, rows) and columns <= _FEW_BANDS:
            return True
        raise DataError(
            f"the TIFF holds an array of the shape {tuple(shape)}, whose bands may be its first axis or its last; "
            "write it with metadata={'axes': 'CYX'} or planarconfig='contig', or decode it in the client with "
            "decode=False"
        )

    @property
    def _colours(self) -> int:
        photometric = self._first.photometric
        return 1 if photometric in (*_GREY, PHOTOMETRIC.PALETTE) else 4 if photometric == PHOTOMETRIC.SEPARATED else 3

    @property
    def _has_alpha(self) -> bool:
        """Writers call any fourth band alpha, so they are believed only about 8 bits: 16 are as often infrared."""
        page = self._first
        unnamed = not page.extrasamples and page.photometric == PHOTOMETRIC.RGB and page.samplesperpixel == 4
        return page.dtype == np.uint8 and (unnamed or tuple(page.extrasamples) in _ALPHAS)

    def _ends_at(self, pages: list[Any], content: bytes) -> bool:
        """Whether the last of these links to no further page. tifffile only logs a link that it cannot follow."""
        layout, start = self._file.tiff, pages[-1].offset
        at = start + layout.tagnosize + struct.unpack_from(layout.tagnoformat, content, start)[0] * layout.tagsize
        if at + layout.offsetsize > len(content):
            return False
        return struct.unpack_from(layout.offsetformat, content, at)[0] in {0, *(page.offset for page in pages)}
