"""The built-in operations, with torchvision's arguments and meaning. Each only describes work that workers do."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shardfeed.arguments import integer
from shardfeed.schema.casts import dtype_name
from shardfeed.transforms.checks import check_operation, to_argument
from shardfeed.v1.transform_pb2 import Operation

type Sides = int | Sequence[int]
type Colour = float | Sequence[float]

# torchvision also takes Pillow's constants, and has two names for nearest neighbour.
_ALIASES = {"0": "nearest", "1": "lanczos", "2": "bilinear", "3": "bicubic", "4": "box", "nearest-exact": "nearest"}


class WorkerOperation:
    """An operation that travels to the workers. It is checked as it is made."""

    def __init__(self, **kind: Any) -> None:
        self._message = Operation(**kind)
        check_operation(self._message)

    def to_proto(self, fields: Sequence[str]) -> Operation:
        """The message, for a group of these fields."""
        return self._message

    def __repr__(self) -> str:
        return f"<{' '.join(str(self._message).split())}>"


class Resize(WorkerOperation):
    """Scales the shorter side to `size`, or the image to `size=(height, width)`.

    `height=` keeps the aspect ratio of a text line; `max_size` then squeezes wider lines to that width.
    """

    def __init__(
        self,
        size: Sides | None = None,
        interpolation: Any = "bilinear",
        max_size: int | None = None,
        antialias: bool = True,
        *,
        height: int | None = None,
    ) -> None:
        resize = Operation.Resize(interpolation=_interpolation(interpolation, antialias))
        if size is not None and height is not None:
            raise ValueError(f"Resize: size={size} and height={height} were both given, expected one of them")
        if max_size is not None:
            resize.max_size = _count("max_size", max_size)
        if height is not None:
            resize.height = _count("height", height)
        elif size is not None and len(sides := _counts("size", size, (1, 2))) == 1:
            resize.shorter = sides[0]
        elif size is not None:
            resize.size.CopyFrom(_size(size))
        super().__init__(resize=resize)


class CenterCrop(WorkerOperation):
    """Cuts out the middle, with zeros around an image that is too small."""

    def __init__(self, size: Sides) -> None:
        super().__init__(center_crop=Operation.CenterCrop(size=_size(size)))


class RandomCrop(WorkerOperation):
    """Pads, then cuts out a window at a random place. `fill` may be given by field: `{"mask": 255}`."""

    def __init__(
        self,
        size: Sides,
        padding: Sides | None = None,
        pad_if_needed: bool = False,
        fill: Colour | Mapping[str, Colour] = 0,
        padding_mode: str = "constant",
    ) -> None:
        sides = _counts("padding", 0 if padding is None else padding, (1, 2, 4))
        mode = _member("padding_mode", Operation.RandomCrop.Mode, padding_mode)
        super().__init__(
            random_crop=Operation.RandomCrop(
                size=_size(size), padding=sides * (4 // len(sides)), pad_if_needed=pad_if_needed, mode=mode
            )
        )
        self._fill = fill

    def to_proto(self, fields: Sequence[str]) -> Operation:
        fills = self._fill if isinstance(self._fill, Mapping) else dict.fromkeys(fields, self._fill)
        if unknown := fills.keys() - set(fields):
            raise ValueError(f"RandomCrop: fill names {sorted(unknown)}, expected some of {list(fields)}")
        message = Operation(random_crop=self._message.random_crop)
        for name in fields:
            message.random_crop.fills.add(channels=np.ravel(fills.get(name, 0)).astype(float).tolist())
        return message


class RandomResizedCrop(WorkerOperation):
    """Cuts out a window of random area and aspect ratio, and scales it to `size`."""

    def __init__(
        self,
        size: Sides,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Any = "bilinear",
        antialias: bool = True,
    ) -> None:
        if np.shape(scale) != (2,) or np.shape(ratio) != (2,):
            raise ValueError(f"RandomResizedCrop: scale is {scale} and ratio is {ratio}, expected (low, high) for each")
        crop = Operation.RandomResizedCrop(size=_size(size), interpolation=_interpolation(interpolation, antialias))
        crop.min_scale, crop.max_scale = scale
        crop.min_ratio, crop.max_ratio = ratio
        super().__init__(random_resized_crop=crop)


class RandomHorizontalFlip(WorkerOperation):
    """Mirrors left to right with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(random_horizontal_flip=Operation.RandomHorizontalFlip(probability=p))


