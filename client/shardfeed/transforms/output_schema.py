"""What a list of operations makes of a group of fields, worked out before any sample is read.

The client and the workers both ask here, so they agree on each field's dtype and axes, and on what cannot be done.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum

from shardfeed.schema.roles import MASKS, Role, role_of
from shardfeed.transforms.checks import MAX_OPERATIONS, check_operation, kind_of, needs_images
from shardfeed.v1.dataset_pb2 import Field
from shardfeed.v1.transform_pb2 import Operation, Transform
from shardfeed.v1.worker_pb2 import INDEX, BatchSpec

# Rows of boxes or points have up to this many columns: four corners and a class.
_MOST_COORDINATES = 9
# A first dimension up to this, before two larger ones, is taken for bands.
_MOST_BANDS = 16


class Arrangement(Enum):
    """What a field's dimensions mean."""

    HWC = "H x W x C"
    CHW = "C x H x W"
    HW = "H x W"
    XYXY = "boxes as left, top, right, bottom"
    XYWH = "boxes as left, top, width, height"
    CXCYWH = "boxes as centre x, centre y, width, height"
    OTHER = "any array"


BOXES = (Arrangement.XYXY, Arrangement.XYWH, Arrangement.CXCYWH)


@dataclass(frozen=True)
class Schema:
    """One field's values at one point of a transform. A `dtype` or `shape` of None shows only in each sample."""

    name: str
    kind: Field.Kind
    dtype: str | None
    shape: tuple[int, ...] | None
    """With -1 where samples differ."""
    layout: Arrangement
    stated: bool = False
    """The format or the user gave the layout. Otherwise it is read from the stored shape."""
    discrete: bool = False
    """Its values stand for classes, and are never blended."""
    doubt: str = ""
    """Why image operations cannot rely on the layout."""
    may_be_mask: bool = False
    guessed: bool = False
    """Nothing but its number of dimensions says that this array is an image."""
    source_dtype: str = ""
    source_shape: tuple[int, ...] = ()
    """What the field was made from. That tells sequences and classes, which a crop or a cast leaves what they are."""

    @property
    def likely_dtype(self) -> str:
        """Its dtype or, where only a sample can show that, the best guess."""
        return self.dtype or self.source_dtype or "uint8"

    @property
    def channels(self) -> int:
        """How many an image has, or -1."""
        if self.layout is Arrangement.HW:
            return 1
        return self.shape[2 if self.layout is Arrangement.HWC else 0] if self.shape else -1

    @property
    def sides(self) -> tuple[int, ...]:
        """An image's height and width, or -1."""
        return (-1, -1) if not self.shape else self.shape[1:] if self.layout is Arrangement.CHW else self.shape[:2]

    @property
    def holds_levels(self) -> bool:
        """Whether what changes a group's brightness, as Normalize does, applies to this field."""
        return self.layout not in BOXES and not (
            self.discrete and (self.kind == Field.ARRAY or self.layout is Arrangement.HW)
        )


def output_schema(
    fields: Mapping[str, Field], index: Collection[str], operations: Sequence[Operation]
) -> list[list[Schema]]:
    """A group's schemas as it is read, and then after each operation. ValueError if an operation does not fit.

    `index` names the fields that are decoded as "index".
    """
    if len(operations) > MAX_OPERATIONS:
        raise ValueError(f"a transform has {len(operations)} operations, expected at most {MAX_OPERATIONS}")
    stages = [
        [
            replace(_as_read(name, fields, name in index), source_dtype=field.dtype, source_shape=tuple(field.shape))
            for name, field in fields.items()
        ]
    ]
    for operation in operations:
        check_operation(operation)
        stages.append(_after(operation, stages[-1]))
    return stages


def batch_schema(
    fields: Mapping[str, Field], index: Collection[str], transforms: Sequence[Transform]
) -> dict[str, Schema]:
    """Each field as the workers deliver it."""
    schemas = {name: output_schema({name: field}, index, ())[-1][0] for name, field in fields.items()}
    for transform in transforms:
        if not transform.fields or not fields.keys() >= set(transform.fields):
            raise ValueError(f"a transform names {list(transform.fields)}; expected some of {list(fields)}, once")
        group = output_schema({name: fields[name] for name in transform.fields}, index, transform.operations)[-1]
        schemas |= {schema.name: schema for schema in group}
    return schemas


