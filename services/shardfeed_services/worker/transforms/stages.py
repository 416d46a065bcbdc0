"""Operations as functions of one sample's values and its random draws."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from shardfeed.arrays import Array
from shardfeed.errors import DataError
from shardfeed.transforms.checks import kind_of, needs_images
from shardfeed.transforms.output_schema import BOXES, Arrangement, Schema, converts
from shardfeed.v1.transform_pb2 import Operation
from shardfeed_services.worker.transforms.image import boxes, geometry, pixels
from shardfeed_services.worker.transforms.image.geometry import Run
from shardfeed_services.worker.transforms.plugins.functions import FunctionCall, Functions
from shardfeed_services.worker.transforms.plugins.registry import PluginCall, Plugins

_GEOMETRY: dict[str, tuple[Callable[[Any, Sequence[bool]], Run], int]] = {
    "resize": (geometry.resize, 0),
    "center_crop": (geometry.center_crop, 0),
    "random_crop": (geometry.random_crop, 2),
    "random_resized_crop": (geometry.random_resized_crop, 2 + 2 * geometry.ATTEMPTS),
    "random_horizontal_flip": (geometry.random_horizontal_flip, 1),
}
type PluginRun = Callable[[Sequence[tuple[list[Array], Any]]], Iterator[list[Array] | Exception]]
# An image may have as many channels as this, or as many as it had before.
_USUAL_CHANNELS = 4
# A square map beside a 16:9 photo is within this.
_MOST_STRETCH = 2


class Stage(NamedTuple):
    """`draws` says which of a sample's draws it is given."""

    run: Run
    draws: slice = slice(0)


class Leg(NamedTuple):
    """Stages that take one sample at a time, and then the plugin, if any, that takes several and the draw `draw`.

    A sent function takes a seed instead, and `draw` counts the functions before it.
    """

    stages: list[Stage]
    plugin: PluginRun | None = None
    draw: int = 0
    sent: bool = False


def build_legs(
    operations: Sequence[Operation], schemas: Sequence[Sequence[Schema]], plugins: Plugins, functions: Functions
) -> tuple[list[Leg], int]:
    """The legs, and the draws that a sample needs. `schemas[i]` is what operation i is given."""
    legs: list[Leg] = []
    stages: list[Stage] = []
    used = 0
    for on_images, places in groupby(range(len(operations)), lambda at: needs_images(operations[at])):
        made: list[Stage] = []
        for at in places:
            if kind_of(operations[at]) == "plugin":
                legs.append(Leg(stages + made, _plugin(operations[at:], schemas[at], plugins), used))
                stages, made, used = [], [], used + 1
            elif kind_of(operations[at]) == "call":
                call = _sent(FunctionCall(operations[at].call, schemas[at], functions, is_map=False), schemas[at + 1])
                legs.append(Leg(stages + made, call, sum(leg.sent for leg in legs), sent=True))
                stages, made = [], []
            else:
                run, draws = _stage(operations[at], schemas[at])
                made.append(Stage(run, slice(used, used := used + draws)))
        stages += [_on_images(made, schemas[at])] if on_images else made
    return [*legs, Leg(stages)], used


def _stage(operation: Operation, group: Sequence[Schema]) -> tuple[Run, int]:
    kind = kind_of(operation)
    op = getattr(operation, kind)

    def each(function: Callable[[Array, Schema], Array], wanted: Callable[[Schema], bool]) -> tuple[Run, int]:
        chosen = [(schema, wanted(schema)) for schema in group]
        return lambda values, _: [
            function(value, schema) if yes else value for value, (schema, yes) in zip(values, chosen, strict=True)
        ], 0

    match kind:
        case "truncate":
            return each(lambda value, _: value[: op.length], lambda _: True)
        case "layout":
            return lambda values, _: list(map(_checked, values, op.kinds)), 0
        case "to_dtype":
            return each(
                lambda value, schema: pixels.to_dtype(value, schema.name, op.dtype, op.scale),
                lambda schema: converts(schema, group),
            )
        case "grayscale":
            return each(
                lambda image, _: pixels.grayscale(image, op.channels),
                lambda schema: schema.layout is not Arrangement.HW and schema.holds_levels,
            )
    build, draws = _GEOMETRY[kind]
    return build(op, [schema.discrete for schema in group]), draws


def _on_images(stages: list[Stage], group: Sequence[Schema]) -> Stage:
    """These stages as one. They are given images as H x W x C views, and boxes as their corners."""
    layouts = [schema.layout for schema in group]
    guessed = [(at, schema) for at, schema in enumerate(group) if at and schema.guessed]

    def run(values: list[Array], draws: list[float]) -> list[Array]:
        images = list(map(_as_image, values, layouts))
        for at, schema in guessed:
            _check_proportions(schema, images[at], images[0])
        for stage, taken in stages:
            images = stage(images, draws[taken])
        return list(map(_from_image, images, layouts, values))

    return Stage(run, slice(None))