class Grayscale(WorkerOperation):
    """Gives the luma, as one channel or as three equal ones."""

    def __init__(self, num_output_channels: int = 1) -> None:
        super().__init__(grayscale=Operation.Grayscale(channels=_count("num_output_channels", num_output_channels)))


class Truncate(WorkerOperation):
    """Keeps the first `length` items of a sequence."""

    def __init__(self, length: int) -> None:
        self.length = _count("length", length)
        super().__init__(truncate=Operation.Truncate(length=self.length))


class Layout(WorkerOperation):
    """Says what fields hold at this point: "HWC", "CHW" or "HW" for images, and "XYXY", "XYWH" or "CXCYWH" for boxes.

    It takes one for all the fields of its entry, or a dict for some: `{"boxes": "XYWH"}`.
    """

    def __init__(self, layout: str | Mapping[str, str]) -> None:
        self._names = list(layout) if isinstance(layout, Mapping) else None
        given = layout.values() if isinstance(layout, Mapping) else [layout]
        kinds = [_member("layout", Operation.Layout.Kind, str(getattr(one, "value", one)).lower()) for one in given]
        super().__init__(layout=Operation.Layout(kinds=kinds))

    def to_proto(self, fields: Sequence[str]) -> Operation:
        kinds = list(self._message.layout.kinds)
        named = dict.fromkeys(fields, kinds[0]) if self._names is None else dict(zip(self._names, kinds, strict=True))
        if unknown := named.keys() - set(fields):
            raise ValueError(f"Layout names {sorted(unknown)}, expected some of {list(fields)}")
        return Operation(layout=Operation.Layout(kinds=[named.get(name, "UNCHANGED") for name in fields]))


class ToDtype(WorkerOperation):
    """Gives every sample this dtype. With `scale`, white stays white: 255 in uint8, 65535 in uint16, 1 in floats."""

    def __init__(self, dtype: Any, scale: bool = False) -> None:
        super().__init__(to_dtype=Operation.ToDtype(dtype=dtype_name("ToDtype", dtype), scale=scale))


class Plugin(WorkerOperation):
    """Calls `name(*values, rng=generator, **arguments)`, a function that is installed on the workers."""

    def __init__(self, name: str, /, **arguments: Any) -> None:
        if not isinstance(name, str):
            raise TypeError(f"Plugin: name is {name!r}, expected a name; a function itself needs no Plugin")
        travelling = {key: to_argument(value) for key, value in arguments.items()}
        super().__init__(plugin=Operation.Plugin(name=name, arguments=travelling))


def _count(argument: str, value: Any) -> int:
    return integer(argument, value, 0, 2**32 - 1)


def _counts(argument: str, values: Any, lengths: tuple[int, ...]) -> list[int]:
    counts = [_count(argument, value) for value in (values if np.ndim(values) else [values])]
    if len(counts) not in lengths:
        raise ValueError(f"{argument} is {values!r}, expected {' or '.join(map(str, lengths))} integers")
    return counts


def _size(size: Sides) -> Operation.Size:
    sides = _counts("size", size, (1, 2))
    return Operation.Size(height=sides[0], width=sides[-1])


def _member(argument: str, enum: Any, name: str) -> str:
    choices = [key.lower() for key in enum.DESCRIPTOR.values_by_name]
    if name not in choices:
        raise ValueError(f"{argument} is {name!r}, expected one of {choices}")
    return name.upper()


def _interpolation(given: Any, antialias: bool) -> str:
    name = str(getattr(given, "value", given))
    member = _member("interpolation", Operation.Interpolation, _ALIASES.get(name, name))
    if not antialias and member != "NEAREST":
        raise ValueError("antialias is False, but resizing is always antialiased, as Pillow's is; leave it out")
    return member
