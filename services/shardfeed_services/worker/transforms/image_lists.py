"""Decodes and transforms a field whose samples are lists of images, each image as if it were a sample."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from shardfeed.arrays import Array, Ints, Seeds
from shardfeed.errors import DataError
from shardfeed.hashing import derive, mix
from shardfeed.schema import image_lists
from shardfeed.v1.dataset_pb2 import Field
from shardfeed.v1.transform_pb2 import Operation
from shardfeed_services.worker.transforms.processor import Input, Processor, Result

# In the cache, an image is known by its sample's id times this, plus its place in the list.
_MAX_IMAGES = 1 << 16
_SALT = derive("image of a list")


class ImageListPipeline:
    """Stands where a `Pipeline` does. Each row comes out as bytes that `image_lists` can unpack."""

    def __init__(self, processor: Processor, one: Input, operations: Sequence[Operation]) -> None:
        field = Field(name=one.field.name, kind=Field.IMAGE, upright=one.field.upright)
        self._pipeline = processor.compile([one._replace(field=field)], operations)

    def run(
        self,
        ids: Sequence[Ints],
        read: Callable[[int, int], Array],
        seeds: Seeds,
        rows: Iterable[int],
        wanted: Callable[[], bool],
    ) -> Result:
        """See `Pipeline.run`. Each image has draws of its own, and one that is bad spoils its row."""
        lists: dict[int, list[bytes] | None] = {}
        bad: dict[int, str] = {}
        for row in rows:
            try:
                stored = read(0, row)
                lists[row] = image_lists.unpack(stored.tobytes()) if stored.size else None
            except DataError as error:
                bad[row] = str(error)
            if (count := len(lists.get(row) or ())) > _MAX_IMAGES:
                bad[row], lists[row] = f"it has {count:,} images, and the limit is {_MAX_IMAGES:,}", None
        files = [(row, place, file) for row, each in lists.items() for place, file in enumerate(each or ())]
        owners, places = np.array([each[:2] for each in files], np.int64).reshape(-1, 2).T
        own_seeds = mix(_SALT, mix(_SALT, seeds[owners]) + places.astype(np.uint64)) if len(seeds) else seeds
        made = self._pipeline.run(
            [ids[0][owners] * _MAX_IMAGES + places],
            lambda _, at: np.frombuffer(files[at][2], np.uint8),
            own_seeds,
            range(len(files)),
            wanted,
        )
        for at, cause in sorted(made.bad.items()):
            bad.setdefault(files[at][0], f"image {files[at][1]} of its list: {cause}")
        images = (made.values[0].get(at) for at in range(len(files)))
        values = {}
        for row, each in lists.items():
            pixels = [next(images) for _ in each or ()]
            if row not in bad:
                items = [image_lists.pack_pixels(it, made.channels_last[0]) for it in pixels if it is not None]
                values[row] = np.frombuffer(image_lists.pack(None if each is None else items), np.uint8)
        return Result([values], [False], bad, made.seconds)
