"""The built-in operations, each on one sample's group of H x W x C images.

Sizes and places are worked out for the group's first image, by torchvision's rules, and scaled to the others.
A value of two dimensions holds the corners of boxes in the first image.
`draws` are uniform in [0, 1).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from shardfeed.arrays import Array
from shardfeed.errors import DataError
from shardfeed.v1.transform_pb2 import Operation
from shardfeed_services.worker.transforms.image import boxes, pixels

type Run = Callable[[list[Array], list[float]], list[Array]]

ATTEMPTS = 10
_ZERO = (0.0,)


def resize(op: Operation.Resize, masks: Sequence[bool]) -> Run:
    target, shorter, most = op.WhichOneof("target"), op.shorter, op.max_size
    line_height, exact = op.height, (op.size.height, op.size.width)
    filters = _filters(op.interpolation, masks)

    def size(height: int, width: int) -> tuple[int, int]:
        if target == "size":
            return exact
        if target == "height":
            width = max(1, round(line_height * width / height))
            return line_height, min(width, most or width)
        short, long = sorted((height, width))
        if target is None:
            short, long = int(most * short / long), most
        else:
            short, long = shorter, int(shorter * long / short)
            if 0 < most < long:
                short, long = int(most * short / long), most
        return (long, max(1, short)) if width <= height else (max(1, short), long)

    def run(images: list[Array], draws: list[float]) -> list[Array]:
        return _resized(images, _ratios(images), *size(*images[0].shape[:2]), filters)

    return run


def center_crop(op: Operation.CenterCrop, masks: Sequence[bool]) -> Run:
    height, width = op.size.height, op.size.width
    fills = [_ZERO] * len(masks)

    def start(spare: int, grid: int) -> int:
        return (round(spare / 2) if spare >= 0 else -(-spare // 2)) // grid * grid

    def run(images: list[Array], draws: list[float]) -> list[Array]:
        rows, columns, _ = images[0].shape
        ratios = _ratios(images)
        down, across = _grid(ratios)
        top, left = start(rows - height, down), start(columns - width, across)
        return _cropped(images, ratios, (top, left, height, width), "constant", fills)

    return run


def random_crop(op: Operation.RandomCrop, masks: Sequence[bool]) -> Run:
    height, width, pad_if_needed = op.size.height, op.size.width, op.pad_if_needed
    pad_left, pad_top, pad_right, pad_bottom = op.padding or (0, 0, 0, 0)
    mode = Operation.RandomCrop.Mode.Name(op.mode).lower()
    fills = [tuple(fill.channels) or _ZERO for fill in op.fills] or [_ZERO] * len(masks)

    def start(spare: int, before: int, grid: int, draw: float) -> int:
        # torchvision pads a short side by all that it lacks, at both ends.
        return _pick(min(spare, 0) - before, max(spare, 0) - before, grid, draw)

    def run(images: list[Array], draws: list[float]) -> list[Array]:
        rows, columns, _ = images[0].shape
        spare_rows, spare_columns = rows + pad_top + pad_bottom - height, columns + pad_left + pad_right - width
        if (spare_rows < 0 or spare_columns < 0) and not pad_if_needed:
            raise DataError(
                f"RandomCrop: the image is {rows} x {columns}, too small for {height} x {width}; "
                "Resize it first, or pass pad_if_needed=True"
            )
        ratios = _ratios(images)
        down, across = _grid(ratios)
        top, left = start(spare_rows, pad_top, down, draws[0]), start(spare_columns, pad_left, across, draws[1])
        return _cropped(images, ratios, (top, left, height, width), mode, fills)

    return run


def random_resized_crop(op: Operation.RandomResizedCrop, masks: Sequence[bool]) -> Run:
    out_height, out_width = op.size.height, op.size.width
    min_scale, scale_span = op.min_scale, op.max_scale - op.min_scale
    min_ratio, max_ratio = op.min_ratio, op.max_ratio
    filters, fills = _filters(op.interpolation, masks), [_ZERO] * len(masks)

    def size(rows: int, columns: int, draws: list[float]) -> tuple[int, int] | None:
        for at in range(2, 2 + 2 * ATTEMPTS, 2):
            area = rows * columns * (min_scale + scale_span * draws[at])
            ratio = min_ratio * (max_ratio / min_ratio) ** draws[at + 1]
            height, width = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < height <= rows and 0 < width <= columns:
                return height, width
        return None

    def run(images: list[Array], draws: list[float]) -> list[Array]:
        rows, columns, _ = images[0].shape
        found = size(rows, columns, draws)
        # When no attempt fits, the window is the largest central one of an allowed shape.
        height, width = found or (min(rows, round(columns / min_ratio)), min(columns, round(rows * max_ratio)))
        ratios = _ratios(images)
        down, across = _grid(ratios)
        height, width = min(rows, max(down, height - height % down)), min(columns, max(across, width - width % across))
        if found:
            top, left = _pick(0, rows - height, down, draws[0]), _pick(0, columns - width, across, draws[1])
        else:
            top, left = (rows - height) // 2 // down * down, (columns - width) // 2 // across * across
        crops = _cropped(images, ratios, (top, left, height, width), "constant", fills)
        return _resized(crops, ratios, out_height, out_width, filters)

    return run


def random_horizontal_flip(op: Operation.RandomHorizontalFlip, masks: Sequence[bool]) -> Run:
    probability = op.probability

    def run(images: list[Array], draws: list[float]) -> list[Array]:
        if draws[0] >= probability:
            return images
        return [each[:, ::-1] if each.ndim == 3 else boxes.mirrored(each, images[0].shape[1]) for each in images]

    return run


def _filters(interpolation: Operation.Interpolation, masks: Sequence[bool]) -> list[Operation.Interpolation]:
    return [Operation.NEAREST if mask else interpolation for mask in masks]


def _ratios(images: list[Array]) -> list[tuple[float, float]]:
    """Each image's height and width over the first's."""
    if len(images) == 1:
        return [(1, 1)]
    rows, columns, _ = images[0].shape
    sizes = [image.shape[:2] if image.ndim == 3 else (rows, columns) for image in images]
    return [(_ratio(height, rows), _ratio(width, columns)) for height, width in sizes]


def _ratio(size: int, first: int) -> float:
    # Shrinking by a whole factor drops the pixels left over: 401 to 100 is still a factor of 4.
    factor, left_over = divmod(max(size, first), min(size, first))
    if left_over >= factor:
        return size / first
    return factor if size >= first else 1 / factor


def _grid(ratios: list[tuple[float, float]]) -> tuple[int, int]:
    """The spacing of the first image's pixel borders that the smaller images have too. Windows start on them."""
    down = across = 1
    for tall, wide in ratios[1:]:
        down, across = math.lcm(down, _whole(1 / tall)), math.lcm(across, _whole(1 / wide))
    return down, across