def _check_proportions(schema: Schema, value: Array, first: Array) -> None:
    """An array that is shaped nothing like its image is likelier to hold points, polygons or features."""
    stretch = value.shape[0] * first.shape[1] / (value.shape[1] * first.shape[0])
    if not 1 / _MOST_STRETCH <= stretch <= _MOST_STRETCH:
        raise ValueError(
            f"field {schema.name!r} is {value.shape[0]} x {value.shape[1]} beside an image of {first.shape[0]} x "
            f"{first.shape[1]}, so it may hold coordinates and not pixels; if it is an image, put "
            f"Layout({{{schema.name!r}: {schema.layout.name!r}}}) first. Move points with a Plugin"
        )


def _as_image(value: Array, layout: Arrangement) -> Array:
    if layout in BOXES:
        return boxes.to_corners(value, layout)
    if value.ndim != (2 if layout is Arrangement.HW else 3) or not value.size:
        raise DataError(f"the image has shape {value.shape}, expected {layout.value} with at least one pixel")
    if layout is Arrangement.HWC:
        return value
    return value.transpose(1, 2, 0) if layout is Arrangement.CHW else value[:, :, None]


def _from_image(image: Array, layout: Arrangement, given: Array) -> Array:
    if layout is Arrangement.HWC:
        return image
    if layout in BOXES:
        return boxes.from_corners(image, layout, given)
    return image.transpose(2, 0, 1) if layout is Arrangement.CHW else image[:, :, 0]


def _checked(value: Array, kind: Operation.Layout.Kind) -> Array:
    name = Operation.Layout.Kind.Name(kind)
    if name in ("HWC", "CHW", "HW") and value.ndim != len(name):
        raise ValueError(f"Layout: a sample has shape {value.shape}, expected {Arrangement[name].value}")
    return value


def _sent(call: FunctionCall, after: Sequence[Schema]) -> PluginRun:
    colour = [schema.layout is Arrangement.HWC for schema in after]

    def run(rows: Sequence[tuple[list[Array], int]]) -> Iterator[list[Array] | Exception]:
        columns = [list(column) for column in zip(*(values for values, _ in rows), strict=True)]
        outcomes: dict[int, list[Array] | Exception] = {}
        for good, outputs, failures in call(columns, np.array([seed for _, seed in rows], np.int64)):
            outcomes |= failures
            for row, *values in zip(good, *(output.rows() for output in outputs), strict=True):
                outcomes[row] = [
                    it[:, :, None] if hwc and it.ndim == 2 else it for it, hwc in zip(values, colour, strict=True)
                ]
        # Rows are left out only beside a failure that ends the read.
        return (outcomes.get(row, []) for row in range(len(rows)))

    return run


def _plugin(operations: Sequence[Operation], group: Sequence[Schema], plugins: Plugins) -> PluginRun:
    """The first of `operations`. Its images are put back in the layout that they had, unless a Layout follows."""
    call = PluginCall(operations[0].plugin, plugins, len(group))
    following = operations[1] if len(operations) > 1 else Operation()
    declared = following.layout.kinds or [Operation.Layout.UNCHANGED] * len(group)
    # A stored array of three dimensions need not be an image, unless it is treated as one.
    images = any(map(needs_images, operations))
    layouts = [
        schema.layout if (schema.stated or images) and not schema.doubt and not kind else Arrangement.OTHER
        for schema, kind in zip(group, declared, strict=True)
    ]
    may_turn = [not following.HasField("plugin")] * len(group)

    def run(rows: Sequence[tuple[list[Array], float]]) -> Iterator[list[Array] | Exception]:
        for (given, _), made in zip(rows, call(rows), strict=True):
            yield made if isinstance(made, Exception) else list(map(_from_plugin, made, given, layouts, may_turn))

    return run


def _from_plugin(value: Array, given: Array, layout: Arrangement, may_turn: bool) -> Array:
    if layout is Arrangement.HWC and value.ndim != 3:
        if value.ndim != 2:
            raise ValueError(f"Plugin: it returned shape {value.shape} for an image, expected H x W x C or H x W")
        return value[:, :, None]
    if (
        layout not in (Arrangement.HWC, Arrangement.CHW)
        or not value.ndim == given.ndim == 3
        or value.shape == given.shape
    ):
        return value
    axis = 2 if layout is Arrangement.HWC else 0
    channels, same, other = given.shape[axis], value.shape[axis], value.shape[2 - axis]
    kept, turned = (size == channels or size <= _USUAL_CHANNELS for size in (same, other))
    if (kept and (not turned or same == channels != other)) or (not turned and same < min(other, value.shape[1])):
        return value
    if turned and not kept and may_turn:
        return value.transpose((1, 2, 0) if layout is Arrangement.HWC else (2, 0, 1))
    raise ValueError(
        f"Plugin: it was given {layout.value} of shape {given.shape} and returned shape {value.shape}; "
        "say where its channels are by putting Layout('HWC') or Layout('CHW') after it"
    )
