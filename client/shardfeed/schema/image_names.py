"""Which fields, named after their files' extensions, hold the same image."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from itertools import combinations

from shardfeed.v1.dataset_pb2 import Field, Source

IMAGE_EXTENSIONS = (
    *("jpg", "jpeg", "jfif", "png", "webp", "bmp", "gif", "tif", "tiff"),
    *("ppm", "pgm", "pbm", "pnm", "jp2", "avif"),
)

_MOST_COMPARED = 1024


def joined_images(kinds: Collection[frozenset[str]]) -> dict[str, str]:
    """New names for the image fields that differ only in their extension, and that no set of fields has together."""
    images = sorted(
        (name.rpartition(".")[0], IMAGE_EXTENSIONS.index(extension), name)
        for name in frozenset[str]().union(*kinds)
        if (extension := name.rpartition(".")[2]) in IMAGE_EXTENSIONS
    )[:_MOST_COMPARED]
    joined: dict[str, str] = {}
    for (start, _, first), (other_start, _, other) in combinations(images, 2):
        if start == other_start and first not in joined and other not in joined:
            group = {first, *(name for name, target in joined.items() if target == first)}
            if not any(other in kind and group & kind for kind in kinds):
                joined[other] = first
    return joined


def joined_across(sources: Iterable[Source]) -> dict[str, str]:
    """The dataset's names for the image fields that some of its tars have under another extension.

    Tars of nothing but images must be numbered alike: `images.tar` and `masks.tar` are not shards of one field.
    """
    tars = [source for source in sources if source.count and source.format == "webdataset"]
    joined = joined_images({frozenset(it.name for it in tar.fields if it.kind == Field.IMAGE) for tar in tars})
    if joined and any(all(field.kind == Field.IMAGE for field in tar.fields) for tar in tars):
        return joined if len({re.sub(r"\d+", "#", tar.path) for tar in tars}) == 1 else {}
    return joined