def column_schemas(spec: BatchSpec, fields: Sequence[Field]) -> list[Schema]:
    """Each of a spec's columns as the workers deliver it, given the field that each reads."""
    named = {column.name: field for column, field in zip(spec.columns, fields, strict=True)}
    schemas = batch_schema(named, [column.name for column in spec.columns if column.form == INDEX], spec.transforms)
    return [schemas[column.name] for column in spec.columns]


def truncation(spec: BatchSpec, name: str) -> int | None:
    """The length to which a spec's transforms cut a field."""
    operations = [op for each in spec.transforms if name in each.fields for op in each.operations]
    return min((op.truncate.length for op in operations if op.HasField("truncate")), default=None)


def check_image(title: str, schema: Schema) -> None:
    """Raises ValueError unless the field holds images whose axes are beyond doubt."""
    if schema.layout not in (Arrangement.HWC, Arrangement.CHW, Arrangement.HW):
        raise ValueError(f"{title}: field {schema.name!r} is not an image; expected an image file, H x W or C x H x W")
    if schema.doubt:
        raise ValueError(f"{title}: field {schema.name!r} {schema.doubt}")


def check_no_hidden_mask(title: str, group: Sequence[Schema]) -> None:
    """Raises ValueError if an operation that changes values could meet class numbers beside an image."""
    levels = [schema for schema in group if schema.holds_levels]
    for schema in levels:
        if schema.may_be_mask and len(levels) > 1:
            raise ValueError(
                f"{title}: field {schema.name!r} holds integers, which may be an image's levels or a mask's classes; "
                f"pass decode={{{schema.name!r}: 'index'}} for a mask, or for an image put "
                f"Layout({{{schema.name!r}: {schema.layout.name!r}}}) first"
            )


def _as_read(name: str, group: Mapping[str, Field], index: bool) -> Schema:
    field, role = group[name], role_of(name)
    discrete = index or role in (*MASKS, Role.ANNOTATION)
    labels = role in (Role.LABELS, Role.TAGS)
    if field.kind == Field.IMAGE:
        if index:
            return Schema(name, field.kind, None, (-1, -1), Arrangement.HW, stated=True, discrete=True)
        # A TIFF may have any number of bands.
        return Schema(name, field.kind, None, (-1, -1, -1), Arrangement.HWC, stated=True, discrete=discrete or labels)
    if field.kind != Field.ARRAY:
        return Schema(name, field.kind, None, None, Arrangement.OTHER)
    shape, integers = tuple(field.shape), "int" in field.dtype
    layout = {2: Arrangement.HW, 3: Arrangement.HWC if field.channels_last else Arrangement.CHW}.get(
        len(shape), Arrangement.OTHER
    )
    discrete |= (labels and len(shape) == 2) or (integers and role is Role.LABELS)
    schema = Schema(name, field.kind, field.dtype, shape, layout, layout is Arrangement.HWC, discrete)
    colour = schema.stated or (schema.channels == 3 and field.dtype in ("uint8", "uint16"))
    schema = replace(schema, may_be_mask=integers and not colour, guessed=not (schema.stated or index or role in MASKS))
    if layout is Arrangement.CHW and not _has_channels_first(*shape):
        looks = "looks like H x W x C" if 0 < shape[2] <= _MOST_BANDS else "could be H x W x C or C x H x W"
        return replace(
            schema,
            doubt=f"has shape {list(shape)}, which {looks}; "
            f"say which it is by putting Layout({{{name!r}: 'HWC'}}) or Layout({{{name!r}: 'CHW'}}) first",
        )
    if layout is not Arrangement.OTHER and not schema.stated and not index and _may_be_coordinates(schema, group):
        return replace(
            schema,
            doubt=f"has shape {list(shape)}, and may hold coordinates and not pixels; for boxes put "
            f"Layout({{{name!r}: 'XYXY'}}) first, or 'XYWH' or 'CXCYWH', and for an image {layout.name!r}. "
            "Move points with a Plugin",
        )
    return schema


def _has_channels_first(first: int, middle: int, last: int) -> bool:
    if 0 < first <= 4:
        return True
    if 0 < last <= 4 or (first == middle and first > 0):
        return False
    return (middle == last and first != last) or (
        0 < first <= _MOST_BANDS and all(side < 0 or side > first for side in (middle, last))
    )


