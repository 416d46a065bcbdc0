"""Operations as functions of one sample's values and its random draws."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, NamedTuple

from shardfeed.arrays import Array
from shardfeed.errors import DataError
from shardfeed.operations import kind_of, needs_images
from shardfeed.v1.transform_pb2 import Operation
from shardfeed_services.worker.processing import geometry, pixels
from shardfeed_services.worker.processing.geometry import Run
from shardfeed_services.worker.processing.plugins import PluginCall, Plugins

_GEOMETRY: dict[str, tuple[Callable[[Any, Sequence[bool]], Run], int]] = {
    "resize": (geometry.resize, 0),
    "center_crop": (geometry.center_crop, 0),
    "random_crop": (geometry.random_crop, 2),
    "random_resized_crop": (geometry.random_resized_crop, 2 + 2 * geometry.ATTEMPTS),
    "random_horizontal_flip": (geometry.random_horizontal_flip, 1),
}


class Layout(Enum):
    """How a field's values are laid out on their way in and out, and for plugins."""

    INTERLEAVED = "H x W x C"
    PLANAR = "C x H x W"
    FLAT = "H x W"
    OTHER = "any array"


class Stage(NamedTuple):
    """`draws` says which of a sample's draws it is given."""

    run: Run
    draws: slice = slice(0)


class Leg(NamedTuple):
    """Stages that take one sample at a time, and then the plugin, if any, that takes several and the draw `draw`."""

    stages: list[Stage]
    plugin: PluginCall | None = None
    draw: int = 0


def build_legs(
    operations: Sequence[Operation], layouts: Sequence[Layout], masks: Sequence[bool], plugins: Plugins
) -> tuple[list[Leg], int]:
    """The legs, and the draws that a sample needs. Each run of image operations is given H x W x C views."""
    legs: list[Leg] = []
    stages: list[Stage] = []
    as_images, used = False, 0
    enter = Stage(lambda values, _: list(map(_as_image, values, layouts)))
    leave = Stage(lambda values, _: list(map(_from_image, values, layouts)))
    for operation in operations:
        if needs_images(operation) != as_images:
            as_images = not as_images
            stages.append(enter if as_images else leave)
        if kind_of(operation) == "plugin":
            legs.append(Leg(stages, PluginCall(operation.plugin, plugins, len(layouts)), used))
            stages, used = [Stage(lambda values, _: list(map(_from_plugin, values, layouts)))], used + 1
        else:
            run, draws = _stage(operation, layouts, masks)
            stages.append(Stage(run, slice(used, used := used + draws)))
    return [*legs, Leg([*stages, leave] if as_images else stages)], used


def _stage(operation: Operation, layouts: Sequence[Layout], masks: Sequence[bool]) -> tuple[Run, int]:
    match kind := kind_of(operation):
        case "truncate":
            length = operation.truncate.length
            return lambda values, _: [value[:length] for value in values], 0
        case "grayscale":
            channels = operation.grayscale.channels
            coloured = [layout is not Layout.FLAT and not mask for layout, mask in zip(layouts, masks, strict=True)]
            return lambda images, _: [
                pixels.grayscale(image, channels) if wanted else image
                for image, wanted in zip(images, coloured, strict=True)
            ], 0
    build, draws = _GEOMETRY[kind]
    return build(getattr(operation, kind), masks), draws


def _as_image(value: Array, layout: Layout) -> Array:
    if value.ndim != (2 if layout is Layout.FLAT else 3) or not value.size:
        raise DataError(f"the image has shape {value.shape}, expected {layout.value} with at least one pixel")
    if layout is Layout.INTERLEAVED:
        return value
    return value.transpose(1, 2, 0) if layout is Layout.PLANAR else value[:, :, None]


def _from_image(image: Array, layout: Layout) -> Array:
    if layout is Layout.INTERLEAVED:
        return image
    return image.transpose(2, 0, 1) if layout is Layout.PLANAR else image[:, :, 0]


def _from_plugin(value: Array, layout: Layout) -> Array:
    if layout is not Layout.INTERLEAVED or value.ndim == 3:
        return value
    if value.ndim != 2:
        raise ValueError(f"Plugin: it returned shape {value.shape} for an image, expected H x W x C or H x W")
    return value[:, :, None]