def _whole(value: float) -> int:
    return round(value) if math.isclose(value, round(value)) else 1


def _pick(low: int, high: int, grid: int, draw: float) -> int:
    """A multiple of `grid` from `low` to `high`, if there is one."""
    first, last = -(-low // grid), high // grid
    return (first + int(draw * (last - first + 1))) * grid if first <= last else low


def _cropped(
    images: list[Array],
    ratios: list[tuple[float, float]],
    box: tuple[int, int, int, int],
    mode: str,
    fills: Sequence[Sequence[float]],
) -> list[Array]:
    top, left, height, width = box
    rows, columns, _ = images[0].shape
    crops = [pixels.window(images[0], top, left, height, width, mode, fills[0])]
    for at in range(1, len(images)):
        if images[at].ndim == 2:
            crops.append(boxes.cropped(images[at], *box))
            continue
        y, tall = _span(top, height, rows, images[at].shape[0], ratios[at][0])
        x, wide = _span(left, width, columns, images[at].shape[1], ratios[at][1])
        crops.append(pixels.window(images[at], y, x, tall, wide, mode, fills[at]))
    return crops


def _span(start: int, count: int, first: int, size: int, ratio: float) -> tuple[int, int]:
    """A stretch of the first image in another's pixels. Rounding never takes it outside unless it was."""
    own_start, own_count = round(start * ratio), max(1, round(count * ratio))
    if start >= 0 and start + count <= first:
        own_count = min(own_count, size)
        own_start = min(own_start, size - own_count)
    return own_start, own_count


def _resized(
    images: list[Array],
    ratios: list[tuple[float, float]],
    height: int,
    width: int,
    filters: Sequence[Operation.Interpolation],
) -> list[Array]:
    return [
        pixels.resize(image, max(1, round(height * tall)), max(1, round(width * wide)), interpolation)
        if image.ndim == 3
        else boxes.scaled(image, height / images[0].shape[0], width / images[0].shape[1])
        for image, (tall, wide), interpolation in zip(images, ratios, filters, strict=True)
    ]