def _may_be_coordinates(schema: Schema, group: Mapping[str, Field]) -> bool:
    if role_of(schema.name) is Role.BOXES:
        return True
    rows, columns = schema.sides
    if schema.discrete or not 0 < columns <= _MOST_COORDINATES:
        return False
    # Tiny images are known by being as large as the rest of their group.
    others = [tuple(field.shape[:2] if field.channels_last else field.shape[-2:]) for field in group.values()]
    return rows < 0 or any(sides != (rows, columns) for sides in others)


def _after(operation: Operation, group: list[Schema]) -> list[Schema]:
    kind = kind_of(operation)
    op = getattr(operation, kind)
    title = op.DESCRIPTOR.name
    for schema in group:
        if schema.kind not in (Field.ARRAY, Field.IMAGE):
            found = Field.Kind.Name(schema.kind).lower()
            raise ValueError(f"{title}: field {schema.name!r} holds {found}, expected images or arrays")
    for argument, given in (("fills", operation.random_crop.fills), ("kinds", operation.layout.kinds)):
        if len(given) not in (0, len(group)):
            raise ValueError(f"{title} has {len(given)} {argument}, expected one for each field")
    if needs_images(operation):
        if group[0].layout in BOXES:
            raise ValueError(f"{title}: the boxes {group[0].name!r} come first in their entry, expected their image")
        for schema in group:
            if schema.layout not in BOXES:
                check_image(title, schema)
        if kind in ("resize", "random_resized_crop") and op.interpolation != Operation.NEAREST:
            check_no_hidden_mask(title, group)
        return [_after_image_operation(operation, schema, group[0]) for schema in group]
    match kind:
        case "plugin":
            return [replace(schema, dtype=None, shape=None) for schema in group]
        case "truncate":
            return [_truncated(schema, op.length) for schema in group]
        case "layout":
            return list(map(_declared, group, op.kinds))
    check_no_hidden_mask(title, group)
    return [replace(schema, dtype=op.dtype) if converts(schema, group) else schema for schema in group]


def converts(schema: Schema, group: Sequence[Schema]) -> bool:
    """Whether a group's ToDtype or Normalize applies to this field. It passes over masks and boxes beside an image."""
    return schema.holds_levels or len(group) == 1


def _after_image_operation(operation: Operation, schema: Schema, first: Schema) -> Schema:
    if schema.layout in BOXES:
        return replace(schema, dtype=schema.dtype and ("float64" if schema.dtype == "float64" else "float32"))
    kind, sides, channels = kind_of(operation), schema.sides, schema.channels
    op = getattr(operation, kind)
    if kind == "grayscale":
        channels = op.channels if schema.holds_levels else channels
    elif kind != "random_horizontal_flip":
        # Sizes count the first field's pixels.
        alike = schema is first or (sides == first.sides and -1 not in sides)
        sides = (op.size.height, op.size.width) if alike and op.HasField("size") else (-1, -1)
    return replace(
        schema,
        shape={Arrangement.HWC: (*sides, channels), Arrangement.CHW: (channels, *sides)}.get(schema.layout, sides),
    )


def _truncated(schema: Schema, length: int) -> Schema:
    if schema.shape is None:
        return schema
    if not schema.shape or schema.kind == Field.IMAGE:
        raise ValueError(f"Truncate: field {schema.name!r} is not a sequence; crop an image with CenterCrop")
    return replace(schema, shape=(min(schema.shape[0], length), *schema.shape[1:]))


def _declared(schema: Schema, kind: Operation.Layout.Kind) -> Schema:
    if kind == Operation.Layout.UNCHANGED:
        return schema
    layout, shape = Arrangement[Operation.Layout.Kind.Name(kind)], schema.shape
    if shape is None:
        fits = True
    elif schema.stated:
        fits = layout is schema.layout
    elif layout in BOXES:
        fits = len(shape) in (1, 2) and not 0 < shape[-1] < 4
    else:
        fits = len(shape) == len(layout.name)
    if not fits:
        found = schema.layout.value if schema.stated else f"of shape {list(shape or ())}"
        raise ValueError(
            f"Layout: field {schema.name!r} is {found} here, not {layout.value}; "
            "Layout says what a field holds, and moves nothing"
        )
    return replace(schema, layout=layout, stated=True, doubt="", may_be_mask=False, guessed=False)
